"""Models that are uploaded through the browser, a file at a time or all at once."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from perfkit import artifacts, storage
from perfkit.errors import ConfigError
from perfkit.models import files


def is_upload(path: str) -> bool:
    return Path(path).is_relative_to(storage.home() / "models" / "uploads")


class Uploads:
    """The files that have come so far for one model."""

    def __init__(self) -> None:
        self._waiting: dict[str, Any] = {}

    def add(self, uploads: Iterable[Any]) -> Path:
        """The model's file once it is whole. Until then, an error says what is missing."""
        new = {re.split(r"[/\\:]", upload["name"])[-1]: upload["content"] for upload in uploads}
        if len(_models_in(new)) > 1:
            raise ConfigError(f"Uploaded {', '.join(new)}; expected one model, with its weights.")
        replaced = _models_in(self._waiting) if _models_in(new) else []
        self._waiting = {k: v for k, v in self._waiting.items() if k not in replaced} | new
        if not (models := _models_in(self._waiting)):
            raise ConfigError(
                f"Got {', '.join(new)}. Now upload its model ({', '.join(files.SUFFIXES)})."
            )
        path = self._stored() / models[0]
        if missing := [file.name for file in files.weight_files(path) if not file.exists()]:
            raise ConfigError(f"Got {path.name}. Now upload its weights, {', '.join(missing)}.")
        self._waiting = {}
        return path

    def _stored(self) -> Path:
        def write(folder: Path) -> None:
            for name, content in self._waiting.items():
                (folder / name).write_bytes(content)

        key = sorted((n, hashlib.sha256(data).hexdigest()) for n, data in self._waiting.items())
        return artifacts.cached("uploads", key, write)


def _models_in(names: Iterable[str]) -> list[str]:
    return [name for name in names if Path(name).suffix.lower() in files.SUFFIXES]
