"""Runs and traces on disk, and the logs of other tools."""
