"""Models: finding, fetching, reading, reshaping and saving them."""
