"""Several sources through one compiled model."""

import itertools
import json
import time
from collections import Counter

import cv2
import numpy as np
import pytest

import perfkit as pk
from perfkit.runtimes.openvino.runtime import OpenVINO
from tests import makers


@pytest.fixture
def videos(tmp_path):
    """Each has its square at a height of its own, and the last has another size."""
    sizes = [(128, 96), (128, 96), (256, 128)]
    return [
        makers.write_video(
            tmp_path / f"in{n}.mp4", [makers.square((32, 16 * n, 64, 64), size)] * (10 + 5 * n)
        )
        for n, size in enumerate(sizes)
    ]


@pytest.mark.parametrize("batch", [1, 4])
def test_each_source_gets_its_own_results_in_order(videos, spotter, tmp_path, monkeypatch, batch):
    files = {"out": tmp_path / "a.mp4", "detections": tmp_path / "a.jsonl"}
    run = pk.run_video(videos, spotter, batch=batch, **files)
    lines = [json.loads(line) for line in files["detections"].read_text().splitlines()]
    for n, figures in enumerate(run.sources):
        own = [line for line in lines if line["source"] == n]
        assert [line["frame"] for line in own] == list(range(10 + 5 * n))
        assert {round(line["boxes"][0]["xyxy"][1] / 16) for line in own} == {n}
        pictures, _ = makers.read_video(tmp_path / f"a-{n}.mp4")
        assert (len(pictures), pictures[0].shape[1]) == (len(own), (128, 128, 256)[n])
        assert (figures.frames, figures.dropped) == (len(own), 0) and figures.age_ms.p50
    assert pk.load_run(run.save(tmp_path / "run.json")) == run
    assert pk.report(run, tmp_path / "r.html").read_text().count("<video") == 3


def test_one_model_is_compiled_for_all(videos, spotter, monkeypatch):
    calls, compile_ = [], OpenVINO.compile
    monkeypatch.setattr(OpenVINO, "compile", lambda *a: calls.append(a) or compile_(*a))
    assert Counter(r.source for r in pk.stream(videos, spotter)) == {0: 10, 1: 15, 2: 20}
    assert [call[4].hint for call in calls] == ["throughput", "latency"]  # The second checks it.


def test_failing_sources_do_not_stop_the_rest(videos, spotter, tmp_path):
    def breaks():
        yield from makers.moving(3)
        raise LookupError("the driver")

    with pytest.warns(pk.PerfkitWarning, match="other sources go on"):
        run = pk.run_video(
            [tmp_path / "no.mp4", breaks(), videos[0]], spotter, out=tmp_path / "a.mp4"
        )
    assert [source.frames for source in run.sources] == [0, 3, 10]
    assert "no.mp4" in run.sources[0].error and "LookupError: the driver" in repr(run)
    assert sorted(path.name for path in tmp_path.glob("*a-*")) == ["a-1.mp4", "a-2.mp4"]
    with pytest.raises(pk.PerfkitError, match=r"no\.mp4"):
        pk.run_video([tmp_path / "no.mp4", tmp_path / "nor.mp4"], spotter)


def test_the_preview_has_a_tile_for_each_source(videos, spotter):
    pictures = []
    pk.run_video(videos, spotter, show=True, progress=lambda update: pictures.append(update.jpeg))
    grid = cv2.imdecode(np.frombuffer(pictures[-1], np.uint8), cv2.IMREAD_GRAYSCALE)
    tiles = [tile for half in np.array_split(grid, 2) for tile in np.array_split(half, 2, axis=1)]
    assert [bool((tile > 220).mean() > 0.02) for tile in tiles] == [True, True, True, False]


def test_a_list_of_images_is_still_one_source(spotter, tmp_path):
    for name in "ab":
        cv2.imwrite(str(tmp_path / f"{name}.png"), makers.square())
    run = pk.run_video([tmp_path / "a.png", tmp_path / "b.png"], spotter)
    assert [source.frames for source in run.sources] == [2]


def test_the_command_takes_several_and_replays_them(videos, spotter, tmp_path):
    done = makers.cli("video", *videos, "--model", spotter, "--live", "--seconds", 0.5, "--json")
    figures = json.loads(done.stdout)
    assert figures["frames"] + figures["dropped"] == 15 and figures["age_ms"]["p50"] > 0
    assert [source["name"] for source in figures["sources"]] == [video.name for video in videos]


@pytest.mark.filterwarnings("ignore::perfkit.engine.errors.PerfkitWarning")
def test_an_input_that_will_not_open_is_still_not_overwritten(videos, spotter, tmp_path):
    (damaged := tmp_path / "cam-0.mp4").write_text("to be repaired")
    with pytest.raises(pk.PerfkitError, match="already an input"):
        pk.run_video([videos[0], damaged], spotter, out=tmp_path / "cam.mp4", overwrite=True)


@pytest.mark.parametrize("live", [False, True])
def test_a_stateful_model_has_one_state_for_each_source(live):
    sources = [[makers.square()] * count for count in (9, 6)]
    results = list(pk.stream(sources, makers.counter(), task=makers.Raw, live=live))
    for source in (0, 1):
        counts = [result.value[0] for result in results if result.source == source]
        assert counts == list(range(len(counts))) and counts
    with pytest.raises(pk.PerfkitError, match="keeps a state"):
        list(pk.stream(sources, makers.counter(), task=makers.Raw, batch=2))


@pytest.mark.parametrize("live", [False, True])
def test_the_trace_follows_each_frame_of_each_source(spotter, live):
    def source(pause):
        for frame in makers.moving(8):
            time.sleep(pause)
            yield frame

    run = pk.run_video([source(0.05), source(0.002)], spotter, live=live)
    frames = run.trace.to_frame().pivot(index="frame", columns="stage")
    stages = ["decode", "preprocess", "infer", "postprocess"]
    assert len(frames) == run.frames
    for earlier, later in itertools.pairwise(stages):
        assert (frames.end_s[earlier] <= frames.start_s[later]).all()
    lengths = 1e3 * (frames.end_s - frames.start_s)
    assert run.to_frame().decode_ms.tolist() == pytest.approx(lengths.decode.tolist(), abs=1e-4)
