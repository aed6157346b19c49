"""How often `compare` cries wolf, and how often it catches a planted slowdown of 15%.

Saved runs are two launches of `perfkit bench`, one after the other. In turns, each side is a real
inference in a compiled model of its own, and the slow side then spins for 15% of the time that the
inference took. Unless `--busy 0` is given, a busy process starts and stops at random throughout.
"""

import tempfile
import time
from collections import Counter
from pathlib import Path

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


def report(label, verdicts, counted, target):
    share = sum(verdicts[verdict] for verdict in counted) / verdicts.total()
    met = share <= target if target < 0.5 else share >= target
    print(f"{label}: {dict(verdicts)}  {share:.0%}, target {target:.0%}: {harness.verdict(met)}")


def saved(model, pairs):
    verdicts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{side}.json") for side in "ab"]
        for pair in range(pairs):
            options = ("--hint", ("latency", "throughput")[pair % 2], "--no-profile", "--overwrite")
            for path in paths:
                harness.perfkit("bench", model, *options, "--save", path)
            verdicts[pk.compare(*paths).verdict] += 1
    report("Saved runs of one thing, called different", verdicts, ("faster", "slower"), 0.05)


def in_turns(model, rounds, seconds):
    same, slow = Counter(), Counter()
    for _ in range(rounds):
        a, b = (planting.call_of(model)[0] for _ in "ab")
        same[pk.compare(a, b, seconds=seconds).verdict] += 1
        slow[pk.compare(a, slower(b), seconds=seconds).verdict] += 1
    report("In turns with itself, called different", same, ("faster", "slower"), 0.05)
    report("In turns, 15% slower, caught", slow, ("slower",), 0.9)


def main():
    options = harness.arguments(__doc__, rounds=20, seconds=12.0, busy=1, parts="saved,turns")
    with harness.busy_at_random(options.busy):
        if "saved" in options.parts:
            saved(options.model, 2 * options.rounds)
        if "turns" in options.parts:
            in_turns(options.model, options.rounds, options.seconds)


if __name__ == "__main__":
    main()
