"""Every public name explains itself, with an example that runs."""

import doctest
import inspect
import pydoc
import re
import subprocess
import sys

import openvino as ov
import pytest

import perfkit as pk
from perfkit import settings
from perfkit.cli import commands
from perfkit.config import FIELDS
from perfkit.models.load import TASK_KEYWORDS
from tests import makers
from tests.frozen.test_api import HOMES, PINNED, owner

NAMES = sorted({*pk.__all__, *sum(HOMES.values(), ())} - {"SAMPLE_VIDEO", "SAMPLE_DATA"})
CALLS = [line.partition("(")[0] for line in PINNED if "(" in line]
LOG = """[Step 11/11] Dumping statistics report
[ INFO ] Count:            500 iterations
[ INFO ] Duration:         2000.00 ms
[ INFO ] Throughput:   250.00 FPS
"""


@pytest.mark.parametrize("name", NAMES)
def test_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ov.save_model(makers.spotter(), "model.xml", compress_to_fp16=False)
    ov.save_model(makers.convolving(), "classifier.xml")
    ov.save_model(makers.segmenter(), "segmenter.xml")
    ov.save_model(makers.brightness("out"), "depth.xml")
    ov.save_model(makers.answering({"out": [[0.5] * 10]}), "landmarks.xml")
    ov.save_model(makers.answering({"color": [[0.1, 0.9]], "age": [[0.3]]}), "attributes.xml")
    makers.write_video(tmp_path / "video.mp4", makers.moving(20))
    makers.yolo_data(tmp_path)
    (tmp_path / "benchmark_app.log").write_text(LOG)
    example = doctest.DocTestParser().get_doctest(owner(name).__doc__, {"pk": pk}, name, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed


@pytest.mark.parametrize("name", CALLS)
def test_its_arguments_and_result_are_described(name):
    first, _, member = name.partition(".")
    thing = getattr(owner(first), member) if member else owner(first)
    signature, text = inspect.signature(thing), inspect.getdoc(thing)
    arguments = [each for each in signature.parameters if each != "self"]
    assert text.splitlines()[0].endswith(".")
    section = text.partition("\nArgs:")[2].partition("\n\n")[0]
    assert re.findall(r"^    \**(\w+):", section, re.M) == arguments
    if arguments and signature.return_annotation is not None:
        assert "Returns:" in text


def test_the_typed_settings_are_the_real_ones():
    real = {*FIELDS, *TASK_KEYWORDS}
    assert set(settings.Settings.__annotations__) == set(settings.KEYWORDS) == real
    assert set(settings.GridSettings.__annotations__) == real


def test_each_setting_is_an_option_with_help():
    options = {option.name: option for option in commands.commands["video"].params}
    assert all(options[name].help for name in settings.KEYWORDS)


def test_help_and_completion_show_the_settings():
    shown = pydoc.render_doc(pk.benchmark, renderer=pydoc.plaintext)
    assert all(f"{name}: " in shown for name in (*FIELDS, *TASK_KEYWORDS))
    code = """
import perfkit as pk
from IPython.core.completer import provisionalcompleter
typed = "pk.benchmark('a.xml', shape=(1, 3),\\n  pre"
with provisionalcompleter():
    print([each.text for each in get_ipython().Completer.completions(typed, len(typed))])
print(get_ipython().find_cell_magic("diagnose").__doc__)
"""
    said = subprocess.check_output([sys.executable, "-m", "IPython", "-c", code], text=True)
    assert "'precision='" in said and "%%diagnose [--seconds N]" in said


@pytest.mark.parametrize(("name", "call"), [("bench", "benchmark"), ("video", "run_video")])
def test_a_commands_name_points_to_its_function(name, call):
    with pytest.raises(TypeError, match=rf"Use pk\.{call}\("):
        getattr(pk, name)("model.xml")
