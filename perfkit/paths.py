"""Where perfkit keeps things, and reading the text files that users give it."""

import os
from pathlib import Path
from urllib.parse import quote

import chardet
import platformdirs

from perfkit.engine.errors import FileError, short_message, warn
from perfkit.engine.storage import PathLike, absolute
from perfkit.engine.tables import size

MAX_TEXT_BYTES = 256 * 2**20
_PLAIN = bytes(range(1, 128))  # These tell nothing of an encoding.
PACKAGE = Path(__file__).parent


def home() -> Path:
    """The folder for downloads and caches."""
    chosen = os.environ.get("PERFKIT_HOME") or platformdirs.user_cache_dir("perfkit", False)
    return absolute(chosen)


def bundled(name: str) -> Path:
    """`data` or `notebooks`: inside an installed package, or beside it in a checkout."""
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parent / name


def read_text(path: PathLike, what: str) -> str:
    """Read text in any encoding, with any line ending. `what` names the file in messages."""
    data = read_bytes(path, what)
    # chardet 5, which Colab has, takes short UTF-8 for Latin-1. Later ones read only the start.
    if b"\0" not in data and data.decode(errors="ignore").encode() == data:
        encoding = "utf-8-sig"
    else:
        plain_start = len(data) - len(data.lstrip(_PLAIN))
        encoding = chardet.detect(data[max(0, plain_start - 1000) :])["encoding"] or "utf-8"
    not_text = f"The {what} {path} is not text. Check the path, or save it as UTF-8."
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise FileError(not_text) from error
    if "\0" in text:
        raise FileError(not_text)
    if not encoding.lower().startswith(("utf", "ascii")):
        warn(f"The {what} {path} was read as {encoding}. If it looks wrong, save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_bytes(path: PathLike, what: str) -> bytes:
    """Read a file that is small enough to be text. `what` names it in messages."""
    file = absolute(path)
    try:
        count = file.stat().st_size
        if count <= MAX_TEXT_BYTES:
            with file.open("rb") as opened:
                data = opened.read(MAX_TEXT_BYTES + 1)
            count = len(data)  # A pipe or a device tells no size.
    except OSError as error:
        raise FileError(
            f"Cannot read the {what} {path}: {short_message(error)}. Check the path."
        ) from error
    if count > MAX_TEXT_BYTES:
        raise FileError(
            f"The {what} {path} is {size(count)} or more; the limit is {size(MAX_TEXT_BYTES)}. "
            "Check that it is the right file."
        )
    return data


def relative_url(target: Path, folder: Path, quoted: bool = False) -> str:
    """The address of a file, from a page in `folder`."""
    try:
        relative = Path(os.path.relpath(target, folder)).as_posix()
    except ValueError:  # Another Windows drive.
        relative = target.name
    if relative.startswith("../../"):  # It would spell out the user's folders.
        relative = target.name
    return relative if quoted else quote(relative)
