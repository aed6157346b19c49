"""How soon perfkit starts, and how soon it refuses input past a limit, from a new process."""

import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import harness

sys.path.append(str(harness.HERE.parent))
from scripts import oversized


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def refused(words, reason, folder):
    assert reason in oversized.capped(words, folder).stderr


def main():
    rounds = harness.arguments(__doc__, rounds=5).rounds
    with tempfile.TemporaryDirectory() as name:
        works = {
            ("import perfkit", 0.3): partial(harness.python, "-c", "import perfkit"),
            ("perfkit --help", 0.3): partial(harness.python, "-m", "perfkit", "--help"),
        }
        for label, case in oversized.cases(Path(name)).items():
            works[f"Refusing {label}", 1] = partial(refused, *case, name)
        times = harness.interleave({k: partial(seconds, w) for k, w in works.items()}, rounds)
    for (label, target), found in times.items():
        typical = statistics.median(found)
        verdict = harness.verdict(typical < target)
        print(f"{label:<28} {typical:.2f} s (at most {max(found):.2f})  target {target}: {verdict}")


if __name__ == "__main__":
    main()
