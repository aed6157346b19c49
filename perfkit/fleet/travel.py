"""A model or a file as an argument of a call on another machine."""

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfkit import storage
from perfkit.errors import FileError
from perfkit.fleet.parcels import Parcel
from perfkit.models.model import Model
from perfkit.video import addresses


@dataclass(frozen=True)
class Ticket:
    """Stands for a model without its paths, or else for a file or a folder of images."""

    parcel: Parcel
    model: Model | None = None
    folder: bool = False

    def redeem(self) -> Model | Path:
        paths = self.parcel.paths()
        if self.model:
            return dataclasses.replace(self.model, files=tuple(paths))
        return paths[0].parent if self.folder else paths[0]


def pack(thing: Any, parcels: dict[Parcel, list[Path]]) -> Any:
    """A ticket if it is a model or a path, whose files are then added to `parcels`."""
    if isinstance(thing, Model):
        paths = [storage.absolute(file) for file in thing.files]
        ticket = Ticket(Parcel.of(paths), dataclasses.replace(thing, files=()))
    elif isinstance(thing, str | os.PathLike) and not addresses.is_address(thing):
        path = storage.absolute(thing)
        paths = sorted(path.iterdir()) if path.is_dir() else [path]
        if not (paths := [p for p in paths if p.is_file() and (p == path or p.name[0] != ".")]):
            raise FileError(f"There is no file {thing} to send to the cluster. Check the path.")
        ticket = Ticket(Parcel.of(paths), folder=path.is_dir())
    else:
        return thing
    parcels[ticket.parcel] = paths
    return ticket


def unpacked(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call the function with what the tickets among its arguments stand for."""
    return function(*(a.redeem() if isinstance(a, Ticket) else a for a in args), **keywords)
