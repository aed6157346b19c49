"""How many cameras a machine keeps up with."""
