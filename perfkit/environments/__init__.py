"""Files that run in other environments, where perfkit is not installed."""
