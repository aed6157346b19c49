"""Build hooks: dependencies come from requirements.txt, and a wheel carries the course."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


class Requirements(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        lines = Path(self.root, "requirements.txt").read_text(encoding="utf-8").splitlines()
        metadata["dependencies"] = [line for line in lines if line[:1].isalpha()]


class Course(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # A checkout reads these where they lie.
            return
        root = Path(self.root)
        for path in [root / "data", *root.glob("notebooks/*.ipynb")]:
            build_data["force_include"][str(path)] = f"perfkit/{path.relative_to(root).as_posix()}"
