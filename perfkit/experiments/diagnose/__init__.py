"""Why is it slow? Checks read the samples, and then try each remedy."""
