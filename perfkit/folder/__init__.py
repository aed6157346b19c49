"""Every video of a folder, here or on a cluster."""
