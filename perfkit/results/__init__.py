"""What comes out: runs, predictions and device lists."""
