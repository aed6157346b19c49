"""Writing files without harming any: drafts, atomic renames, and names that are free."""

import contextlib
import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from .errors import FileError, short_message, warn, without_passwords

PathLike = str | os.PathLike[str]


def absolute(path: PathLike) -> Path:
    """Links are not followed: a model's other files lie beside the link, not its target."""
    text = os.path.expanduser(path)
    # The system's own error would repeat the password, and a traceback would show it.
    if without_passwords(text) != text and not os.path.lexists(text):
        raise FileError(f"{text} is an address; expected the path of a file or a folder.")
    return Path(os.path.abspath(text))


def check_output(path: PathLike, overwrite: bool, keep: Iterable[PathLike] = ()) -> Path:
    """Refuse an output before any work is done. `keep` lists files that it must not be."""
    target = absolute(path)
    try:
        for other in (Path(os.path.expanduser(each)) for each in keep):
            both = target.exists() and other.exists()
            if target.samefile(other) if both else target.resolve() == other.resolve():
                raise FileError(
                    f"{path} is already an input or another output of this run. "
                    "Choose another name."
                )
        if target.exists() and not target.is_file():
            raise FileError(f"{path} is a folder or a device; expected the name of a file.")
        if target.exists() and not overwrite:
            raise FileError(
                f"{path} exists. Choose another name, or pass --overwrite (overwrite=True)."
            )
        folder = next(parent for parent in target.parents if parent.exists())
        probe = beside(folder / target.name)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise unwritable(target, error) from error
    return target


def unwritable(target: Path, error: Exception) -> FileError:
    return FileError(
        f"Cannot write {target}: {short_message(error)}. Free some space, or choose another folder."
    )


def beside(target: Path) -> Path:
    """A hidden name in the target's folder, so that the final rename is atomic."""
    return target.with_name(f".{target.stem[:40]}-{secrets.token_hex(4)}{target.suffix}")


def commit(draft: Path, target: Path, overwrite: bool = True) -> None:
    """Rename a draft once it is on the disk. Without `overwrite`, a taken name is an error."""
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    with contextlib.ExitStack() as on_error:
        if not overwrite:
            target.touch(exist_ok=False)
            on_error.callback(target.unlink)
        os.replace(draft, target)
        on_error.pop_all()


def keep(write: Callable[[Path, bool], object], target: Path, overwrite: bool) -> Path:
    """Put finished work at `target`, or beside it if that name has been taken or is held open.

    `write` is given a path, and whether it may replace a file there.
    """
    try:
        write(target, overwrite)
    except (OSError, FileError) as error:
        if not target.exists():
            raise
        why = (
            f"cannot be replaced ({short_message(error.__cause__ or error)})"
            if overwrite
            else "was taken meanwhile"
        )
        write(other := unused(target), False)
        warn(f"The name {target.name} {why}, so the work is in {other}.")
        return other
    return target


@contextlib.contextmanager
def writing(target: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a draft to write, which replaces `target` only if the block succeeds."""
    draft = beside(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        commit(draft, target, overwrite)
    except OSError as error:
        raise unwritable(target, error) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_text(path: PathLike, text: str, overwrite: bool) -> Path:
    target = check_output(path, overwrite)
    with writing(target, overwrite) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace", newline="\n")
    return target


def strict_json(data: object, **options: Any) -> str:
    """JSON that any parser takes: NaN and infinity become null."""
    try:
        return json.dumps(data, allow_nan=False, **options)
    except ValueError:
        finite = json.loads(json.dumps(data, **options), parse_constant=lambda _: None)
        return json.dumps(finite, **options)


def unused(path: Path) -> Path:
    """`path`, or the first of `name-2`, `name-3`... that is free."""
    candidate, count = path, 1
    while candidate.exists():
        count += 1
        candidate = path.with_stem(f"{path.stem}-{count}")
    return candidate
