"""The search for a stride, what it promises, and handing its result on."""

import json
import re

import numpy as np
import pytest

import perfkit as pk
from perfkit.engine.errors import ModelError
from perfkit.experiments.tune import clips, input_sizes
from perfkit.experiments.tune.evidence import Evidence
from perfkit.footage import Recording
from perfkit.tasks.agreement import agreement
from tests import makers

QUICKLY = {"precision": "f32", "budget": 0.01, "annotate": False, "progress": False}
EMPTY = makers.square((0, 0, 0, 0))


def walking(count):
    places = (abs(index % 180 - 90) for index in range(count))
    return [makers.square((x, 16, x + 32, 48)) for x in places]


def jumping(count):
    places = np.random.default_rng(0).integers(0, (110, 80), (count, 2))
    return [makers.square((x, y, x + 16, y + 16)) for x, y in places]


def results(video, model, **settings):
    return list(pk.stream(video, model, **settings))


def true_agreement(tuned, video, model):
    found = [each.value for each in results(video, tuned.model, config=tuned.best)]
    return agreement(found, [r.value for r in results(video, model, precision="f32")], 0.5).strict


def test_the_winner_states_what_it_rests_on_and_can_be_repeated(spotter, tmp_path):
    video = makers.write_video(tmp_path / "v.mp4", walking(150))
    words = ["--approximate", "--precision", "f32", "--budget", 1, "--best", tmp_path / "best.json"]
    tuned = json.loads(makers.cli("tune", spotter, video, *words, "--json").stdout)
    assert tuned["best"]["stride"] > 1 and tuned["missed"] == []
    assert 0.95 <= tuned["agreement_at_least"] < tuned["agreement"]
    assert re.search(r"150 boxes on 150 frames in 10 clips.* Of 1 object", tuned["verdict"])
    assert "stride" in " ".join(tuned["levers"]) and len(tuned["curve"]) > 10
    again = makers.cli(
        "video", video, "--model", spotter, "--config", tmp_path / "best.json", "--json"
    )
    assert json.loads(again.stdout)["inferred"] < 100


def test_the_promise_covers_the_end_of_a_long_video_and_capacity_takes_it(spotter, tmp_path):
    video = makers.write_video(tmp_path / "v.mp4", walking(6000) + jumping(900))
    tuned = pk.tune(spotter, video, approximate=True, **QUICKLY)
    assert (
        tuned.status == "ok" and true_agreement(tuned, video, spotter) >= tuned.agreement.at_least
    )
    assert tuned.best.adaptive or not tuned.best.stride
    assert "allows no" not in tuned.verdict and "agreement" in tuned.plot().get_ylabel()
    limits = {"fps": 5, "seconds": 0.6, "max_age_ms": 5000, "max_drop_rate": 0.9}
    fits = pk.capacity(tuned, video, cameras=2, stride=2, adaptive=True, **limits)
    assert fits.fits and [trial.cameras for trial in fits.trials] == [2, 2]


@pytest.mark.parametrize("shown", [0, 30])
def test_a_few_boxes_are_too_little_to_judge_by(spotter, tmp_path, shown):
    video = makers.write_video(tmp_path / "v.mp4", [EMPTY] * 100 + walking(shown))
    tuned = pk.tune(spotter, video, approximate=True, **QUICKLY)
    assert "too little to judge" in tuned.verdict and "more footage would settle" in tuned.verdict
    assert tuned.winner and not tuned.best.stride


def test_modest_candidates_are_checked_when_bold_ones_fail(spotter, tmp_path, monkeypatch):
    """The search is shown only the still start, which promises too much."""

    def still_start(evidence):
        return [list(evidence.reference(range(49)).values())]

    monkeypatch.setattr(Evidence, "clips_to_search", still_start)
    insets = 12 - abs(np.arange(480) % 24 - 12)  # Within its own box, so adaptive does not look.
    pulsing = [makers.square((16 + n, 16 + n, 56 - n, 56 - n)) for n in insets]
    video = makers.write_video(tmp_path / "v.mp4", pulsing[:1] * 96 + pulsing)
    tuned = pk.tune(spotter, video, approximate=True, **QUICKLY)
    outcomes = [outcome for _, outcome in tuned.outcomes]
    assert tuned.best.stride and true_agreement(tuned, video, spotter) >= 0.95
    assert "is too far from f32" in outcomes and "the winner" in outcomes


def test_a_metric_keeps_what_box_agreement_would_lose(spotter, tmp_path):
    def visits(results):
        assert [each.index for each in results] == list(range(600))
        inside = [any(each.value.xyxy[:, 0] > 88) for each in results]
        ids = {track for each in results for track in each.value.track_ids}
        return {"visits": np.count_nonzero(np.diff(np.int8(inside)) == 1), "tracks": len(ids)}

    frames = [makers.square((x, 16, x + 32, 48)) for x in [84] * 600]
    for start in (101, 302, 503):
        frames[start : start + 4] = [makers.square((92, 16, 124, 48))] * 4
    video = makers.write_video(tmp_path / "v.mp4", frames)
    bold = results(video, spotter, stride=24, track=True)
    assert visits(bold)["visits"] < 3
    tuned = pk.tune(spotter, video, approximate=True, metric=visits, track=True, **QUICKLY)
    assert tuned.best.stride and tuned.metric == ({"visits": 3, "tracks": 1},) * 2
    assert visits(results(video, tuned.model, config=tuned.best))["visits"] == 3
    assert "Your metric gives visits 3" in tuned.verdict


