"""The store for files that perfkit can make again: compiled, INT8, in-memory and uploaded models.

An entry is a folder named for a hash of what went into it. It is locked while it is made, counts
as whole only if its files match its manifest, and is removed when it is the least recently used.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import filelock

from perfkit.engine import storage
from perfkit.engine.errors import FileError
from perfkit.engine.tensors import Array
from perfkit.paths import home

MAX_BYTES = 4 * 2**30  # For each kind.
IN_USE_S = 3600  # A model that was loaded this recently may still be held by a notebook.
_MANIFEST = "manifest.json"
_ENTRY = re.compile(r"perfkit-[0-9a-f]{24}")


def digest(value: object) -> str:
    """A short hash of a value's repr."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


def digest_of_arrays(arrays: Iterable[Array]) -> str:
    found = hashlib.sha256()
    for array in arrays:
        found.update(array.tobytes())
    return found.hexdigest()[:24]


def cached(kind: str, key: object, make: Callable[[Path], object]) -> Path:
    """The folder that holds the artifact for `key`. If it is not whole, `make` fills it first."""
    with _made(home() / "models" / kind, key, make, is_whole) as folder:
        seal(folder)
        trim(folder)
    return folder


def holds(kind: str, key: object) -> bool:
    """Whether `cached` would have nothing to make."""
    return is_whole(_folder(home() / "models" / kind, key))


def cached_text(kind: str, key: object, make: Callable[[], str]) -> str:
    """As `cached`, for a finding. It is made anyway if perfkit's home cannot be written."""
    try:
        folder = cached(kind, key, lambda new: (new / "found.txt").write_text(make(), "utf-8"))
    except FileError:
        return make()
    return (folder / "found.txt").read_text("utf-8")


def environment(key: object, make: Callable[[Path], object]) -> Path:
    """As `cached`, for a Python environment. Using one adds files, so they are not listed."""
    root = home() / "environments"
    with _made(root, key, make, lambda folder: (folder / _MANIFEST).exists()) as folder:
        (folder / _MANIFEST).touch()
        trim(folder)
    return folder


@contextlib.contextmanager
def _made(
    root: Path, key: object, make: Callable[[Path], object], is_done: Callable[[Path], bool]
) -> Iterator[Path]:
    try:
        with locked(root, key) as folder:
            if not is_done(folder):
                remove(folder)
                folder.mkdir()
                with contextlib.ExitStack() as on_error:
                    on_error.callback(remove, folder)
                    make(folder)
                    on_error.pop_all()
            yield folder
    except OSError as error:
        raise storage.unwritable(root, error) from error


@contextlib.contextmanager
def locked(root: Path, key: object) -> Iterator[Path]:
    """The entry's folder, which may not exist yet. Other processes wait for it meanwhile."""
    folder = _folder(root, key)
    root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        yield folder


def _folder(root: Path, key: object) -> Path:
    return root / f"perfkit-{digest(key)}"


def is_whole(folder: Path) -> bool:
    """Whether the folder holds exactly what it held when it was sealed."""
    try:
        sealed, found = json.loads((folder / _MANIFEST).read_text("utf-8")), _files(folder)
        return sealed.keys() == found.keys() and all(
            found[name].st_size == size
            and (found[name].st_mtime_ns == written or _checksum(folder / name) == checksum)
            for name, (size, written, checksum) in sealed.items()
        )
    except (OSError, ValueError, TypeError, AttributeError):
        return False


def seal(folder: Path) -> None:
    """Record the folder's files as whole, and the entry as just used."""
    if is_whole(folder):
        (folder / _MANIFEST).touch()
        return
    sealed = {
        name: (found.st_size, found.st_mtime_ns, _checksum(folder / name))
        for name, found in _files(folder).items()
    }
    (folder / _MANIFEST).write_text(json.dumps(sealed), "utf-8")


def trim(folder: Path) -> None:
    """Make room beside this entry, in a folder that is all perfkit's. What may be in use stays."""
    _trim([path for path in folder.parent.iterdir() if path.suffix != ".lock"], folder, IN_USE_S)


def trim_beside(folder: Path) -> None:
    """As `trim`, in a folder that the user may have chosen. Their own files are left alone."""
    _trim([path for path in folder.parent.iterdir() if _ENTRY.fullmatch(path.name)], folder, 0)


def remove(path: Path) -> None:
    """Delete a file or a folder, as far as that is possible."""
    for file in [path] if path.is_file() else path.rglob("*"):
        with contextlib.suppress(OSError):
            # OpenVINO's blobs are read-only, which stops Windows deleting them. A link, as to an
            # environment's interpreter, and a file shared with uv's cache must keep their mode.
            if file.is_file() and not file.is_symlink() and file.stat().st_nlink == 1:
                file.chmod(stat.S_IREAD | stat.S_IWRITE)
                file.unlink()
    with contextlib.suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)


def _trim(entries: list[Path], keep: Path, in_use_s: float) -> None:
    used: dict[Path, tuple[float, int]] = {}
    for entry in entries:
        with contextlib.suppress(OSError):  # Another process may be removing it.
            files = [file.lstat() for file in (entry.rglob("*") if entry.is_dir() else [entry])]
            used[entry] = max((f.st_mtime for f in files), default=0), sum(f.st_size for f in files)
    total = 0
    for entry in sorted(used, key=used.__getitem__, reverse=True):
        last_used, size = used[entry]
        total += size
        if total > MAX_BYTES and entry != keep and time.time() - last_used > in_use_s:
            lock = filelock.FileLock(entry.with_suffix(".lock"), timeout=0)
            with contextlib.suppress(filelock.Timeout), lock:
                remove(entry)


def _files(folder: Path) -> dict[str, os.stat_result]:
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*")}
    return {name: f.stat() for name, f in files.items() if name != _MANIFEST and f.is_file()}


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return checksum
