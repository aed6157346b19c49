"""Data sets as people save them. The model is perfect, so the right score is 1, or a message."""

import json
import shutil

import cv2
import numpy as np
import pytest

import perfkit as pk
from perfkit.experiments.evaluate.accuracy import accuracy
from perfkit.experiments.evaluate.formats import read_dataset
from tests import makers
from tests.tasks.test_detection import CELLS, exported, rows

BOX = [32, 16, 32, 32]  # Of `makers.square`, as COCO writes it.
LINE = "0 0.375 0.333333 0.25 0.333333"
RED, GREEN, BLUE = (0, 0, 255), (0, 255, 0), (255, 0, 0)


def put(root, files):
    """Write text, pictures and JSON below a folder."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            content = np.full((8, 8, 3), content, np.uint8)
        if isinstance(content, np.ndarray):
            path.write_bytes(cv2.imencode(".png", content)[1])
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def coco(*boxes, images=((1, "a.png"),), names=("square",)):
    return {
        "images": [{"id": i, "file_name": name, "width": 128, "height": 96} for i, name in images],
        "categories": [{"id": i, "name": name} for i, name in enumerate(names, 1)],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": BOX, **box} for box in boxes],
    }


def voc(*objects, file="a.png"):
    corners = "<xmin>32</xmin><ymin>16</ymin><xmax>64.0</xmax><ymax>48</ymax>"
    boxes = "".join(objects or [f"<object><name>square</name><bndbox>{corners}</bndbox></object>"])
    return f"<annotation><filename>{file}</filename><size></size>{boxes}</annotation>"


def score(path, model=None, **settings):
    """As `evaluate`, without timing the model afterwards."""
    model = model or pk.load_model(makers.spotter(128), labels=["", "square"])
    config = pk.Config(precision="f32", cache=False, **settings)
    return accuracy(model, config, read_dataset(path, model.task))


A, ELSEWHERE = makers.square(), makers.square((80, 60, 120, 90))
YAML = "val: images/val\nnames: [square]"
YOLO = {"data.yaml": YAML, "images/val/a.png": A, "labels/val/a.txt": LINE}
SECOND = {"images/val/b.png": A}
TWO = ((1, "a.png"), (2, "b.png"))
HARD = "<object><name>square</name><difficult>1</difficult><bndbox><xmin>1</xmin><ymin>60</ymin>"
HARD += "<xmax>9</xmax><ymax>70</ymax></bndbox></object></annotation>"
# The files, the number of images that are left out, and what a note must say.
PERFECT = {
    "a repeated row": (YOLO | {"labels/val/a.txt": f"{LINE}\n{LINE}"}, 0, "repeat another"),
    "a score and a track": (YOLO | {"labels/val/a.txt": f"{LINE} 0.9 1"}, 0, ""),
    "keypoints": (YOLO | {"labels/val/a.txt": f"{LINE} 0.1 0.1 2 0.9 0.9 2"}, 0, ""),
    "a bad line": (YOLO | SECOND | {"labels/val/b.txt": "7 .5 .5 .1 .1"}, 1, "b.png (line 1)"),
    "NaN in YOLO": (YOLO | SECOND | {"labels/val/b.txt": "0 nan .5 .1 .1"}, 1, "b.png"),
    "labels with no image": (YOLO | {"labels/val/z.txt": LINE}, 0, "z.txt"),
    "other suffixes": (
        {"data.yaml": YAML, "images/val/a.jfif": A, "labels/val/a.TXT": LINE},
        0,
        "",
    ),
    "an absent image": (
        YOLO | {"data.yaml": "val: v.txt\nnames: [square]", "v.txt": "./images/val/a.png\nno.png"},
        *(1, "no.png"),
    ),
    "CVAT's subsets": (
        YOLO | {"data.yaml": "Train: nowhere\nValidation: images/val\nnames: [square]"},
        *(0, ""),
    ),
    "a val that is not there": (
        {
            "data.yaml": "val: ../valid/images\nnames: [square]",
            "images/a.png": A,
            "labels/a.txt": LINE,
        },
        *(0, "which is not there"),
    ),
    "Label Studio's YOLO": (
        {"classes.txt": "square", "images/a.png": A, "labels/a.txt": LINE},
        0,
        "",
    ),
    "CVAT's Darknet": (
        {"obj.names": "square", "obj_valid_data/a.png": A, "obj_valid_data/a.txt": LINE}
        | {"obj_train_data/a.png": ELSEWHERE, "obj_train_data/a.txt": LINE},
        *(0, ""),
    ),
    "train has the same names, and more of them": (
        {"annotations/instances_val2017.json": coco({}, images=TWO), "val/a.png": A}
        | {
            "annotations/instances_train2017.json": coco(),
            "train/a.png": ELSEWHERE,
            "train/b.png": A,
        },
        *(1, "b.png"),
    ),
    "two sets of one split": (
        {"annotations/instances_val2.json": coco({}), "val1/a.png": ELSEWHERE, "val2/a.png": A},
        *(0, ""),
    ),
    "a key that only begins as val does": (YOLO | {"data.yaml": f"val_ratio: 0.2\n{YAML}"}, 0, ""),
    "a folder that only begins as train does": (
        {"train_station/a.xml": voc(), "train_station/a.png": A},
        *(0, ""),
    ),
    "VOC whose images alone are split": (
        {"annotations/a.xml": voc(), "images/val/a.png": A}
        | {"annotations/b.xml": voc(), "images/train/b.png": ELSEWHERE},
        *(0, ""),
    ),
    "only train has the images": (
        {"annotations/val.json": coco({}), "train/a.png": A},
        *(0, "found only in"),
    ),
    "Roboflow's COCO": (
        {"valid/_annotations.coco.json": coco({}), "valid/a.png": A}
        | {"test/_annotations.coco.json": coco({}), "test/a.png": ELSEWHERE},
        *(0, ""),
    ),
    "Label Studio's COCO": (
        {"result.json": coco({}, images=[(1, "/data/upload/1/a.png")]), "images/a.png": A},
        *(0, ""),
    ),
    "COCO from 0 to 1": (
        {"a.json": coco({"bbox": [1 / 4, 1 / 6, 1 / 4, 1 / 3]}), "a.png": A},
        *(0, "from 0 to 1"),
    ),
    "images that were resized after labelling": (
        {"a.json": coco({}), "a.png": cv2.resize(A, None, fx=2, fy=2)},
        *(0, "scaled to fit"),
    ),
    "a size that was left as it was before a resize": (
        {"a.xml": voc().replace("<size>", "<size><width>48</width><height>36</height>")}
        | {"a.png": A},
        *(0, "the images' own pixels"),
    ),
    "a rotation": (
        {"a.json": coco({"bbox": [16, 24, 64, 16], "attributes": {"rotation": 90}})}
        | {"a.png": makers.square((40, 0, 56, 64))},
        *(0, "Rotated"),
    ),
    "NaN in COCO": (
        {"a.json": coco({}, {"image_id": 2, "bbox": [np.nan] * 4}, images=TWO)}
        | {"a.png": A, "b.png": A},
        *(1, "not four numbers"),
    ),
    "a repeated id": (
        {"a.json": coco({}, images=[*TWO, (2, "c.png"), (1, "a.png")]), "a.png": A}
        | {"b.png": A, "c.png": A},
        *(2, "an id that another has"),
    ),
    "Roboflow's VOC": (
        {"valid/a.xml": voc(file="old.jpg"), "valid/a.png": A}
        | {"train/a.xml": voc(), "train/a.png": ELSEWHERE},
        *(0, ""),
    ),
    "VOC's own layout": (
        {"Annotations/a.xml": voc().replace("</annotation>", HARD), "JPEGImages/a.png": A}
        | {"Annotations/b.xml": voc(), "JPEGImages/b.png": ELSEWHERE}
        | {"SegmentationClass/a.png": ELSEWHERE}
        | {"ImageSets/Main/val.txt": "a\n", "ImageSets/Main/train.txt": "b\n"},
        *(0, "difficult"),
    ),
    "damaged VOC": ({"a.xml": voc(), "a.png": A, "b.xml": voc()[:-9], "b.png": A}, 1, "b.xml"),
}


@pytest.mark.parametrize(("files", "left_out", "note"), PERFECT.values(), ids=PERFECT)
def test_boxes_as_people_save_them(files, left_out, note, tmp_path):
    result = score(put(tmp_path / "set", files))
    assert (result.map50, result.images, result.left_out) == (pytest.approx(1), 1, left_out)
    assert result.map > 0.85 and note in " ".join(result.notes)
    assert note or len(result.notes) == 1  # The method.


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.json": coco({"iscrowd": 1}), "a.png": A}, "is a crowd"),
        (YOLO | {"labels/val/a.txt": "0 32 16 32 32"}, r"from 0 to 1: a.png \(line 1\)"),
        (YOLO | {"data.yaml": "val: images/gone\nnames: [square]"}, "images/gone, which is not in"),
        ({"train/a.png": A, "test/a.png": A}, "no folder of images for each class"),
    ],
)
def test_what_cannot_be_scored_names_its_cause(files, cause, tmp_path):
    with pytest.raises(pk.PerfkitError, match=cause):
        score(put(tmp_path / "set", files))


def test_without_names_yolos_ids_and_an_only_class_are_matched_with_a_warning(tmp_path):
    bare = put(tmp_path / "yolo", {"images/a.png": A, "labels/a.txt": f"1{LINE[1:]}"})
    graph = exported({"out": rows(CELLS, [24, 24, 16, 16, 0.9]).transpose(0, 2, 1)}, task="detect")
    one = put(tmp_path / "voc", {"a.png": A, "a.xml": voc()})
    for result in (score(bare), score(one, pk.load_model(graph))):
        assert result.map50 == pytest.approx(1) and "which is a guess" in " ".join(result.notes)


def test_a_zero_is_never_bare(tmp_path):
    result = score(put(tmp_path / "set", YOLO | {"images/val/a.png": ELSEWHERE}))
    assert result.map == 0 and "next to nothing right" in " ".join(result.notes)


def colours(**settings):
    """A classifier whose classes are blue, green and red."""
    return pk.load_model(makers.channel_means(), color="bgr", mean=0, scale=255, **settings)


@pytest.mark.parametrize(
    ("files", "labels", "matched"),
    [
        ({"1/a.png": BLUE, "2/a.png": GREEN, "3/a.png": RED}, None, "by the order"),
        ({"0/a.png": BLUE, "2/a.png": RED}, None, "for the model's ids"),
        (
            {
                "train/b/a.png": BLUE,
                "train/g/a.png": GREEN,
                "val/g/a.png": GREEN,
                "val/r/a.png": RED,
            },
            None,
            "b, g, r",
        ),
        (
            {"x/training_set/red/a.png": BLUE, "x/test_set/test_set/red/a.png": RED},
            ["", "", "red"],
            "by name",
        ),
        ({"boat/a.png": BLUE, "train/a.png": RED}, ["boat", "", "train"], "by name"),
        ({"boat/a.png": BLUE, "train/x/a.png": RED}, ["boat", "", "train"], "by name"),
        ({"test_a1/a.png": BLUE, "test_tube/a.png": RED}, ["test_a1", "", "test_tube"], "by name"),
        ({"b/a.png": BLUE, "b/a.xml": voc(), "r/a.png": RED}, ["b", "", "r"], "by name"),
        ({"buses/a.png": BLUE, "puppies/a.png": RED}, ["bus", "", "puppy"], "buses as bus"),
        ({"horse/a.png": BLUE, "glass/a.png": RED}, ["horses", "", "glasses"], "as horses"),
        ({"cats/a.png": BLUE, "foxes/a.png": RED}, ["Cat", "", "Fox"], "cats as Cat"),
        ({"t-shirt/a.png": BLUE, "tshirt/a.png": RED}, ["t-shirt", "", "tshirt"], "by name"),
    ],
)
def test_class_folders_as_people_save_them(files, labels, matched, tmp_path):
    result = score(put(tmp_path / "set", files), colours(labels=labels))
    assert result.top1 == 1 and matched in result.matched and not result.unmatched


def test_classes_in_another_order_are_found_out(tmp_path):
    data = put(tmp_path / "set", {"0/a.png": BLUE, "90/a.png": GREEN, "180/a.png": RED})
    assert "mostly answers" in " ".join(score(data, colours()).notes)
    assert score(data, colours(labels=["0", "90", "180"])).top1 == 1
    shutil.rmtree(data / "0")
    with pytest.raises(pk.PerfkitError, match="--labels"):  # Two names for three classes.
        score(data, colours())


def test_labels_check_a_guessed_scaling_and_the_result_shows_what_it_rests_on(tmp_path):
    data = put(tmp_path / "set", {"blue/a.png": BLUE, "red/a.png": RED, "red/b.png": "damaged"})
    with pytest.warns(pk.PerfkitWarning, match="probably wrong.*--color bgr .* gives 1.000"):
        result = pk.evaluate(makers.channel_means(), data, labels=["blue", "green", "red"])
    shown = "".join(repr(result).split())
    assert "/set;1leftout" in shown and "byname" in shown and "color,mean,scale" in shown
    assert {"folder", "left_out", "matched", "guessed"} <= result.summary().keys()


BLANK = np.zeros((64, 64, 3), np.uint8)


def test_a_boxs_second_class_counts_as_in_ultralytics_val(tmp_path):
    table = rows(CELLS, [32, 32, 32, 32, 0.9, 0.6]).transpose(0, 2, 1)
    model = pk.load_model(exported({"out": table}, task="detect"), labels=["other", "square"])
    data = put(tmp_path, YOLO | {"images/val/a.png": BLANK, "labels/val/a.txt": "0 .5 .5 .5 .5"})
    assert score(data, model).map == pytest.approx(1)
    assert model(BLANK).labels == ("other",)


def test_every_object_of_a_dense_image_counts(tmp_path):
    cells = [(x, y) for x in range(0, 64, 4) for y in range(0, 64, 4)]
    table = rows(300, *([x, y, x + 4, y + 4, 0.9, 0] for x, y in cells))
    model = pk.load_model(exported({"out": table}, task="detect"), labels=["square"])
    lines = "\n".join(f"0 {(x + 2) / 64} {(y + 2) / 64} .0625 .0625" for x, y in cells)
    result = score(
        put(tmp_path, YOLO | {"images/val/a.png": BLANK, "labels/val/a.txt": lines}), model
    )
    assert result.map == pytest.approx(1) and "over 100 objects" in " ".join(result.notes)


def test_an_export_with_nms_inside_says_that_it_cuts_scores(tmp_path):
    graph = exported({"out": rows(300, [8, 8, 40, 40, 0.9, 0])}, task="detect", args="{nms: True}")
    result = score(put(tmp_path, YOLO), pk.load_model(graph, labels=["square"]))
    assert "drops boxes that score under 0.25" in " ".join(result.notes)


def test_classes_and_region_are_obeyed(tmp_path):
    document = coco({}, {"category_id": 2, "bbox": [80, 60, 40, 30]}, names=("square", "dog"))
    data = put(tmp_path / "set", {"a.json": document, "a.png": A})
    model = pk.load_model(makers.spotter(128), labels=["dog", "square"])
    assert pk.evaluate(model, data).map50 == pytest.approx(0.5)
    for settings in ({"classes": "square"}, {"classes": [1]}, {"region": (16, 0, 78, 58)}):
        result = score(data, model, **settings)
        assert result.map50 == pytest.approx(1) and list(result.classes) == ["square"]


def test_models_are_ranked_over_the_classes_that_they_share(tmp_path):
    document = coco({}, {"category_id": 2, "bbox": [80, 60, 40, 30]}, names=("square", "dog"))
    data = put(tmp_path / "set", {"a.json": document, "a.png": A})
    models = [pk.load_model(makers.spotter(), labels=[n, "square"]) for n in ("dog", "cat")]
    runs = pk.sweep(models, data=data, seconds=0.1, rounds=1)
    assert runs[0].quality == runs[1].quality and "that every model has" in " ".join(runs[0].notes)
    apart = pk.Runs(pk.evaluate(model, data).run for model in models)
    assert apart.best_tradeoffs == [True, True]
    assert "cannot be compared" in pk.compare(*apart).results
