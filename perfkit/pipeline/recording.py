"""A file that is written over a long time, and that must outlast whatever happens meanwhile."""

import contextlib
import os
import shutil
from functools import partial
from pathlib import Path

import psutil

from perfkit import storage
from perfkit.errors import FileError, gist, warn


class Recording:
    """Write to `path`, which is `name-partial` in plain sight, and then call `finish`."""

    def __init__(self, target: Path, overwrite: bool) -> None:
        self._target, self._overwrite = target, overwrite
        self._was_lost = False
        target.parent.mkdir(parents=True, exist_ok=True)
        self.path = storage.unused(target.with_stem(f"{target.stem}-partial"))
        self._handle = self.path.open("xb+")  # This follows the file, wherever its folder goes.

    def locate(self) -> None:
        """Once the writer has closed the file: find it, in case its folder has gone."""
        with self._handle as handle:
            if _is_same(self.path, handle.fileno()):
                return
            places = [Path(file.path) for file in psutil.Process().open_files()]
            if moved := next((path for path in places if _is_same(path, handle.fileno())), None):
                self.path, self._target = moved, moved.with_name(self._target.name)
                self._overwrite = False
            else:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path = storage.unused(self.path)
                with self.path.open("xb") as copy:
                    shutil.copyfileobj(handle, copy)
            self._was_lost = True

    def finish(self, complete: bool) -> Path | None:
        """Give the file its name, and return where it is. A partial one replaces nothing."""
        if not self.path.stat().st_size:
            self.path.unlink()
            return None
        if not complete and self._target.exists():
            warn(f"{self._target.name} was kept; the frames so far are in {self.path}.")
            return self.path
        try:
            kept = storage.keep(partial(storage.commit, self.path), self._target, self._overwrite)
        except (OSError, FileError) as error:
            kept = self.path
            warn(f"Cannot name it {self._target.name} ({gist(error)}), so the work is in {kept}.")
        if self._was_lost:
            warn(f"The output's folder was moved or deleted meanwhile. The work is in {kept}.")
        return kept


def _is_same(path: Path, descriptor: int) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False
