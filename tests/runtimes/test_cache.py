import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import pytest

import perfkit as pk
from perfkit.bench.opening import open_session
from perfkit.runtimes import cache
from tests import makers


@pytest.fixture
def path(tmp_path):
    ov.save_model(makers.channel_means(gain=2), tmp_path / "m.xml")
    return tmp_path / "m.xml"


def infer(model, **settings):
    """The model's output for an input of ones, and whether it came from the cache."""
    config = pk.Config(device="CPU", **settings)
    with open_session(pk.load_model(model), config, False, float).session as session:
        session.fill(0, [np.ones(1)])
        session.infer()
        return session.outputs(0)[0][0, 0], session.obtained().from_cache


def test_hits_follow_content_and_settings_not_names(path, tmp_path):
    assert [infer(path), infer(path)] == [(2, False), (2, True)]
    for suffix in (".xml", ".bin"):
        shutil.copy(path.with_suffix(suffix), tmp_path / f"copy{suffix}")
    assert infer(tmp_path / "copy.xml") == (2, True)
    assert infer(path, hint="throughput") == infer(path, cache=False) == (2, False)


def test_weights_replaced_under_the_same_name_are_not_served_stale(path, tmp_path):
    model = pk.load_model(path)
    assert infer(model) == (2, False)
    ov.save_model(makers.channel_means(gain=3), tmp_path / "new.xml")
    shutil.copy(tmp_path / "new.bin", path.with_suffix(".bin"))
    assert infer(model) == (3, False)


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"x" * 9])
def test_a_damaged_entry_is_rebuilt(path, home, damage):
    infer(path)
    (blob,) = home.glob("compiled/*/*.blob")
    blob.chmod(0o644)
    blob.write_bytes(damage(blob.read_bytes()))
    assert [infer(path), infer(path)] == [(2, False), (2, True)]


def test_an_unusable_or_full_cache_is_done_without(path, monkeypatch):
    with pytest.warns(pk.PerfkitWarning, match="without the cache"):
        assert infer(path, cache=path / "under-a-file") == (2, False)
    full = shutil.disk_usage(path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.warns(pk.PerfkitWarning, match="nearly full"):
        assert infer(path) == (2, False)


def test_two_processes_at_once_compile_once(path):
    words = ("bench", path, "--device", "CPU", "--max-frames", 2, "--json")
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda _: json.loads(makers.cli(*words).stdout), range(2))
    assert sorted(answer["from_cache"] for answer in answers) == [False, True]


def test_old_entries_make_room_and_other_files_stay(path, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1)
    for hint in ("latency", "throughput"):
        infer(path, hint=hint, cache=tmp_path)
    assert len(list(tmp_path.glob("*/*.blob"))) == 1
    assert infer(path, hint="throughput", cache=tmp_path) == (2, True)
