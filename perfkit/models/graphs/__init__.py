"""ONNX graphs for the default models, built from their published weights without PyTorch."""

# Part of each built file's name. Raise it when a graph changes, so that it is built again.
VERSION = 2
