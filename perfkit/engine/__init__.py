"""The engine: frames in, a model, results out."""
