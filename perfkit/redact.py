"""Leaving home folders, user names and passwords out of what is shared."""

import contextlib
import getpass
import re
from pathlib import Path

from perfkit.engine.errors import without_passwords

_EMBEDDED = re.compile(r"(data:[\w/+.-]+;base64,[A-Za-z0-9+/=\s]+)")
_ANY_HOME = r"""(?:[A-Za-z]:)?(?:/|\\+)(?:home|Users)(?:/|\\+)(?:[\w. -]+(?=[/\\])|[\w.-]+)"""


def scrub(text: str) -> str:
    """Turn home folders into `~`, and the user's name, where it is part of a path, into `user`."""
    rules = [(rf"(?<![\w.]){_ANY_HOME}", "~")]
    with contextlib.suppress(RuntimeError):
        home = Path.home()
        if len(home.parts) > 1:
            rules.insert(0, (rf"(?<![\w.]){re.escape(str(home))}(?![\w-])", "~"))
    with contextlib.suppress(OSError, KeyError, ImportError):
        # A bare word is left alone: people are called "max", "test" and "person".
        name = re.escape(getpass.getuser())
        rules.append((rf"(?<!<)([/\\]|-of-){name}(?![\w-])", r"\1user"))
        rules.append((rf"(?<![\w-]){name}(?=@|[/\\])", "user"))
    # Odd parts are embedded pictures and videos, in which any name can occur by chance.
    parts = _EMBEDDED.split(text)
    for pattern, replacement in rules:
        parts[::2] = [re.sub(pattern, replacement, part) for part in parts[::2]]
    parts[::2] = map(without_passwords, parts[::2])
    return "".join(parts)
