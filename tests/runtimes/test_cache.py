import json
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import pytest

import perfkit as pk
from perfkit import artifacts
from perfkit.bench.compiled import open_session
from perfkit.widgets.actions import entry
from perfkit.widgets.controls import Uploads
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
    monkeypatch.setattr(artifacts, "MAX_BYTES", 1)
    for hint in ("latency", "throughput"):
        infer(path, hint=hint, cache=tmp_path)
    assert len(list(tmp_path.glob("*/*.blob"))) == 1
    assert infer(path, hint="throughput", cache=tmp_path) == (2, True)


@pytest.fixture
def bad_blobs(monkeypatch):
    """OpenVINO hands back another network whenever it loads from its cache."""
    real, loads = ov.Core.compile_model, []

    def compile_model(core, graph, device, settings):
        compiled = real(core, graph, device, settings)
        if "CACHE_DIR" in settings and compiled.get_property("LOADED_FROM_CACHE"):
            loads.append(device)
            return real(core, makers.channel_means(gain=2.01), device)
        return compiled

    monkeypatch.setattr(ov.Core, "compile_model", compile_model)
    return loads


def test_an_entry_with_other_outputs_is_never_served_and_is_checked_once(path, home, bad_blobs):
    for _ in range(3):
        with pytest.warns(pk.PerfkitWarning, match="gives other outputs"):
            assert infer(path) == (2, False)
    assert len(bad_blobs) == 1 and not list(home.glob("compiled/*/*.blob"))


def test_an_entry_that_was_never_checked_is_checked_before_it_is_served(path, bad_blobs):
    config = pk.Config(device="CPU")
    session = open_session(pk.load_model(path), config, False, float).session
    with pytest.raises(KeyboardInterrupt), session:
        raise KeyboardInterrupt
    assert not bad_blobs
    with pytest.warns(pk.PerfkitWarning, match="gives other outputs"):
        assert infer(path) == (2, False)


def test_inputs_that_cannot_show_a_difference_prove_nothing():
    constant = makers.answering({"scores": [[1, 2]]})
    *_, run = (pk.benchmark(constant, device="CPU", max_frames=1) for _ in range(3))
    assert not run.from_cache and "same outputs for every input" in run.obtained.cache_miss


def test_emitted_code_uses_only_a_cache_that_passed(path, request):
    def code(**settings):
        model, inputs = pk.load_model(path), np.ones((1, 3, 32, 32), np.float32)
        run = pk.benchmark(model, device="CPU", max_frames=1, inputs=inputs, **settings)
        return entry(model, run, None).code

    assert "['CACHE_DIR']" in code()
    request.getfixturevalue("bad_blobs")
    with pytest.warns(pk.PerfkitWarning, match="gives other outputs"):
        assert "['CACHE_DIR']" not in code(hint="throughput")


def test_an_int8_detector_finds_the_same_people_on_its_second_launch(fixtures):
    model = fixtures / "models/person-detection-0200.xml"
    video = fixtures / "videos/one-by-one-person-detection.mp4"
    first, second = (
        pk.run_video(video, model, device="CPU", precision="int8", max_frames=140).video.found
        for _ in range(2)
    )
    assert first == second and first["person"] > 50


def test_compile_time_holds_none_of_perfkits_bookkeeping(path, monkeypatch):
    now, checksum = [0.0], zlib.crc32

    def slow(*arguments):
        now[0] += 100
        return checksum(*arguments)

    monkeypatch.setattr(zlib, "crc32", slow)
    opened = open_session(pk.load_model(path), pk.Config(device="CPU"), False, lambda: now[0])
    opened.session.close()
    assert now[0] and opened.compile_s == 0


def test_models_from_memory_and_uploads_are_trimmed_once_they_are_old(home, monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_BYTES", 1)
    (released := home / "models/from-memory/0123456789abcdef01234567.bin").parent.mkdir(
        parents=True
    )
    released.write_bytes(b"kept by an earlier release")

    def kept(number):
        upload = {"name": "m.onnx", "content": bytes([number])}
        return [pk.load_model(makers.channel_means(gain=number)).path, Uploads().add([upload])]

    old = kept(1) + kept(2)
    assert all(file.exists() for file in old)
    monkeypatch.setattr(artifacts, "IN_USE_S", -1)
    assert all(file.exists() for file in kept(3))
    assert not any(file.exists() for file in (*old, released))
