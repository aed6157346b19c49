"""What watching costs: a traced stage under 5 µs, and the monitor under 1%."""

import statistics
import time
import timeit

import harness
import psutil

import perfkit as pk
from perfkit.machine.monitor import Monitor


def main():
    options = harness.arguments(__doc__, rounds=15)
    trace = pk.Trace()

    def staged():
        with trace.stage("infer"):
            pass

    cost = statistics.median(timeit.repeat(staged, number=50_000, repeat=options.rounds)) / 0.05
    print(f"A traced stage: {cost:.2f} µs  target 5: {harness.verdict(cost < 5)}")

    # A loss of 1% is far below this kind of machine's noise, so the thread's own time is read.
    with Monitor() as monitor:
        start = time.perf_counter()
        pk.benchmark(options.model, device="CPU", hint="throughput", seconds=options.rounds)
        thread = next(t for t in psutil.Process().threads() if t.id == monitor._thread.native_id)
        share = (thread.user_time + thread.system_time) / (time.perf_counter() - start)
    print(f"The monitor: {share:.2%} of one core  target 1%: {harness.verdict(share < 0.01)}")


if __name__ == "__main__":
    main()
