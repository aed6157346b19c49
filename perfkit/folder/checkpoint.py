"""Which outputs of a folder are finished. Only the caller's process puts one in place."""

import contextlib
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from perfkit.engine import storage
from perfkit.engine.errors import FileError

SUFFIXES = {"out": ".mp4", "detections": ".jsonl"}
FIGURES = ("frames", "fps", "machine", "notes")
_HIDDEN = ".perfkit"


@dataclass(frozen=True)
class Item:
    """A video, with where each of its outputs goes."""

    video: Path
    targets: dict[str, Path]

    @classmethod
    def of(cls, video: Path, folders: dict[str, Path]) -> "Item":
        # a.avi keeps its ending, so that its outputs are never those of a later a.mp4.
        stem = video.stem if video.suffix.lower() == ".mp4" else video.name
        return cls(video, {kind: at / (stem + SUFFIXES[kind]) for kind, at in folders.items()})


@contextlib.contextmanager
def holding(folders: Iterable[Path]) -> Iterator[Path]:
    """Keep other runs out of these folders. Yields a place for drafts, which is then cleared."""
    hidden = list(dict.fromkeys(folder.resolve() / _HIDDEN for folder in folders))
    drafts = hidden[0] / f"drafts-{secrets.token_hex(4)}"
    with contextlib.ExitStack() as stack:
        for folder in hidden:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(folder / "lock", timeout=0))
                stack.callback(_clear_drafts, folder)
                drafts.mkdir(exist_ok=True)
            except filelock.Timeout:
                raise FileError(
                    f"Another run is writing to {folder.parent}. Wait for it, or stop it."
                ) from None
            except OSError as error:
                raise storage.unwritable(folder.parent, error) from error
        yield drafts


def _clear_drafts(folder: Path) -> None:
    for drafts in folder.glob("drafts-*"):  # Those of runs that were killed, too.
        shutil.rmtree(drafts, ignore_errors=True)


def figures_of(target: Path, key: str) -> dict[str, Any] | None:
    """The figures recorded for an output, if it is unchanged and was made under this key."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        note = json.loads(_note_of(target).read_bytes())
        if (note["key"], note["bytes"]) == (key, target.stat().st_size):
            return {name: note[name] for name in FIGURES} | {"notes": tuple(note["notes"])}
    return None


def commit(draft: Path, target: Path, key: str, figures: dict[str, Any], overwrite: bool) -> Path:
    """Put an output in place, together with the record of how it was made."""
    beside = storage.beside(target)

    def place(path: Path, replace: bool) -> None:
        if replace:
            path.unlink(missing_ok=True)
        elif path.exists():
            raise FileExistsError(path)
        note = {"version": 1, "key": key, "bytes": beside.stat().st_size, **figures}
        storage.write_text(_note_of(path), json.dumps(note), overwrite=True)
        storage.commit(beside, path, overwrite=False)

    try:
        shutil.move(draft, beside)  # The two folders may be on different disks.
        return storage.keep(place, target, overwrite)
    except OSError as error:
        raise storage.unwritable(target, error) from error


def _note_of(target: Path) -> Path:
    name = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:24]
    return target.parent / _HIDDEN / f"{name}.json"
