"""Label files as people really save them."""

import pytest

import perfkit as pk
from perfkit.tasks.labels import read_labels
from tests import makers

FILES = [
    ("a.csv", "id,name\n1,big dog\n0,cat\n"),
    ("a.csv", "Class Name;Index\ncat;0\nbig dog;1\n"),
    ("a.csv", "label\ncat\nbig dog\n"),
    ("a.csv", "big dog,1\ncat,0\n"),
    ("a.txt", "# My classes\n\ncat  # The small one\nbig dog\n"),
    ("a.txt", "1 big dog\n0 cat\n"),
    ("a.txt", "cat, big dog\n"),
    ("a.txt", "n01440764 cat\nn01443537 big dog\n"),
    ("a.txt", "{0: 'cat',\n 1: 'big dog'}"),
    ("a.py", "CLASSES = ('cat', 'big dog')"),
    (
        "a.pbtxt",
        "item {\n name: '/m/1'\n id: 0\n display_name: 'cat'\n}\nitem { id: 1 name: \"big dog\" }",
    ),
    ("a.json", '{"0": ["n1", "cat"], "1": ["n2", "big dog"]}'),
    ("a.json", '{"big dog": 1, "cat": 0}'),
    ("a.json", '{"categories": [{"id": 1, "name": "big dog"}, {"id": 0, "name": "cat"}]}'),
    ("a.json", '{"labels": ["cat", "big dog"], "version": 2}'),
]


@pytest.mark.parametrize(("name", "text"), FILES)
def test_every_format_gives_the_same_names(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_labels(tmp_path / name) == ("cat", "big dog")


def test_commas_within_names_are_no_table(tmp_path):
    (tmp_path / "a.txt").write_text("tench, Tinca tinca\ngoldfish, Carassius auratus\n")
    assert read_labels(tmp_path / "a.txt")[1] == "goldfish, Carassius auratus"


def test_a_count_that_does_not_fit_is_offset_or_told():
    def labels(count, given):
        return pk.load_model(makers.answering({"logits": [[0] * count]}), labels=given).task.labels

    assert labels(1001, "imagenet")[1] == "tench"
    assert labels(2, ["__background__", "a", "b"]) == labels(2, ["a b"]) == ("a", "b")
    with pytest.warns(pk.PerfkitWarning, match="91 labels for 80 classes"):
        assert labels(80, "coco-91") == ()
