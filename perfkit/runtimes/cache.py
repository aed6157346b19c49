"""Folders for compiled models, keyed on content and checked before they are trusted.

OpenVINO's own cache serves stale weights when a file is replaced under the same name, and does
not notice a damaged entry. So it is given one folder for each key, which this module guards.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import filelock

from perfkit import storage
from perfkit.errors import gist

MAX_BYTES = 4 * 2**30
_MANIFEST, _KEY = "manifest.json", "key.json"


@dataclass(frozen=True)
class Entry:
    """The folder to compile into, if any, and the reason to give should the compile not hit."""

    folder: Path | None
    miss: str


@contextlib.contextmanager
def entry(
    cache: object,
    name: str,
    key: Mapping[str, object],
    size_bytes: int,
    note: Callable[[str], None],
) -> Iterator[Entry]:
    """Yield the entry for `key`, locked and verified. The key's names say what each part is."""
    if not cache:
        yield Entry(None, "the cache is off")
        return
    parts = {part: _digest(value) for part, value in {"": name, **key}.items()}
    root = storage.home() / "compiled" if cache is True else storage.absolute(str(cache))
    folder = root / f"perfkit-{_digest(key)}"
    miss = "this device or driver did not take back what it had compiled"
    with contextlib.ExitStack() as stack:
        try:
            root.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder.with_suffix(".lock")))
            if not _intact(folder):
                miss = "its entry was damaged" if folder.exists() else _why_absent(root, parts)
                shutil.rmtree(folder, ignore_errors=True)
                # FP16 weights double when they are compiled for f32.
                if shutil.disk_usage(root).free < 3 * size_bytes + 2**25:
                    raise OSError("the disk is nearly full")
                folder.mkdir()
        except OSError as error:
            note(f"Compiled without the cache, since {root} cannot be used: {gist(error)}.")
            usable, miss = False, f"its folder cannot be used: {gist(error)}"
        else:
            usable = True
        yield Entry(folder if usable else None, miss)
        if usable:
            with contextlib.suppress(OSError):  # An unsealed entry is only compiled again.
                if not (folder / _KEY).exists():
                    (folder / _KEY).write_text(json.dumps(parts))
                _seal(folder)
                _trim(root, folder)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


def _why_absent(root: Path, parts: Mapping[str, str]) -> str:
    """What sets this compile apart from the most similar one of a model with the same name."""
    changes = []
    for file in root.glob(f"perfkit-*/{_KEY}"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            if (other := json.loads(file.read_text()))[""] == parts[""]:
                changes.append([part for part in parts if other[part] != parts[part]])
    if changed := min(changes, key=len, default=None):
        return f"{' and '.join(changed)} changed since it was last compiled"
    return "it had not been compiled into this folder before"


def _files(folder: Path) -> dict[str, os.stat_result]:
    return {file.name: file.stat() for file in folder.iterdir() if file.name != _MANIFEST}


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _intact(folder: Path) -> bool:
    try:
        sealed, found = json.loads((folder / _MANIFEST).read_text()), _files(folder)
        return sealed.keys() == found.keys() and all(
            found[name].st_size == size
            and (found[name].st_mtime_ns == written or _checksum(folder / name) == checksum)
            for name, (size, written, checksum) in sealed.items()
        )
    except (OSError, ValueError, TypeError, AttributeError):
        return False


def _seal(folder: Path) -> None:
    if _intact(folder):
        (folder / _MANIFEST).touch()  # Its time says when the entry was last used.
        return
    sealed = {
        name: (stat.st_size, stat.st_mtime_ns, _checksum(folder / name))
        for name, stat in _files(folder).items()
    }
    (folder / _MANIFEST).write_text(json.dumps(sealed))


def _trim(root: Path, keep: Path) -> None:
    """Remove the entries used longest ago, once all of them pass `MAX_BYTES`."""
    manifests = [
        manifest
        for manifest in root.glob(f"perfkit-*/{_MANIFEST}")
        if re.fullmatch(r"perfkit-[0-9a-f]{24}", manifest.parent.name)
    ]
    total = 0
    for manifest in sorted(manifests, key=lambda file: file.stat().st_mtime_ns, reverse=True):
        folder = manifest.parent
        total += sum(stat.st_size for stat in _files(folder).values())
        if total > MAX_BYTES and folder != keep:
            lock = filelock.FileLock(folder.with_suffix(".lock"), timeout=0)
            with contextlib.suppress(filelock.Timeout), lock:
                shutil.rmtree(folder)
