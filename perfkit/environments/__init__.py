"""Files that run in other environments, where perfkit is not installed."""

from pathlib import Path


def possible_pythons(path: Path) -> list[Path]:
    """Where the interpreter may be, if this is itself or the folder of its environment."""
    return [path, path / "bin/python", path / "Scripts/python.exe", path / "python.exe"]
