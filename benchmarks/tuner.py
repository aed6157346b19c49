"""What `tune` gains over the THROUGHPUT hint, and how close it comes to an exhaustive grid.

Each winner is measured again here by `compare`, apart from the tuner's own final.
"""

import time
import warnings

import harness

import perfkit as pk
from perfkit.experiments.tune.search import BATCHES

PLAIN = pk.Config(device="CPU", hint="throughput")


def against(model, result, config, seconds):
    """The winner's FPS over that of `config`, with its interval."""
    found = pk.compare(config, result.best, model=model, inputs=pk.SAMPLE_VIDEO, seconds=seconds)
    return found.ratio, "{:.2f} to {:.2f}".format(*found.interval)


def gain(model, target, budget):
    start = time.perf_counter()
    result = pk.tune(model, pk.SAMPLE_VIDEO, budget=budget, device="CPU", progress=False)
    wall_s = time.perf_counter() - start
    ratio, span = against(model, result, PLAIN, budget / 5)
    spent = ", ".join(f"{name} {value:.0f}" for name, value in result.seconds.items())
    print(
        f"{model.source}: {ratio:.2f}x ({span})  target {target}: "
        f"{harness.verdict(ratio >= target)}\n"
        f"  {result.best}; agreement {result.agreement or 'is f32'}; seconds: {spent}",
        flush=True,
    )
    for config, reason in result.untried:
        print(f"  not measured: {config}: {reason}")
    return result, wall_s - result.seconds["quantising"]


def grid(model, result, tuner_s):
    """Every precision, layout and batch that the tuner could have picked, each in three rounds."""
    cpu = pk.devices()["CPU"]
    counts = sorted({max(cpu.choices["streams"]) >> shift for shift in range(4)} - {0})
    layouts = [PLAIN.replace(streams=n, requests=k * n) for n in counts for k in (1, 2)]
    start = time.perf_counter()
    runs = pk.sweep(
        model, config=layouts, precision=cpu.precisions, batch=[None, *BATCHES],
        inputs=pk.SAMPLE_VIDEO, rounds=3,
    )  # fmt: skip
    share = tuner_s / (time.perf_counter() - start)
    best = max(runs, key=lambda run: run.fps or 0).config
    ratio, span = against(model, result, best, 30)
    print(
        f"Against the best of a grid of {len(runs)}, {best}: {ratio:.2f}x ({span})  target 0.95: "
        f"{harness.verdict(ratio >= 0.95)}\n  in {share:.2f} of its time  target 0.2: "
        f"{harness.verdict(share <= 0.2)}",
        flush=True,
    )


def main():
    options = harness.arguments(__doc__, rounds=1, budget=60, parts="defaults,grid")
    warnings.simplefilter("ignore", pk.PerfkitWarning)
    if "defaults" in options.parts:
        resnet = pk.load_model("resnet-18")
        tuned = gain(resnet, 1.5, options.budget)
        if "grid" in options.parts:
            grid(resnet, *tuned)
        gain(pk.load_model("detr-resnet-50"), 1.5, options.budget)


if __name__ == "__main__":
    main()
