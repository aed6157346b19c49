"""The same model or function, measured in several Python environments."""
