"""`perfkit bench` beside OpenVINO's benchmark_app: the same FPS, and an answer within 10 s."""

import re
import time

import harness

import perfkit as pk


def main():
    options = harness.arguments(__doc__, rounds=12)
    path = pk.load_model(options.model).path
    waits = []

    def ours(hint):
        start = time.perf_counter()
        fps = harness.perfkit("bench", path, "--hint", hint)["fps"]
        waits.append(time.perf_counter() - start)
        return fps

    def theirs(hint):
        program = "from openvino.tools.benchmark.main import main; main()"
        log = harness.python("-c", program, "-m", path, "-d", "CPU", "-hint", hint, "-t", 4)
        return float(re.search(r"Throughput:\s+([\d.]+)", log)[1])

    for hint in ("latency", "throughput"):
        candidates = {"ours": lambda h=hint: ours(h), "theirs": lambda h=hint: theirs(h)}
        figures = harness.interleave(candidates, options.rounds)
        harness.ratio(f"{hint}: bench / benchmark_app", *figures.values(), target=0.95)
    verdict = harness.verdict(max(waits) <= 10)
    print(f"From launch to answer: {min(waits):.1f} to {max(waits):.1f} s  target 10: {verdict}")


if __name__ == "__main__":
    main()
