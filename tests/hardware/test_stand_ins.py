"""The hardware checks on two software GPUs, and a part of the suite under Wine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets up Linux's stand-ins")


def run(*command, **env):
    env = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")} | env
    done = subprocess.run(list(map(str, command)), cwd=ROOT, env=env, capture_output=True)
    said = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, said[-6000:]
    return done.stdout.decode(errors="replace")


@pytest.fixture
def with_gpus(need):
    need(Path("/usr/include/CL/cl_layer.h").exists(), "Debian's ocl-icd-opencl-dev")
    return ROOT / "scripts/with-gpus"


@pytest.mark.timeout(600)
def test_two_software_gpus_pass_the_hardware_checks(with_gpus, tmp_path):
    words = ["-q", "tests/hardware/test_accelerators.py", f"--basetemp={tmp_path / 'inner'}"]
    said = run(with_gpus, sys.executable, "-m", "pytest", *words)
    assert "9 passed" in said and "skipped" not in said


def test_another_vendors_gpu_is_listed_as_unsupported_and_not_chosen(with_gpus, spotter):
    def perfkit(*words):
        command = (with_gpus, sys.executable, "-m", "perfkit", *words, "--json")
        return json.loads(run(*command, SOFTWARE_GPU_VENDOR="10de", SOFTWARE_GPUS="1"))

    gpu = perfkit("devices")["devices"][1]
    assert "unsupported" in gpu["kind"] and "CUDA" in gpu["unsupported"]
    chosen = perfkit("bench", spotter, "--max-frames", 2)
    assert chosen["execution_devices"] == ["CPU"] and not chosen["fell_back"]


@pytest.mark.timeout(600)
def test_the_worker_video_and_the_cache_work_under_wine(need):
    need(shutil.which("wine") and shutil.which("micromamba"), "wine, wine64 and micromamba")
    words = ["-q", "-p", "no:cacheprovider", "tests/test_worker.py", "tests/hardware/on_windows.py"]
    assert "passed" in run(ROOT / "scripts/winpython", "-m", "pytest", *words)
