"""What a notebook's cell remembers after it is run again, or its kernel is restarted."""

import contextlib
import json
from typing import Any

from perfkit import artifacts, ipython, storage
from perfkit.errors import FileError, warn


class Memory:
    """JSON for the running cell, or for all notebooks if `shared`. A script remembers nothing."""

    def __init__(self, kind: str, shared: bool = False) -> None:
        cell = ipython.current_cell()
        name = kind if shared else f"{kind}-{artifacts.digest(cell)}"
        self.file = storage.home() / "notebooks" / f"{name}.json" if cell else None

    def load(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self.file.read_text("utf-8"))) if self.file else {}
        return {}

    def save(self, data: dict[str, Any]) -> None:
        try:
            if self.file:
                storage.write_text(self.file, json.dumps(data), overwrite=True)
        except FileError as error:
            warn(f"This will be forgotten when the cell is run again. {error}")
