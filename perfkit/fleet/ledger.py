"""Which videos of a folder are finished. Only the caller's process puts an output in place."""

import contextlib
import hashlib
import json
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from perfkit import storage
from perfkit.errors import FileError, gist

SUFFIXES = {"out": ".mp4", "detections": ".jsonl"}
_SAMPLED_BYTES = 2**20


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


class Ledger:
    """A hidden folder beside the outputs, with a note for each video. `recipe` is how it is run."""

    def __init__(self, folder: Path, recipe: str) -> None:
        self._folder, self._recipe = folder / ".perfkit", recipe
        self.drafts = self._folder / f"drafts-{secrets.token_hex(4)}"

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        lock = filelock.FileLock(self._folder / "lock", timeout=0)
        try:
            self.drafts.mkdir(parents=True)
            lock.acquire()
        except filelock.Timeout:
            self.drafts.rmdir()
            raise FileError(
                f"Another run is writing to {self._folder.parent}. Wait for it, or stop it."
            ) from None
        except OSError as error:
            raise storage.unwritable(self._folder.parent, error) from error
        try:
            yield
        finally:
            for drafts in self._folder.glob("drafts-*"):  # Those of runs that were killed, too.
                shutil.rmtree(drafts, ignore_errors=True)
            lock.release()

    def figures(self, item: Item) -> dict[str, Any] | None:
        """What was noted of this video, if the note is for this content and this recipe."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            note = json.loads(self._note(item).read_bytes())
            if note["key"] == self._key(item):
                return {name: note[name] for name in ("frames", "fps", "machine")}
        return None

    def commit(self, item: Item, drafts: dict[str, Path], figures: dict[str, Any]) -> None:
        """The note goes first: one with an output missing says that the video is to be redone."""
        try:
            for target in item.targets.values():
                target.unlink(missing_ok=True)
            note = {"version": 1, "key": self._key(item), **figures}
        except OSError as error:
            raise FileError(f"Cannot finish {item.video.name}: {gist(error)}.") from error
        storage.write_text(self._note(item), json.dumps(note), overwrite=True)
        for kind, target in item.targets.items():
            with storage.writing(target) as draft:
                shutil.move(drafts[kind], draft)  # The two folders may be on different disks.

    def _note(self, item: Item) -> Path:
        name = item.video.name.encode(errors="replace")
        return self._folder / f"{hashlib.sha256(name).hexdigest()[:24]}.json"

    def _key(self, item: Item) -> str:
        """Reading every video whole would make a restart slow, and a copy has new timestamps."""
        size = item.video.stat().st_size
        digest = hashlib.sha256(f"{self._recipe} {size}".encode())
        with item.video.open("rb") as file:
            for start in (0, size // 2, max(0, size - _SAMPLED_BYTES)):
                file.seek(start)
                digest.update(file.read(_SAMPLED_BYTES))
        return digest.hexdigest()
