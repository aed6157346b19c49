"""Diagnosing a script: run it, read its record, name its slow lines."""
