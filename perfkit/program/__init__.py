"""Writing a program that runs a model without perfkit."""
