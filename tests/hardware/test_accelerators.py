"""Checks of every accelerator that is present: `python3 start.py test -m hardware`."""

import subprocess
import sys

import numpy as np
import pytest

import perfkit as pk
from perfkit import runtimes
from perfkit.widgets.actions import entry
from tests import makers
from tests.runtimes.test_contract import TASK, as_module, as_onnx, expected

pytestmark = pytest.mark.hardware

RUNTIMES = [name for name in runtimes.installed() if name != "torch" or makers.has_nvidia_driver()]
FOUND = [d for name in RUNTIMES for d in pk.devices(name)._supported if d.name != "CPU"]
GPUS = [d.name for d in FOUND if d.runtime == "openvino" and d.name.startswith("GPU")]
BOTH = ",".join(reversed(GPUS))
CASES = [pk.Config(d.runtime, d.name, "throughput") for d in FOUND]
if GPUS:
    CASES += [pk.Config(device=name) for name in ("AUTO", f"HETERO:{GPUS[-1]},CPU")]
    CASES.append(pk.Config(device=f"BATCH:{GPUS[0]}(4)", hint="throughput"))
SHARED = [
    pk.Config(device=f"AUTO:{BOTH}", hint="cumulative_throughput"),
    pk.Config(device=f"MULTI:{BOTH}", hint="throughput"),
] * (len(GPUS) > 1)
needs_two_gpus = pytest.mark.skipif(len(GPUS) < 2, reason="needs two GPUs")


def each(configs):
    return pytest.mark.parametrize("config", configs, ids=lambda c: f"{c.runtime}-{c.device}")


@each(CASES + SHARED)
def test_answers_are_right_in_order_and_from_the_device(config, tmp_path):
    source = as_module() if config.runtime == "torch" else as_onnx(tmp_path)
    model = pk.load_model(source, shape=(1, 3, 16, 16), task=TASK)
    colors = np.random.default_rng(0).integers(0, 256, (21, 3)).tolist()
    frames = [np.full((16, 16, 3), color, np.uint8) for color in colors]
    found = [result.value for result in pk.stream(frames, model, config=config)]
    np.testing.assert_allclose(found, list(map(expected, colors)), atol=0.5)

    run = pk.benchmark(model, config=config, max_frames=50, monitor=True)
    assert run.frames == 50 and "CPU" not in run.execution_devices and not run.obtained.fell_back
    assert run.obtained.auto_batch == 4 or "BATCH" not in config.device
    assert pk.load_run(run.save(tmp_path / "run.json")) == run
    if config in SHARED:
        parts = run.obtained.by_device
        assert {part.name for part in parts} == set(GPUS)
        assert all(part.precision and part.streams for part in parts)
        assert sum(part.share or 0 for part in parts) == pytest.approx(1)
    if config in CASES[:1] + SHARED[:1]:
        code = entry(model, run, None).code
        assert b"FPS" in subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)


@needs_two_gpus
def test_a_video_on_two_gpus_finds_the_cpus_boxes_and_prints_no_log(spotter, clip, tmp_path, capfd):
    files = tmp_path / "cpu.jsonl", tmp_path / "gpus.jsonl"
    pk.run_video(clip, spotter, device="CPU", precision="f32", detections=files[0])
    run = pk.run_video(
        clip,
        spotter,
        config=SHARED[0],
        precision="f32",
        detections=files[1],
        out=tmp_path / "o.mp4",
    )
    assert files[0].read_text() == files[1].read_text() and set(run.execution_devices) == set(GPUS)
    assert "AUTO" not in capfd.readouterr().out


@needs_two_gpus
def test_a_discrete_gpu_is_the_default_and_versions_keeps_to_it(tmp_path):
    kinds = {device.name: device.kind for device in pk.devices()}
    default = pk.choose().device
    assert kinds[default] == "discrete GPU" or "discrete GPU" not in kinds.values()
    assert pk.benchmark(as_onnx(tmp_path), max_frames=2).execution_devices == (default,)
    (run,) = pk.versions(as_onnx(tmp_path), [sys.executable], device="AUTO", seconds=0.1).runs
    assert run.execution_devices == (default,)
