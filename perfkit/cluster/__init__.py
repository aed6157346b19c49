"""Dask, which places work on other machines, and runs it again if a worker is lost."""
