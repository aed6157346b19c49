import dataclasses
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest

import perfkit as pk
from perfkit.results.contention import Contention
from perfkit.results.profile import Layer, Profile
from tests import makers


def steady(ms, **fields):
    jitter = np.random.default_rng(0).lognormal(0, 0.01, 200)
    return dataclasses.replace(makers.run_of(ms * jitter), **fields)


def in_turns(ratio, seed):
    """Two runs under one heavy drift, each with a little noise of its own."""
    random = np.random.default_rng(seed)
    drift = random.lognormal(0, 0.3, 30)
    sides = (10 * drift * random.lognormal(0, 0.03, 30) / speed for speed in (1, ratio))
    return [
        dataclasses.replace(makers.run_of(*([ms] * 3 for ms in side)), series="s") for side in sides
    ]


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "same"), (0.85, "slower"), (1.2, "faster")])
def test_turns_cancel_the_drift(ratio, verdict):
    verdicts = [pk.compare(*in_turns(ratio, seed)).verdict for seed in range(40)]
    assert verdicts.count(verdict) >= 32 and set(verdicts) <= {verdict, "inconclusive"}


def test_runs_made_apart_are_not_trusted_for_a_small_change():
    assert pk.compare(steady(10), steady(11.5)).verdict == "inconclusive"
    assert pk.compare(steady(10), steady(11.5), noise=0.02).verdict == "slower"
    assert pk.compare(steady(10), steady(24)).verdict == "slower"
    several = pk.compare(*([steady(ms * k) for k in (0.99, 1, 1.01)] for ms in (10, 11.5)))
    assert several.verdict == "slower" and several.plot().lines


def test_what_differs_is_listed_with_the_layers_that_changed_most():
    def side(version, power, conv_ms, kernel):
        layers = (Layer("pool", "Pool", 1), Layer("conv", "Convolution", conv_ms, kernel=kernel))
        facts = {"versions": {"openvino": version, "numpy": "2"}, "power": power, "time": version}
        return steady(10, environment=facts, profile=Profile(layers))

    result = pk.compare(side("1", "mains", 2, "jit"), side("2", "battery", 9, "ref"))
    assert result.differences == [("openvino version", ("1", "2")), ("power", ("mains", "battery"))]
    assert result.layers[0][0].name == "conv" and "jit → ref" in result._repr_html_()


def test_models_configs_and_callables_are_interleaved():
    means, doubled = (makers.channel_means(gain=gain) for gain in (1, 2))
    assert pk.compare(means, doubled, seconds=0.2, task=makers.Raw()).agreement.value == 0
    result = pk.compare(pk.Config(), pk.Config(batch=2), model=means, seconds=0.2, precision="f32")
    assert result.agreement.value == 1 and "interleaved" in result.method and result.layers
    assert ("batch", (1, 2)) in result.differences
    assert pk.compare(dict, list, seconds=0.1).interval


def test_the_gate_fails_only_on_a_sure_loss(tmp_path):
    for name, ms in (("a", 10), ("near", 11.5), ("slow", 20)):
        steady(ms).save(tmp_path / f"{name}.json")

    def gate(name, loss):
        return makers.cli(
            "compare", "a.json", name, "--fail-if-slower", loss, "--json", cwd=tmp_path
        )

    slow = gate("slow.json", "10%")
    assert slow.returncode == 1 and json.loads(slow.stdout)["ratio"] == pytest.approx(0.5)
    assert [gate(*words).returncode for words in (("near.json", "10%"), ("slow.json", "60"))] == [
        0,
        0,
    ]
    assert gate("slow.json", "0.1").returncode == 2


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (steady(1), "resnet-18", "different kinds"),
        (steady(1), pk.Run("x", pk.Config(), error="It crashed."), "It crashed"),
        (steady(1), [steady(1), steady(1, config=pk.Config(batch=2))], "Pick one"),
        (pk.Config(), pk.Config(), "model="),
    ],
)
def test_bad_input_is_named(a, b, message):
    with pytest.raises(pk.PerfkitError, match=message):
        pk.compare(a, b)


def test_saved_runs_show_that_the_outputs_changed():
    a, same, b = (pk.benchmark(makers.channel_means(gain=gain), max_frames=3) for gain in (1, 1, 2))
    assert "outputs" not in str(pk.compare(a, same).differences)
    before, after = dict(pk.compare(a, b).differences)["outputs, root mean square"]
    assert after[0] == pytest.approx(2 * before[0], rel=0.01)


def test_a_busier_machine_is_not_a_slower_model():
    def on(ms, others=0.0, reference_ms=1.0, cpu="one"):
        facts = {"cores": 2, "devices": {"CPU": cpu}}
        return steady(ms, contention=Contention(3, others, reference_ms), environment=facts)

    for b in (on(20, others=0.45), on(20, reference_ms=1.8), [on(20, others=0.45)] * 3):
        result = pk.compare([on(10)] * 3, b)
        assert result.headline.startswith("Inconclusive: the machine was busier for B")
    assert "busier for A" in pk.compare(on(20, others=0.45), on(10)).headline
    assert "busier for" in pk.Runs([on(10), on(20, others=0.45)]).verdict
    for a, b in ((on(10, others=0.45), on(20)), (on(10), on(20, reference_ms=2, cpu="another"))):
        assert pk.compare(a, b).verdict == "slower"


def test_every_kind_of_run_records_a_busy_program(spotter, clip):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            runs = [pk.benchmark(subject, seconds=0.5) for subject in (spotter, dict)]
            runs += [pk.run_video(clip, spotter, live=True, seconds=0.5)]
            runs += pk.compare(dict, list, seconds=1).a
        finally:
            busy.kill()
    for run in runs:
        assert run.contention.others * run.environment["cores"] > 0.1
        assert run.contention.reference_ms > 0


def test_ctrl_c_keeps_the_rounds_that_had_finished():
    turns = itertools.count(1)

    def interrupt(_):
        if next(turns) == 7:
            raise KeyboardInterrupt

    result = pk.compare(dict, list, seconds=5, progress=interrupt)
    assert (result.status, len(result.a[0].rounds), len(result.b[0].rounds)) == (
        "interrupted",
        3,
        3,
    )
    assert "Stopped early" in repr(result) and result.interval


def test_agreement_is_sought_on_more_frames_where_few_show_anything(spotter, tmp_path):
    frames = (
        [makers.square((0, 0, 0, 0))] * 410 + makers.moving(20) + [makers.square((0,) * 4)] * 50
    )
    video = makers.write_video(tmp_path / "v.mp4", frames)
    found = pk.compare(pk.Config(), pk.Config(batch=2), model=spotter, inputs=video, seconds=0.1)
    assert found.agreement.value == 1 and found.agreement.frames > 200
