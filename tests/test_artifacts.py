"""What perfkit keeps outside the store's own folders is trimmed as the store is."""

import os
import time

import pytest

from perfkit import artifacts
from perfkit.cluster.file_transfer import FileBundle


def environment(number, _):
    def make(folder):
        (folder / "module.py").write_bytes(bytes(1000))
        if os.name != "nt":  # The interpreter that it was built from may be gone.
            (folder / "python").symlink_to(folder / "gone")

    return artifacts.environment(number, make)


def received(number, tmp_path):
    (sent := tmp_path / "model.onnx").write_bytes(bytes([number]) * 1000)
    bundle = FileBundle.of([sent])
    if not bundle.is_here():
        bundle.receive("delivery", 0, sent.read_bytes())
        bundle.accept("delivery")
    return bundle.paths()[0].parent


def age(folder, hours):
    then = time.time() - 3600 * hours
    for path in folder.rglob("*"):
        os.utime(path, (then, then), follow_symlinks=not path.is_symlink())


@pytest.mark.parametrize("use", [environment, received])
def test_the_least_recently_used_goes_once_there_is_no_room(use, tmp_path, monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_BYTES", 2900)
    first, second, third = (use(number, tmp_path) for number in (0, 1, 2))
    assert first.exists() and second.exists()  # Too many, but they may still be in use.
    for folder, hours in ((first, 4), (second, 3), (third, 2)):
        age(folder, hours)
    assert use(0, tmp_path) == first
    fourth = use(3, tmp_path)
    assert [each.exists() for each in (first, second, third, fourth)] == [True, False, False, True]
