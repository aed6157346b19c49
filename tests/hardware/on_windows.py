"""What Windows does differently. CI names this file under Wine; a plain run does not collect it."""

import json
import os
import sys

import pytest

import perfkit as pk
from perfkit import artifacts
from tests import makers

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


def test_a_sweep_prints_on_a_console_without_the_signs(spotter):
    words = ["--hint", "latency", "--hint", "throughput", "--seconds", 0.1, "--rounds", 1]
    done = makers.cli("sweep", spotter, *words, env=os.environ | {"PYTHONIOENCODING": "cp866"})
    assert done.returncode == 0 and "throughput" in done.stdout and "?" not in done.stdout


def test_a_video_is_written_beside_one_that_a_player_holds(spotter, clip, tmp_path):
    out, lines = tmp_path / "é 出.mp4", tmp_path / "d.jsonl"
    pk.run_video(clip, spotter, out=out, detections=lines)
    assert len(makers.read_video(out)[0]) == 20
    assert all(json.loads(line)["boxes"] for line in lines.read_text().splitlines())
    with out.open("rb"), pytest.warns(pk.PerfkitWarning, match="cannot be replaced"):
        run = pk.run_video(clip, spotter, out=out, overwrite=True)
    assert len(makers.read_video(run.sources[0].video)[0]) == 20


def test_the_cache_is_hit_and_its_read_only_blobs_can_be_removed(spotter, tmp_path):
    runs = [pk.benchmark(spotter, cache=tmp_path / "c", max_frames=2) for _ in range(2)]
    assert [run.from_cache for run in runs] == [False, True]
    artifacts.remove(tmp_path / "c")
    assert not (tmp_path / "c").exists()
