"""The search for a faster configuration that gives the same answers."""