def test_a_metric_also_gates_a_search_on_every_frame_within_its_tolerance(spotter, clip):
    def inferred(results):
        return sum(each.inferred for each in results)

    held = {"goal": "end-to-end", "stride": 2, "metric": inferred, "min_agreement": 0, **QUICKLY}
    strict = pk.tune(spotter, clip, **held)
    assert strict.status == "failed" and "gives 11 for the metric, and not 20" in strict.verdict
    assert pk.tune(spotter, clip, tolerance=9, **held).metric == (11, 20)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": 6}, "expected a function"),
        ({"tolerance": 1}, "Give metric too"),
        ({"metric": len, "tolerance": -1}, "tolerance"),
        ({"metric": lambda results: results[0].boxes}, "metric raised AttributeError"),
        ({"metric": lambda results: "six"}, "gave 'six'; expected a number"),
        ({"metric": lambda results: results[0].frame.to_bgr().mean()}, "not its pixels"),
    ],
)
def test_a_bad_metric_is_named(spotter, clip, settings, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.tune(spotter, clip, **settings, **QUICKLY)


def test_ctrl_c_keeps_the_checked_winner_the_curve_and_the_notes(spotter, tmp_path, monkeypatch):
    def stop_at_timing(update):
        updates.append(update)
        if update.phase.startswith("Timing each step"):
            raise KeyboardInterrupt

    video, updates = makers.write_video(tmp_path / "v.mp4", walking(150)), []
    monkeypatch.setattr("perfkit.experiments.tune.tuner.SAMPLE_VIDEO", video)
    tuned = pk.tune(spotter, approximate=True, **QUICKLY | {"progress": stop_at_timing})
    assert tuned.status == "interrupted" and tuned.best.stride and tuned.approximation.curve
    assert "speed was not measured" in tuned.verdict and "compile_model" in tuned.code()
    assert "sample clip stood in" in " ".join(repr(tuned).split())
    assert pk.load_run(tuned.save(tmp_path / "tuned.json")) and tuned.summary()["best"]
    assert not tuned.approximation.with_fixed_stride(tuned.best.replace(adaptive=True)).adaptive
    assert all(f"about {each.total:.0f} s in all" in each.phase for each in updates[1:])


def test_it_says_so_when_the_reference_sees_little(spotter, tmp_path):
    frame = np.zeros((512, 512, 3), np.uint8)
    for x, y in np.ndindex(4, 4):
        frame[128 * y + 62 : 128 * y + 66, 128 * x + 62 : 128 * x + 66] = 255
    video = makers.write_video(tmp_path / "v.mp4", [frame] * 10)
    with pytest.warns(pk.PerfkitWarning, match="too small for this input"):
        tuned = pk.tune(spotter, video, **QUICKLY | {"budget": 1})
    assert re.search(
        r"finds \d+ boxes on \d+ frames where the f32 reference finds 0", tuned.verdict
    )


def test_the_first_smaller_size_only_drops_a_letterboxs_padding():
    model = pk.load_model(makers.convolving(), resize="letterbox").reshape((1, 3, 416, 416))
    sizes = [dims[2:] for dims in input_sizes.smaller(model, (768, 432))]
    assert sizes[:2] == [(256, 416), (192, 320)]


def test_an_object_that_no_inferred_frame_shows_is_named(spotter, tmp_path):
    video = makers.write_video(tmp_path / "v.mp4", [EMPTY] * 2 + makers.moving(4) + [EMPTY] * 3)
    model, recording = pk.load_model(spotter), Recording.of(video)
    every, thinned = (
        clips.record(model, config, recording, [range(9)]).seen
        for config in (pk.Config(), pk.Config(stride=8))
    )
    assert clips.objects_missed(thinned, every, 0.5, 1) == (["1 at frame 2, for 4 frames"], 1)


def test_f32_is_the_last_resort_where_the_devices_own_precision_disagrees(
    spotter, tmp_path, monkeypatch
):
    real = Evidence.check

    def only_f32(self, model, config, share=1):
        if config.precision != "f32":
            raise ModelError("Its outputs hold NaN.")
        return real(self, model, config, share)

    monkeypatch.setattr(Evidence, "check", only_f32)
    video = makers.write_video(tmp_path / "v.mp4", walking(150))
    tuned = pk.tune(spotter, video, approximate=True, **QUICKLY | {"precision": None})
    assert (tuned.status, tuned.best.precision, tuned.best.stride) == ("ok", "f32", None)


def test_a_held_stride_is_never_promised_what_every_frame_gives(spotter, tmp_path):
    video = makers.write_video(tmp_path / "v.mp4", jumping(40))
    assert pk.tune(spotter, video, "end-to-end", stride=8, **QUICKLY).agreement.at_least is None
    assert pk.tune(spotter, video, approximate=True, stride=8, **QUICKLY).status == "failed"
