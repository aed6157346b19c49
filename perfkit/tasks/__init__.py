"""How a frame becomes a model's input, and its outputs a result."""
