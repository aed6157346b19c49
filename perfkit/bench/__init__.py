"""Benchmarks of a model alone, or of any callable."""
