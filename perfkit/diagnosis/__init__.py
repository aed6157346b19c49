"""Why is it slow? Rules read the samples, and experiments try each remedy."""
