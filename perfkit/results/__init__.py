"""What a measurement leaves: runs, samples, traces and their tables."""
