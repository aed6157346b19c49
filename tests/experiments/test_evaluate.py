"""Accuracy, and the calls that use it."""

import contextlib
import dataclasses
import io
import json

import cv2
import numpy as np
import pytest
from pycocotools.cocoeval import COCOeval

import perfkit as pk
from perfkit.experiments.evaluate.scoring import MeanAP, _as_coco
from tests import makers

LABELS = ["other", "square"]


@pytest.fixture
def data(tmp_path):
    return makers.yolo_data(tmp_path / "data")


def test_an_image_at_a_time_gives_what_pycocotools_gives_for_all():
    random, ours, sides = np.random.default_rng(0), MeanAP(), [[], []]
    for image in range(45):
        corners = random.uniform(0, 80, (4, 2))
        truth = pk.Detections(
            np.hstack([corners, corners + 30]), np.ones(4), random.integers(0, 3, 4)
        )
        found = pk.Detections(
            truth.xyxy + random.normal(0, 3, (4, 4)), random.random(4), np.sort(truth.class_ids)
        )
        crowds = random.random(4) < 0.1
        ours.add(truth, crowds, found)
        for side, boxes in zip(
            sides, (_as_coco(truth, crowds), _as_coco(found, crowds & False)), strict=True
        ):
            side += [
                box | {"image_id": image, "id": 4 * image + box["id"]}
                for box in boxes.anns.values()
            ]
    with contextlib.redirect_stdout(io.StringIO()):
        cocos = [_as_coco(truth[:0], crowds[:0]) for _ in sides]
        for coco, side in zip(cocos, sides, strict=True):
            coco.dataset = {
                "images": [{"id": i} for i in range(45)],
                "annotations": side,
                "categories": [{"id": i} for i in range(3)],
            }
            coco.createIndex()
        whole = COCOeval(*cocos, "bbox")
        whole.evaluate(), whole.accumulate(), whole.summarize()
    scores = ours.scores()
    assert [scores.main, scores.loose] == pytest.approx(whole.stats[:2])
    assert 0 < scores.interval[0] < scores.main < scores.interval[1] < scores.main + 0.15


def test_yolo_data_as_people_save_it(data, spotter):
    clean = pk.evaluate(spotter, data, labels=LABELS)
    assert clean.map50 == 1 and clean.fps and not clean.mistakes
    data.write_text(
        "path: C:\\Users\\me\\data\nval: ../images/val\nnc: 1\nnames: ['Square']\n", "utf-16"
    )
    (data.parent / "labels/val/0.txt").write_bytes(
        b"\xef\xbb\xbf0.0 0 .166667 .25 .166667 .25 .5 0 .5\r\n\r\n"
    )
    assert pk.evaluate(spotter, data.parent, labels=LABELS).map == pytest.approx(clean.map)


def test_coco_json_says_what_it_left_out_and_shows_the_mistakes(data, spotter, tmp_path):
    images = [
        {"id": str(i), "file_name": f"D:\\old\\{i}.png", "width": 256, "height": 192}
        for i in (0, 1, 9)
    ]
    boxes = [(0, 7, [0, 32, 64, 64]), (1, 7, [150, 100, 64, 64]), (1, 3, [0, 0, 9, 9])]
    document = {
        "images": images,
        "categories": [{"id": 3, "name": "$dog$"}, {"id": 7, "name": "square"}],
        "annotations": [
            dict(zip(("image_id", "category_id", "bbox"), b, strict=True)) for b in boxes
        ],
    }
    (path := data.parent / "instances_val.json").write_text(json.dumps(document))
    with pytest.warns(pk.PerfkitWarning):
        result = pk.evaluate(spotter, path, labels=LABELS)
    assert (result.images, result.unmatched) == (2, ("$dog$",)) and "9.png" in repr(result)
    assert 0 < result.map50 < 0.6 and "over 1 of its 2 classes" in repr(result)
    assert [(each.file, each.text) for each in result.mistakes] == [
        ("1.png", "1 missed, 1 false, 0 right")
    ]
    assert "worst mistakes" in pk.report(result, tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(pk.PerfkitError, match=r"No class.*--labels"):
        pk.evaluate(spotter, path, labels=["a", "b"])


def test_class_folders_are_matched_by_name_and_not_by_order(tmp_path):
    for name, colors in {"Blue": [(255, 0, 0)], "red": [(0, 0, 255), (0, 255, 0)]}.items():
        (tmp_path / "val" / name).mkdir(parents=True)
        for index, color in enumerate(colors):
            cv2.imwrite(
                str(tmp_path / "val" / name / f"{index}.PNG"), np.full((8, 8, 3), color, np.uint8)
            )
    (tmp_path / "val/red/broken.jpg").write_text("no picture")
    model = pk.load_model(makers.channel_means(), labels=["red", "green", "blue, azure"])
    shown = makers.cli("evaluate", model.save(tmp_path / "m.xml"), tmp_path, "--json")
    result = json.loads(shown.stdout)
    assert (result["top1"], result["top5"]) == (pytest.approx(2 / 3), 1)
    assert result["classes"]["red"]["top1"] == 0.5 and "broken.jpg" in shown.stderr


def test_yolox_on_real_labels(fixtures):
    result = pk.evaluate(
        fixtures / "models/yolox_nano.onnx", fixtures / "coco-val-50", precision="f32"
    )
    assert result.map == pytest.approx(0.324, abs=0.01)


def test_sweep_and_compare_say_what_a_coarser_model_loses(data, tmp_path):
    fine, coarse = (pk.load_model(makers.spotter(side), labels=LABELS) for side in (64, 4))
    video = makers.write_video(tmp_path / "small.mp4", [makers.square((4, 4, 12, 12))] * 4)
    runs = pk.sweep([coarse, fine], inputs=video, seconds=0.1, rounds=1)
    assert [run.quality.value for run in runs] == [0, 1] and runs.best_tradeoffs[1]
    assert pk.load_run(runs.save(tmp_path / "runs.json")) == runs
    assert runs.plot().get_ylabel() == "agreement"
    result = pk.compare(fine, coarse, inputs=video, data=data, seconds=0.2)
    assert "100% of A's boxes are gone" in result.headline and "A has mAP" in result.results
    assert result.headline.startswith("B loses accuracy: mAP 0.")
    assert "not compared" in repr(pk.compare(runs[0], runs[1]))


def test_tune_gates_on_accuracy_and_takes_frames_without_boxes(data, spotter, tmp_path):
    options = {"labels": LABELS, "precision": "f32", "batch": 2, "budget": 0.2, "progress": False}
    tuned = pk.tune(spotter, data=data, max_drop=0.02, **options)
    assert tuned.agreement.measure == "mAP" and "could fall 0.02" in " ".join(tuned.notes)
    video = makers.write_video(
        tmp_path / "v.mp4", [makers.square((0, 0, 0, 0)), makers.square()] * 8
    )
    assert pk.tune(spotter, video, **options).agreement.measure == "matched boxes"


def test_a_shared_page_does_not_name_the_owner_of_the_data(data, spotter):
    result = pk.evaluate(spotter, data, labels=LABELS)
    text = repr(dataclasses.replace(result, folder="/home/alice/pets/val"))
    assert "pets/val" in text and "alice" not in text
