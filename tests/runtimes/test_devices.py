import json
import os
import sys
from importlib import metadata
from pathlib import Path

import pytest

import perfkit as pk
from perfkit.models.ir import core
from perfkit.runtimes.openvino import devices, shares
from tests.makers import cli

MESA = Path("/etc/OpenCL/vendors/rusticl.icd")


def test_every_property_is_listed_even_if_it_cannot_be_read():
    found = pk.devices()
    cpu = found["cpu"]
    listed = set(core().get_property("CPU", "SUPPORTED_PROPERTIES")) - {"SUPPORTED_PROPERTIES"}
    assert set(cpu.properties) == listed
    assert "own input" in cpu._repr_html_() and cpu.full_name in repr(found)
    assert json.loads(json.dumps(found.summary()))["devices"][0]["runtime"] == "openvino"


@pytest.mark.parametrize(
    ("asked", "device", "dropped"),
    [
        ("GPU", "GPU.0", ()),
        ("AUTO:GPU.1,GPU.0", "AUTO:GPU.1,GPU.0", ()),
        ("MULTI:GPU.2,CPU(2)", "MULTI:CPU(2)", ("GPU.2",)),
        ("AUTO:-CPU", "AUTO:GPU.1,GPU.0", ()),
        ("BATCH:GPU(16)", "BATCH:GPU.0(16)", ()),
    ],
)
def test_device_strings_with_two_gpus(asked, device, dropped):
    target = devices.resolve(asked, ["CPU", "GPU.0", "GPU.1"])
    assert (target.device, target.dropped) == (device, dropped)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("GPU.1", "devices are CPU, GPU. GPUs are numbered from 0"),
        ("CUDA:0", "does not run on CUDA"),
        ("AUTO:GPU.1,GPU.2", "no GPU.1 or GPU.2"),
        ("GPU,CPU", "AUTO:GPU,CPU"),
        ("MULTI", "MULTI:GPU,CPU"),
    ],
)
def test_absent_and_malformed_devices(asked, message):
    with pytest.raises(pk.PerfkitError, match=message):
        devices.resolve(asked, ["CPU", "GPU"])


def test_absent_devices_are_dropped_from_a_list_with_a_warning(spotter):
    with pytest.warns(pk.PerfkitWarning, match=r"no GPU\.7"):
        run = pk.benchmark(spotter, device="auto:gpu.7,cpu", max_frames=2)
    assert run.execution_devices == ("CPU",) and run.obtained.fell_back


DRIVER, NODE = "etc/OpenCL/vendors/intel.icd", "dev/dri/renderD128"


@pytest.mark.parametrize(
    ("system", "files", "causes"),
    [
        ({"os_name": "darwin"}, {}, ["unsupported-platform"]),
        ({"os_name": "win32", "machine": "AMD64"}, {}, ["windows-driver"]),
        ({"release": "5.15-microsoft-WSL2"}, {DRIVER: ""}, ["wsl-no-dxg"]),
        ({"release": "5.15-microsoft-WSL2"}, {"dev/dxg": ""}, ["no-driver"]),
        ({}, {DRIVER: ""}, ["no-device-node"]),
        ({}, {NODE: ""}, ["no-driver"]),
        ({}, {NODE: "", DRIVER: ""}, ["driver-found-nothing"]),
        ({}, {NODE: "locked", DRIVER: ""}, ["no-permission"]),
        (
            {},
            {"sys/bus/pci/devices/1/class": "0x030000", "sys/bus/pci/devices/1/vendor": "0x10de"},
            ["other-maker"],
        ),
    ],
)
def test_each_reason_for_a_missing_gpu_is_told_apart(tmp_path, monkeypatch, system, files, causes):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    # Root may open anything, so permissions cannot be had for real.
    monkeypatch.setattr(devices.os, "access", lambda path, _: path.read_text() != "locked")
    linux = {"os_name": "linux", "machine": "x86_64", "release": "6.8", "environ": {}}
    found = devices.explain("GPU", "", devices.System(root=tmp_path, **linux | system))
    assert [reason.cause for reason in found] == causes


