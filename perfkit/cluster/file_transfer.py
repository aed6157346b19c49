"""Sending models and inputs to other machines, where they are kept under a content hash."""

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from perfkit import artifacts
from perfkit.engine import decoder, storage
from perfkit.engine.errors import FileError, PerfkitError
from perfkit.models import files
from perfkit.models.model import Model
from perfkit.paths import home

CHUNK_BYTES = 32 * 2**20
_ORDER = ".order"  # The names that the files first came under. Its time is that of the last use.


class FilesMissing(PerfkitError):
    """A worker was given work before the files that it needs."""


@dataclass(frozen=True)
class FileBundle:
    """Files to send. `names` are relative, with forward slashes on every system."""

    hash: str
    names: tuple[str, ...]

    @classmethod
    def of(cls, paths: list[Path]) -> "FileBundle":
        root = os.path.commonpath([path.parent for path in paths])
        names = tuple(path.relative_to(root).as_posix() for path in paths)
        return cls(files.content_hash(paths), names)

    @property
    def folder(self) -> Path:
        return home() / "models" / "received" / self.hash[:24]

    def paths_in(self, folder: Path) -> list[Path]:
        return [folder.joinpath(*PurePosixPath(name).parts) for name in self.names]

    def is_here(self) -> bool:
        """The same content under other names is not fetched again."""
        paths = self.paths_in(self.folder)
        order = self.folder / _ORDER
        if not all(path.is_file() for path in paths) and order.is_file():
            earlier = FileBundle(self.hash, tuple(order.read_text(encoding="utf-8").split("\n")))
            for source, path in zip(earlier.paths_in(self.folder), paths, strict=False):
                if source.is_file() and not path.exists():
                    with storage.writing(path) as draft:
                        shutil.copyfile(source, draft)
        return all(path.is_file() for path in paths) and files.content_hash(paths) == self.hash

    def paths(self) -> list[Path]:
        if not self.is_here():
            raise FilesMissing(f"{self.names[0]} has not reached this machine.")
        with contextlib.suppress(OSError):
            os.utime(self.folder / _ORDER)
        return self.paths_in(self.folder)

    def receive(self, delivery: str, index: int, data: bytes) -> None:
        """Add the next piece of one file."""
        draft = self._draft(delivery, index)
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("ab") as file:
                file.write(data)
        except OSError as error:
            shutil.rmtree(draft.parent, ignore_errors=True)
            raise storage.unwritable(self.folder, error) from error

    def accept(self, delivery: str) -> None:
        """Put the files in place, if they came whole."""
        drafts = [self._draft(delivery, index) for index in range(len(self.names))]
        try:
            if files.content_hash(drafts) != self.hash:
                raise FileError(f"{self.names[0]} changed while it was being sent. Try again.")
            for draft, path in zip(drafts, self.paths_in(self.folder), strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                storage.commit(draft, path)
            storage.write_text(self.folder / _ORDER, "\n".join(self.names), overwrite=True)
        finally:
            shutil.rmtree(drafts[0].parent, ignore_errors=True)
        artifacts.trim(self.folder)

    def _draft(self, delivery: str, index: int) -> Path:
        return self.folder / f".arriving-{delivery}" / str(index)


@dataclass(frozen=True)
class RemoteRef:
    """Stands for a model without its paths, or else for a file or a folder of images."""

    bundle: FileBundle
    model: Model | None = None
    folder: bool = False
    then: "RemoteRef | None" = None

    def resolve(self) -> Any:
        paths = self.bundle.paths()
        if self.model:
            second = self.then.resolve() if self.then else None
            return dataclasses.replace(self.model, files=tuple(paths), then=second)
        return paths[0].parent if self.folder else paths[0]


def pack(thing: Any, bundles: dict[FileBundle, list[Path]]) -> Any:
    """A `RemoteRef` for a model or a path, whose files are then added to `bundles`."""
    if isinstance(thing, Model):
        paths = [storage.absolute(file) for file in thing.files]
        ref = RemoteRef(
            FileBundle.of(paths),
            dataclasses.replace(thing, files=(), then=None),
            then=pack(thing.then, bundles),
        )
    elif isinstance(thing, str | os.PathLike) and not decoder.is_address(thing):
        path = storage.absolute(thing)
        paths = [path]
        if path.is_dir():
            paths = sorted(each for each in path.iterdir() if not each.name.startswith("."))
        paths = [each for each in paths if each.is_file()]
        if not paths:
            raise FileError(f"There is no file {thing} to send to the cluster. Check the path.")
        ref = RemoteRef(FileBundle.of(paths), folder=path.is_dir())
    else:
        return thing
    bundles[ref.bundle] = paths
    return ref


def unpacked(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call the function, with each `RemoteRef` among its arguments resolved."""
    return function(*(a.resolve() if isinstance(a, RemoteRef) else a for a in args), **keywords)
