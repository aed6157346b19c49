"""Clicks into calls. Nothing here measures."""