survives_mesa = pytest.mark.skipif(
    tuple(map(int, metadata.version("openvino").split(".")[:2])) < (2026, 5),
    reason="this OpenVINO itself crashes when it compiles for Mesa's OpenCL",
)


@pytest.mark.skipif(sys.platform != "linux", reason="sets up Linux's OpenCL")
class TestTheRealGpuPlugin:
    @pytest.fixture(autouse=True)
    def only_mesa(self, need, tmp_path, monkeypatch):
        need(MESA.exists(), "Debian's mesa-opencl-icd and ocl-icd-libopencl1")
        (tmp_path / "vendors").mkdir()
        (tmp_path / "vendors" / MESA.name).write_text(MESA.read_text())
        monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "vendors"))

    @pytest.fixture
    def listed(self, monkeypatch):
        monkeypatch.setenv("RUSTICL_ENABLE", "llvmpipe")
        monkeypatch.setenv("RUSTICL_DEVICE_TYPE", "gpu")

    def causes(self, **env):
        found = json.loads(cli("devices", "--json", env=os.environ | env).stdout)
        assert not any(device["name"].startswith("GPU") for device in found["devices"])
        return [reason["cause"] for reason in found["missing"] if reason["device"] == "GPU"]

    def test_without_a_loader(self, tmp_path):
        (tmp_path / "libOpenCL.so.1").touch()  # Found first, and cannot be loaded.
        assert self.causes(LD_LIBRARY_PATH=str(tmp_path))[0] == "no-opencl-loader"

    def test_with_a_loader_and_no_driver(self, spotter):
        causes = self.causes()
        assert "no-driver" in causes and "no-opencl-loader" not in causes
        refused = cli("bench", spotter, "--device", "gpu")
        assert refused.returncode == 2 and "intel-opencl-icd" in refused.stderr

    def test_a_listed_gpu_shows_all_its_properties(self, listed):
        gpu = json.loads(cli("devices", "--json").stdout)["devices"][1]
        assert (gpu["name"], gpu["kind"]) == ("GPU", "integrated GPU, unsupported")
        assert len(gpu["properties"]) > 40
        assert gpu["properties"]["CACHE_ENCRYPTION_CALLBACKS"].startswith("not readable")
        assert "GPU alone means GPU.0" in " ".join(cli("devices", "--all").stdout.split())

    @pytest.mark.parametrize(
        ("words", "said"),
        [
            (["--device", "AUTO:GPU,CPU"], "AUTO fell back to CPU"),
            (["--device", "MULTI:GPU,CPU"], "MULTI fell back to CPU"),
        ],
    )
    @survives_mesa
    def test_a_gpu_that_cannot_compile_is_not_passed_over_in_silence(
        self, listed, spotter, words, said
    ):
        result = cli("bench", spotter, "--max-frames", 2, "--json", *words)
        run = json.loads(result.stdout)
        assert run["execution_devices"] == ["CPU"] and run["fell_back"]
        assert said in result.stderr and said in run["notes"][-1]

    @survives_mesa
    def test_asking_for_that_gpu_is_an_error(self, listed, spotter):
        result = cli("bench", spotter, "--device", "GPU.0")
        assert result.returncode == 2 and "GPU could not compile spotter" in result.stderr


def test_a_compile_that_fails_on_the_cpu_advises_f32_unless_that_was_asked(spotter, monkeypatch):
    def refuse(*_):
        raise RuntimeError("No suitable implementations")

    monkeypatch.setattr(shares, "compile_model", refuse)
    for precision, advice in ((None, "Try precision f32"), ("f32", "Try the default settings")):
        with pytest.raises(pk.PerfkitError, match=advice):
            pk.benchmark(spotter, device="CPU", precision=precision, cache=False)
