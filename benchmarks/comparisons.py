"""How often `compare` cries wolf, and how often it catches a planted slowdown of 15%.

Each side is a real inference in a compiled model of its own. The slow side then spins for 15% of
the time that the inference took.
"""

import time
from collections import Counter

import harness
import planting

import perfkit as pk


def slower(call):
    def planted():
        start = time.perf_counter()
        call()
        until = start + 1.15 * (time.perf_counter() - start)
        while time.perf_counter() < until:
            pass

    return planted


def main():
    options = harness.arguments(__doc__, rounds=20, seconds=12.0)
    same, slow = Counter(), Counter()
    for _ in range(options.rounds):
        a, b = (planting.call_of(options.model)[0] for _ in "ab")
        same[pk.compare(a, b, seconds=options.seconds).verdict] += 1
        slow[pk.compare(a, slower(b), seconds=options.seconds).verdict] += 1
    wolves, caught = (n / options.rounds for n in (same["faster"] + same["slower"], slow["slower"]))
    print(
        f"With itself: {dict(same)}  target 5% called different: {harness.verdict(wolves <= 0.05)}"
    )
    print(f"15% slower: {dict(slow)}  target 90% caught: {harness.verdict(caught >= 0.9)}")


if __name__ == "__main__":
    main()
