"""Ends a script's processes if perfkit dies: `watchdog.py FOLDER GRACE_S`.

Each line of its input has the script's process id, and then those of its children. If the input
ends without an empty line, perfkit is gone.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path


def interrupt(folder: str, ids: list[int]) -> bool:
    """As Ctrl-C, to the group that the first leads and to the others. Tells whether any is left."""
    if sys.platform == "win32":
        Path(folder, "stop").touch()  # The recorder in each process looks for it.
        return True
    return _send(ids, signal.SIGINT)


def kill(ids: list[int]) -> None:
    _send(ids, getattr(signal, "SIGKILL", signal.SIGTERM))


def _send(ids: list[int], number: int) -> bool:
    reached = False
    for pid in ids:
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                os.kill(pid, number)
            elif pid == ids[0]:
                os.killpg(pid, number)
            elif os.getpgid(pid) != ids[0]:
                os.kill(pid, number)
            reached = True
    return reached


def main(folder: str, grace_s: float) -> None:
    ids = []
    for line in sys.stdin:
        ids = [int(word) for word in line.split()]
    if not ids:
        return
    deadline, alive = time.monotonic() + grace_s, interrupt(folder, ids)
    while alive and time.monotonic() < deadline:
        time.sleep(0.1)
        alive = sys.platform == "win32" or _send(ids, 0)
    kill(ids)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
