"""Benchmarks on the real runtime. No test here asserts a speed."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import perfkit as pk
from tests import makers


@pytest.mark.parametrize(
    "device", ["cpu", "AUTO", "auto:cpu", "MULTI:CPU", "HETERO:CPU", "BATCH:CPU(2)"]
)
def test_any_device_string_runs_and_reports_what_it_got(device):
    settings = {"hint": "throughput", "precision": "f32", "streams": 1, "threads": 1}
    run = pk.benchmark(makers.channel_means(), device=device, max_frames=40, **settings)
    assert (run.obtained.device, run.frames) == (device.upper(), 40)
    if device != "AUTO" or pk.devices().names == ["CPU"]:
        assert run.execution_devices == ("CPU",)
        assert {name: getattr(run.obtained, name) for name in settings} == settings


def test_cumulative_throughput_goes_through_auto(spotter):
    run = pk.benchmark(spotter, hint="CUMULATIVE_THROUGHPUT", max_frames=10)
    assert (run.obtained.device, run.obtained.hint) == ("AUTO", "cumulative_throughput")


def test_requests_overlap_and_every_sample_is_kept(spotter):
    run = pk.benchmark(spotter, device="CPU", requests=3, max_frames=100)
    samples = run.to_frame()
    steady = samples[~samples.warmup]
    assert len(steady) == 100 and set(steady.request) == {0, 1, 2}
    assert samples.start_s.is_monotonic_increasing
    for _, own in samples.groupby("request"):
        assert (own.start_s.values[1:] >= own.end_s.values[:-1]).all()


def test_a_precision_that_was_not_given_is_reported(spotter):
    lacking = {"f16", "bf16"} - set(pk.devices()["CPU"].precisions)
    if not lacking:
        pytest.skip("this CPU has every precision")
    for precision in lacking:
        with pytest.warns(pk.PerfkitWarning, match="Asked for precision|emulates"):
            run = pk.benchmark(spotter, device="CPU", precision=precision, max_frames=5)
        assert ("emulates" in run.notes[0]) == (run.obtained.precision == precision)


@pytest.mark.parametrize("model", [makers.channel_means, makers.spotter])
def test_a_sound_batch_counts_its_frames(model):
    run = pk.benchmark(model(), batch=4, max_frames=40)
    assert (run.frames, run.rounds[0].count) == (40, 10)
    assert run.obtained.inputs[0].startswith("image [4,") and run.obtained.inputs[0].endswith("u8")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda means: ops.reduce_mean(means, [0], True), "not one result for each frame"),
        (lambda means: ops.cum_sum(means, np.int64(0)), "the result that it gets alone"),
    ],
)
def test_a_batch_that_mixes_frames_is_refused(spoil, message):
    x = makers.image()
    with pytest.raises(pk.PerfkitError, match=message):
        pk.benchmark(ov.Model([spoil(ops.reduce_mean(x, [2, 3]))], [x]), batch=2)


def test_a_built_in_batch_counts_its_frames():
    x = makers.image((2, 3, 8, 8))
    rigid = ov.Model([ops.reshape(ops.reduce_mean(x, [2, 3]), [2, 3], False)], [x])
    assert pk.benchmark(rigid, max_frames=10).obtained.batch == 2


def test_the_tflite_yolox_that_ignores_its_batch_is_refused(fixtures):
    with pytest.raises(pk.PerfkitError, match="batch 2"):
        pk.benchmark(fixtures / "models/yolox_nano_fp16.tflite", batch=2)


def text_encoder():
    ids = makers.named(ops.parameter([-1, -1], np.int64), "ids")
    mask = makers.named(ops.parameter([-1, -1], bool), "mask")
    return ov.Model(
        [ops.select(mask, ops.gather(np.float32([1, 2]), ids, 0), np.float32(0))], [ids, mask]
    )


def test_open_lengths_need_a_shape_or_arrays(tmp_path):
    with pytest.raises(pk.PerfkitError, match="--shape ids=1,128 --shape mask=1,128"):
        pk.benchmark(text_encoder())
    shaped = pk.benchmark(text_encoder(), shape=["ids=1,7", "mask=1,7"], max_frames=3)
    np.savez(tmp_path / "in.npz", mask=np.ones((1, 7), bool), ids=np.zeros((1, 7), np.int32))
    given = pk.benchmark(text_encoder(), inputs=tmp_path / "in.npz", max_frames=3)
    assert (
        given.obtained.inputs == shaped.obtained.inputs == ("ids [1,7] i64", "mask [1,7] boolean")
    )
    with pytest.raises(pk.PerfkitError, match="ids is float64"):
        pk.benchmark(text_encoder(), inputs=[np.zeros((1, 7)), np.ones((1, 7), bool)])


def test_real_inputs_reach_the_model_and_nan_is_reported(clip):
    x = makers.image()
    root = ov.Model([ops.sqrt(ops.subtract(ops.reduce_min(x, [2, 3]), np.float32(10)))], [x])
    options = {"task": makers.Raw(), "max_frames": 3, "precision": "f32"}
    with pytest.warns(pk.PerfkitWarning, match="NaN"):  # Noise has pixels below 10; the clip none.
        assert "NaN" in pk.benchmark(root, **options).notes[0]
    for inputs in (clip, np.full((1, 3, 32, 32), 11.0)):
        assert not any("NaN" in note for note in pk.benchmark(root, inputs=inputs, **options).notes)


@pytest.mark.parametrize("requests", [1, 2])
def test_a_failing_inference_is_an_error_not_a_hang(requests):
    x = makers.image()
    size = ops.convert(ops.add(ops.reduce_max(x, [0, 1, 2, 3]), np.float32([7])), np.int64)
    failing = ov.Model([ops.reshape(x, ops.concat([size, size, size], 0), False)], [x])
    with pytest.raises(pk.PerfkitError, match="Inference failed"):
        pk.benchmark(failing, requests=requests, device="CPU")
    with pytest.raises(pk.PerfkitError, match="Inference failed"):
        pk.run_video(makers.moving(9), failing, task=makers.Raw(), requests=requests, device="CPU")


def test_inputs_over_the_limit_are_refused(spotter):
    with pytest.raises(pk.PerfkitError, match="limit is 4"):
        pk.benchmark(spotter, batch=1_000_000)
    with pytest.raises(pk.PerfkitError, match="16,384 pixels"):
        pk.benchmark(spotter, shape="1,3,20000,64")


def test_compile_times_prove_the_hit_in_fresh_processes(spotter, home):
    launches = pk.compile_times(spotter, device="CPU", rounds=1)
    assert [run.from_cache for run in launches.cold + launches.cached] == [False, True]
    assert "Compiling cold took" in repr(launches)
    assert not (home / "compiled").exists()
