"""The stand-alone probe, for environments that do not have perfkit."""
