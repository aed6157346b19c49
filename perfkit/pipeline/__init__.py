"""Video through a model: decode, prepare, infer, read the outputs, draw and encode."""
