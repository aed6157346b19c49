"""Diagnoses on the real runtime. What is found depends on speed, so only facts are asserted."""

import json
from functools import partial
from types import SimpleNamespace

import pytest

import perfkit as pk
from perfkit.experiments.diagnose import microbench, subjects
from perfkit.experiments.diagnose.checks import CHECKS
from perfkit.experiments.diagnose.diagnosis import CAUSES
from perfkit.experiments.diagnose.subjects import ModelSubject
from perfkit.machine import monitor
from perfkit.machine.monitor import Monitor
from tests import makers


def test_a_model_and_a_video_get_every_check_and_a_page(spotter, clip, tmp_path):
    words = ("--requests", 1, "--no-cache", "--device", "AUTO:GPU.7,CPU", "--seconds", 0.4)
    result = makers.cli(
        "diagnose", spotter, clip, *words, "--report", tmp_path / "a.html", "--json"
    )
    assert result.returncode == 0, result.stderr
    answer = json.loads(result.stdout)
    checks = {check["cause"]: check for check in answer["findings"] + answer["checked"]}
    assert set(checks) == set(CHECKS) - {"model"} == set(CAUSES)
    assert {"stage", "evidence", "advice"} < set(checks["idle"])
    assert checks["fallback"]["status"] == "found" and "GPU.7" in checks["fallback"]["evidence"]
    assert "cache is off" in checks["cold-compile"]["evidence"]
    assert all(checks[cause]["verdict"] != "untested" for cause in ("serial", "cold-compile"))
    assert all(checks[c]["status"] != "not checked" for c in ("starved", "transfer", "warmup"))
    assert "<img" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_an_open_shape_is_tried_at_several_sizes():
    dynamic = makers.channel_means((1, 3, -1, -1))
    assert (
        "Over 7 shapes" in pk.diagnose(dynamic, causes="reshape", seconds=0.1)["reshape"].evidence
    )
    shapes = [(1, 3, side, side) for side in (8, 16, 24)]
    given = pk.diagnose(makers.channel_means(), causes="reshape", shapes=shapes, seconds=0.1)
    assert "Over 2 shapes" in given["reshape"].evidence and given.plot().lines


@pytest.fixture
def clock(monkeypatch):
    """The time by which a callable is measured. It passes only in `sleep`."""
    fake = SimpleNamespace(now=0.0)
    fake.sleep = lambda seconds: setattr(fake, "now", fake.now + seconds)
    timed = {"clock": lambda: fake.now}
    probe = partial(microbench.after_pauses, **timed, sleep=fake.sleep, busy=lambda: False)
    monkeypatch.setattr(microbench, "after_pauses", probe)
    monkeypatch.setattr(subjects, "benchmark", partial(pk.benchmark, **timed))
    return fake


def test_a_callable_is_diagnosed_in_place_and_ctrl_c_keeps_the_checks_done(clock):
    ended = clock.now

    def function():
        nonlocal ended
        if clock.now - ended > 1.5:  # Only the longest pause lasts this long.
            raise KeyboardInterrupt
        clock.sleep(0.001)
        ended = clock.now

    diagnosis = pk.diagnose(function, seconds=0.2)
    assert diagnosis.status == "interrupted" and "First call" in diagnosis["warmup"].evidence


def test_a_saved_run_keeps_its_sensors_and_layers(spotter, tmp_path):
    run = pk.benchmark(spotter, device="HETERO:CPU", seconds=0.6, monitor=True, profile=True)
    assert run.readings.known("memory_mib") and "not available" in run._repr_html_()
    assert run.profile.total_ms > 0 and "CPU" in run.profile.by("device")
    assert pk.load_run(run.save(tmp_path / "run.json")) == run
    assert pk.diagnose(tmp_path / "run.json")["contention"].status != "not checked"
    axes = run.plot("monitor").figure.axes
    assert len(axes) > 2 and axes[0].get_xlim() == axes[-1].get_xlim()


def test_the_cache_says_why_it_missed(spotter):
    def miss(**settings):
        return pk.benchmark(spotter, device="CPU", max_frames=1, **settings).obtained.cache_miss

    assert ("not been compiled" in miss(), miss()) == (True, None)
    assert miss(hint="throughput").startswith("the settings changed")
    assert miss(shape="2,3,64,64").startswith("the input's shape")


