"""Benchmarks of a model alone, or of any callable."""

from perfkit.errors import point_to

point_to(__name__, "pk.benchmark(model)")
