"""What a chapter's first cell checks, and the clip and the names that it hands out."""

from pathlib import Path

import cv2
import pytest

import perfkit as pk
from perfkit.errors import ModelError
from perfkit.tasks import registry
from tests import makers

DARK = makers.square((0, 0, 0, 0))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_unmet_need_is_one_line(spotter, clip, tmp_path):
    (tmp_path / "images").mkdir()
    cv2.imwrite("images/a.png", makers.square())
    empty = makers.write_video(tmp_path / "empty.mp4", [DARK] * 20)
    classifier = pk.load_model(makers.convolving())
    cases = {
        "a video file, and images is a folder of images": (spotter, "images", "video file"),
        "a video file, and cam is an address": (spotter, "rtsp://cam", "video file"),
        "something is found, and spotter finds nothing in 20 frames": (spotter, empty, "objects"),
        "a detector, and the task of .* is classification": (classifier, clip, "detector"),
        "ONNX format, and spotter is a .xml file": (spotter, clip, "onnx"),
    }
    for message, (model, video, need) in cases.items():
        my = pk.choose(model, video, needs=need)
        with pytest.raises(pk.PerfkitError, match=f"^This chapter needs .*{message}") as caught:
            my.model, my.video  # noqa: B018
        assert len("".join(caught.value._render_traceback_()).splitlines()) == 1
    my = pk.choose(spotter, clip, needs=["detector", "objects", "video file", "float"])
    assert (my.model, my.video) == (str(spotter), str(clip))
    with pytest.raises(pk.PerfkitError, match="needs has 'luck'"):
        pk.choose(spotter, needs="luck")


def test_a_clip_and_a_preview_start_where_something_is_found(spotter, tmp_path):
    late = makers.write_video(tmp_path / "late.mp4", [DARK] * 40 + makers.moving(20), rate=5)
    my = pk.choose(spotter, late, seconds=0.6)
    results = list(pk.stream(my.clip, spotter))
    assert [len(result.value) for result in results] == [1] * 15
    assert results[5].time == pytest.approx(1)

    shown = pk.preview(pk.run_video(late, spotter, out="boxes.mp4"))
    assert repr(shown) == "A 4 s preview of boxes.mp4, from 8 s on: spotter on late.mp4"
    Path("shown.mp4").write_bytes(shown.video)
    assert len(list(pk.stream("shown.mp4", spotter))) == 20


def test_an_output_is_never_the_chosen_model_or_video(spotter):
    model = pk.load_model(spotter)
    for path in ("output/plain.xml", "output/app/model.xml"):
        model.save(path)
    video = makers.write_video(Path("output/boxes.mp4"), makers.moving(3))
    my = pk.choose("output/plain.xml", video.absolute())
    names = [my.output(name) for name in ("plain.xml", "plain.bin", "boxes.mp4", "app")]
    assert names == ["output/plain-2.xml", "output/plain-2.bin", "output/boxes-2.mp4", "output/app"]
    assert pk.choose("output/app/model.xml").output("app") == "output/app-2"


def test_a_task_that_only_the_readers_frames_prove_is_handed_out(spotter, clip, monkeypatch):
    settle = registry.settle

    def only_on_own_frames(*args, thorough):
        if not thorough:
            raise ModelError("The outputs match no layout.")
        return settle(*args, thorough=thorough)

    monkeypatch.setattr(registry, "settle", only_on_own_frames)
    assert pk.choose(spotter).model == str(spotter)
    assert pk.load_model(pk.choose(spotter, clip).model).fixed().require_task().name == "ssd"
