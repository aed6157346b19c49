"""Work on many machines. Dask places it, and runs it again if a worker is lost."""
