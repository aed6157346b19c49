"""What a native library prints, for facts that it tells in no other way."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def captured(descriptor: int, marker: str) -> Iterator[list[str]]:
    """Afterwards the list holds the lines with `marker`. Other lines are passed on."""
    lines: list[str] = []
    sys.stdout.flush()
    with tempfile.TemporaryFile() as file, open(os.dup(descriptor), "wb") as original:
        os.dup2(file.fileno(), descriptor)
        try:
            yield lines
        finally:
            os.dup2(original.fileno(), descriptor)
            file.seek(0)
            for line in file.read().replace(b"\0", b"").splitlines(keepends=True):  # Or UTF-16.
                if marker.encode() in line:
                    lines.append(line.decode(errors="replace").strip())
                else:
                    original.write(line)
