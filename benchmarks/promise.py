"""How often the agreement that `tune` states holds on the whole video.

Each winner is run on all of the video, and held against f32 on every frame by this script's own
matching. `--models` and `--videos` add to the fixtures, and `--keep` is a folder in which the
results of f32 are kept for the next run.
"""

import itertools
import pickle
import tempfile
import time
import warnings
from pathlib import Path

import harness
import numpy as np
from scipy.optimize import linear_sum_assignment

import perfkit as pk

MODELS = ("yolox_nano.onnx", "person-detection-0200.xml")


def boxes(video, model, config):
    return [(r.value.xyxy, r.value.class_ids) for r in pk.stream(video, model, config=config)]


def reference(video, model, keep):
    path = keep / f"{model.hash[:12]}-{video.name}.pickle"
    if not path.exists():
        exact = pk.Config(device="CPU", precision="f32", cache=False)
        path.write_bytes(pickle.dumps(boxes(video, model, exact)))
    return pickle.loads(path.read_bytes())


def agreement(found, expected):
    """The share of all boxes that have a partner of their class, at an IoU of 0.5 or more."""
    matched = total = 0
    for (a, a_classes), (b, b_classes) in zip(found, expected, strict=True):
        sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
        shared = sides.clip(0).prod(axis=2)
        areas = [(each[:, 2:] - each[:, :2]).prod(axis=1) for each in (a, b)]
        alike = 3 * shared >= np.add.outer(*areas)
        alike &= a_classes[:, None] == b_classes
        matched += 2 * alike[linear_sum_assignment(alike, maximize=True)].sum()
        total += len(a) + len(b)
    return matched / total if total else None


def trial(model, video, budget, approximate, expected):
    """Whether the promise held, or `None` if there was nothing to promise."""
    updates, start = [], time.perf_counter()
    keywords = {"budget": budget, "approximate": approximate, "progress": updates.append}
    tuned = pk.tune(model, video, device="CPU", **keywords)
    took = time.perf_counter() - start
    said = next(update.total for update in updates if update.total)
    print(f"\n{model.name} on {video.name}, budget {budget}: said {said:.0f} s, took {took:.0f} s")
    print(f"  {tuned.verdict}")
    stated = tuned.agreement and tuned.agreement.at_least
    if stated is None or stated == 1:
        return None
    true = agreement(boxes(video, tuned.model, tuned.best), expected)
    held = true is None or true >= stated
    outcome = "held" if held else "BROKEN"
    print(f"  stated {stated:.1%}, true {true or 0:.1%}: {outcome}", flush=True)
    # Keeping the default could hardly be wrong, so it earns no credit.
    changes = tuned.best.stride or tuned.best.shape or tuned.best.precision not in (None, "f32")
    return None if held and not changes else held


def main():
    extra = {"models": "", "videos": "", "budgets": "15,60", "keep": "", "every_frame": 0}
    options = harness.arguments(__doc__, rounds=1, **extra)
    warnings.simplefilter("ignore", pk.PerfkitWarning)
    models = [harness.FIXTURES / "models" / name for name in MODELS]
    models += filter(None, options.models.split(","))
    videos = sorted((harness.FIXTURES / "videos").iterdir())
    videos += map(Path, filter(None, options.videos.split(",")))
    budgets = [int(budget) for budget in options.budgets.split(",") if budget]
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        for model, video in itertools.product(map(pk.load_model, models), videos):
            expected = reference(video, model, Path(options.keep or folder))
            for budget in budgets:
                outcomes.append(trial(model, video, budget, not options.every_frame, expected))
    promised = [held for held in outcomes if held is not None]
    print(
        f"\nThe promise held in {sum(promised)} of {len(promised)} trials  target 19 of 20: "
        f"{harness.verdict(20 * sum(promised) >= 19 * len(promised))}\n"
        f"{outcomes.count(None)} more changed no precision, size or stride."
    )


if __name__ == "__main__":
    main()
