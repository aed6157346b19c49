"""The search for a stride, and handing its result on."""

import json

import numpy as np

import perfkit as pk
from perfkit.experiments.tune import clips
from perfkit.experiments.tune.approximate import Approximator
from tests import makers


def test_the_winner_is_checked_on_other_clips_and_can_be_repeated(spotter, tmp_path):
    video = makers.write_video(
        tmp_path / "v.mp4", [makers.square((i, 16, i + 32, 48)) for i in range(90)]
    )
    assert [(each.start, each.length) for each in clips.plan(video, 1000)] == [
        (0, 45),
        (45, 45),
    ]
    words = ["--approximate", "--precision", "f32", "--budget", 1, "--best", tmp_path / "best.json"]
    tuned = json.loads(makers.cli("tune", spotter, video, *words, "--json").stdout)
    assert tuned["best"]["stride"] > 1 and tuned["agreement"] >= 0.95 and tuned["missed"] == []
    assert "stride" in tuned["levers"] and len(tuned["curve"]) > 10
    again = makers.cli(
        "video", video, "--model", spotter, "--config", tmp_path / "best.json", "--json"
    )
    assert json.loads(again.stdout)["inferred"] < 60


def test_footage_that_jumps_allows_no_skipping_and_capacity_takes_the_result(spotter, tmp_path):
    places = np.random.default_rng(0).integers(0, (110, 80), (60, 2))
    video = makers.write_video(
        tmp_path / "v.mp4", [makers.square((x, y, x + 16, y + 16)) for x, y in places]
    )
    held = {"precision": "f32", "shape": (1, 3, 64, 64), "budget": 0.5, "progress": False}
    tuned = pk.tune(spotter, video, "end-to-end", approximate=True, **held)
    assert "allows no skipping" in tuned.verdict and not tuned.best.stride
    assert "agreement" in tuned.plot().get_ylabel()
    limits = {"fps": 5, "seconds": 0.6, "max_age_ms": 5000, "max_drop_rate": 0.9}
    fits = pk.capacity(tuned, video, cameras=2, stride=2, adaptive=True, **limits)
    assert (
        fits.fits and fits.verdict.startswith("Yes") and [t.cameras for t in fits.trials] == [2, 2]
    )


def test_an_object_that_no_inferred_frame_shows_is_named(spotter, tmp_path):
    empty = [makers.square((0, 0, 0, 0))]
    part = [
        clips.Clip(
            makers.write_video(tmp_path / "v.mp4", empty * 2 + makers.moving(4) + empty * 3), 0, 9
        )
    ]
    every = clips.record(pk.load_model(spotter), pk.Config(), part, True)
    thinned = clips.replayed(every, pk.Config(stride=8), 0.5)
    assert clips.missed(thinned, every, part, 0.5) == (["1 at frame 2, for 4 frames"], 1)


def test_the_search_looks_further_where_its_first_clips_are_empty(spotter, tmp_path):
    half = [makers.square((0, 0, 0, 0))] * 600
    half += [makers.square((i % 90, 16, i % 90 + 32, 48)) for i in range(400)]
    video = makers.write_video(tmp_path / "v.mp4", half * 2)
    held = {"precision": "f32", "shape": (1, 3, 64, 64), "budget": 0.01, "progress": False}
    tuned = pk.tune(spotter, video, approximate=True, **held)
    assert tuned.approximation and tuned.approximation.objects
    assert not tuned.approximation.with_fixed_stride(tuned.best.replace(adaptive=True)).adaptive


def test_f32_is_the_last_resort_where_the_devices_own_precision_disagrees(
    spotter, clip, monkeypatch
):
    real = Approximator._record

    def blind_unless_f32(self, model, config, parts, lenient=True):
        return real(
            self,
            model,
            config if config.precision == "f32" else config.replace(classes=[0]),
            parts,
            lenient,
        )

    monkeypatch.setattr(Approximator, "_record", blind_unless_f32)
    held = {"shape": (1, 3, 64, 64), "budget": 0.01, "progress": False}
    tuned = pk.tune(spotter, clip, approximate=True, **held)
    assert (tuned.status, tuned.best.precision) == ("ok", "f32")
