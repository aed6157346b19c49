"""Questions that take several measurements. Nothing in the core imports this."""
