"""Does `diagnose` find planted faults, and leave healthy runs alone?

Targets: the right cause in 90% of the cases that cost 20% or more, a false alarm in at most 5% of
40 healthy runs, and under a minute for ResNet-18. `device` takes two devices, and is not here.
"""

import itertools
import time
import warnings

import harness
import planting

import perfkit as pk

SHARES = (0.22, 0.35, 0.6)
RESNET = "resnet-18"
# The streams that the hint plans when it is not told that only one request will come.
UNTOLD = {"PERFORMANCE_HINT_NUM_REQUESTS": 0}


def cases(detector):
    for cause, plant in (
        ("warmup", planting.warmup),
        ("starved", planting.starved_loop),
        ("starved", planting.starved_video),
        ("idle", planting.idle),
        ("drift", planting.drift),
    ):
        yield from ((cause, plant, *p) for p in zip(itertools.cycle((detector, RESNET)), SHARES))
    yield from (("contention", planting.contention, RESNET, hogs) for hogs in (1, 2, 4))
    yield from (("cold-compile", planting.cold_compile, m, "") for m in (RESNET, detector))
    for model, settings in (
        (detector, {"hint": "latency"}),
        (RESNET, {"hint": "throughput", "requests": 1, "properties": UNTOLD}),
        (detector, {"hint": "latency", "threads": 1}),
    ):
        yield "serial", planting.misconfigured("serial"), model, settings
    for precision in sorted({"bf16"} - set(pk.devices()["CPU"].precisions)):
        settings = {"hint": "throughput", "precision": precision}
        yield from (
            ("fallback", planting.misconfigured("fallback"), m, settings)
            for m in (RESNET, detector)
        )
    yield from (("transfer", planting.transfer, detector, side) for side in (720, 1920, 3000))
    yield from (("reshape", planting.reshape, RESNET, side) for side in (64, 160, 448))


def planted(detector):
    hits = []
    for cause, plant, model, strength in cases(detector):
        cost, diagnosis = plant(model, strength)
        found = bool(diagnosis and diagnosis[cause].found)
        hits += [found] * (cost >= 0.2)
        result = f"found, {diagnosis[cause].verdict}" if found else "not found"
        print(
            f"{cause:<13}{pk.load_model(model).name:<23}{cost:>5.0%}  {result:<18}{strength}",
            flush=True,
        )
        if cost >= 0.2 and not found:
            print("   ", diagnosis[cause].evidence if diagnosis else "Not at the planted stage.")
    verdict = harness.verdict(sum(hits) >= 0.9 * len(hits))
    print(f"Found {sum(hits)} of the {len(hits)} that cost 20% or more  target 90%: {verdict}")


def healthy(detector, count):
    """Every check runs, at its default length, on each kind of subject in turn."""
    kinds = {
        "model": lambda m: pk.diagnose(m, device="CPU"),
        "callable": lambda m: pk.diagnose(planting.call_of(m)[0]),
        "trace": lambda m: pk.diagnose(planting.traced(planting.call_of(m)[0])),
        "run": lambda m: pk.diagnose(
            pk.benchmark(m, device="CPU", hint="throughput", monitor=True)
        ),
    }
    alarms, slowest = 0, 0.0
    for model, kind in itertools.islice(
        itertools.cycle(itertools.product((RESNET, detector), kinds)), count
    ):
        start = time.perf_counter()
        findings = kinds[kind](model).findings
        if (model, kind) == (RESNET, "model"):
            slowest = max(slowest, time.perf_counter() - start)
        alarms += bool(findings)
        for finding in findings:
            print(
                f"Alarm, {kind}: {finding.cause}: {finding.evidence} {finding.result}", flush=True
            )
    print(f"Alarms in {alarms} of {count} runs  target 5%: {harness.verdict(alarms <= count / 20)}")
    print(f"The slowest for ResNet-18: {slowest:.0f} s  target 60: {harness.verdict(slowest < 60)}")


def main():
    options = harness.arguments(__doc__, rounds=40, parts="planted,healthy")
    warnings.simplefilter("ignore", pk.PerfkitWarning)
    if "planted" in options.parts:
        planted(options.model)
    if "healthy" in options.parts:
        healthy(options.model, options.rounds)


if __name__ == "__main__":
    main()