def test_gpu_load_is_read_from_sysfs_and_is_absent_without_it(tmp_path):
    assert monitor.SysfsGPU(tmp_path)() == {}
    for name, text in {
        "devices/gpu.0/load": "735\n",
        "class/drm/card1/gt_act_freq_mhz": "1300",
    }.items():
        (tmp_path / "sys" / name).parent.mkdir(parents=True)
        (tmp_path / "sys" / name).write_text(text)
    assert monitor.SysfsGPU(tmp_path)() == {"gpu_busy": 73.5, "gpu_mhz": 1300}


def test_nvml_is_read_with_gaps_where_a_gpu_lacks_a_sensor(monkeypatch):
    import pynvml

    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    # Only the driver is faked. Setting a name that the real module lacks would fail.
    for name, fake in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUtilizationRates": lambda gpu: pynvml.c_nvmlUtilization_t(gpu=90 * gpu),
        "nvmlDeviceGetClockInfo": lambda gpu, _: 1400,
        "nvmlDeviceGetTemperature": unsupported,
        "nvmlDeviceGetPowerUsage": lambda gpu: 250_000,
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: (
            pynvml.nvmlClocksEventReasonSwPowerCap | 1
        ),
    }.items():
        monkeypatch.setattr(pynvml, name, fake)
    gpu = monitor.NvidiaGPU()
    assert gpu() == {"gpu_busy": 90, "gpu_mhz": 1400, "gpu_watts": 250}
    assert list(gpu.reasons) == ["power cap"]


@pytest.mark.parametrize(
    ("subject", "settings", "message"),
    [
        (pk.Trace(), {}, "trace is empty"),
        (makers.run_of([1]), {"device": "CPU"}, "already recorded"),
        (print, {"causes": "warm-up"}, "Did you mean 'warmup'"),
        (print, {"hint": "latency"}, "cannot apply to a callable"),
        ("missing.csv", {}, "Cannot read the file"),
    ],
)
def test_bad_input_is_named(subject, settings, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.diagnose(subject, **settings)


def test_a_slow_first_call_that_cannot_be_made_again_is_not_called_confirmed(clock):
    calls = iter([0.5])
    diagnosis = pk.diagnose(lambda: clock.sleep(next(calls, 0.001)), causes="warmup", seconds=0.05)
    finding = diagnosis["warmup"]
    assert (finding.found, finding.verdict) == (True, "untested")


def test_a_models_slow_start_is_measured_again_in_new_processes(spotter, monkeypatch):
    slow, quick = (makers.run_of([first] + [5] * 200, warmup=5) for first in (900, 5))
    for later, expected in ((slow, ("found", "confirmed")), (quick, ("clear", "refuted"))):
        launches = iter([slow, later, later, later])
        monkeypatch.setattr(ModelSubject, "launch", lambda *_, **__: next(launches))  # noqa: B023
        finding = pk.diagnose(spotter, device="CPU", causes="warmup")["warmup"]
        assert (finding.status, finding.verdict) == expected


def test_the_sensor_is_that_of_the_device_that_ran(tmp_path, monkeypatch):
    for pci, clock in (("0000:00:02.0", "300"), ("0000:03:00.0", "2400")):
        card = tmp_path / "sys/bus/pci/devices" / pci / "drm/card0"
        card.mkdir(parents=True)
        (card / "gt_act_freq_mhz").write_text(clock)
    assert monitor.SysfsGPU(tmp_path, "0000:03:00.0")() == {"gpu_mhz": 2400}
    npu = tmp_path / "sys/class/accel/accel0/device"
    npu.mkdir(parents=True)
    (npu / "npu_busy_time_us").write_text("5")
    assert monitor.SysfsNPU(tmp_path)() == {"npu_busy": 0}
    chosen = Monitor(True, [monitor.Accelerator("NPU")])._of_devices()
    assert list(map(type, chosen)) == [monitor.SysfsNPU] and not list(
        Monitor(True, [])._of_devices()
    )


def test_apple_silicons_clock_is_not_a_reading(monkeypatch):
    def broken():
        raise SystemError

    for answer in (broken, lambda: SimpleNamespace(current=4, min=1)):
        monkeypatch.setattr(monitor.psutil, "cpu_freq", answer)
        assert "cpu_mhz" not in monitor.clock_and_temperature()
