"""Pages to share: one HTML file that works offline."""
