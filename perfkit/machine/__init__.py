"""The computer itself: its cores, its sensors, and what a run records of it."""
