import matplotlib as mpl
import pytest
from matplotlib import pyplot

import perfkit as pk
from perfkit.plots.style import PlotFigure
from tests.makers import run_of


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_latency_marks_warm_up_and_keeps_spikes_when_thinning():
    durations = [90, 30] + [1] * 50_000
    durations[33_333] = 70
    first, warm, steady = run_of(durations, warmup=2).plot().collections
    assert first.get_offsets()[0, 1] == 90 and warm.get_offsets()[:, 1].min() >= 30
    assert steady.get_offsets()[:, 1].max() == 70 and len(steady.get_offsets()) < 40_000


def test_bars_show_the_figures_and_failures():
    failed = pk.Run("model", pk.Config(streams=3), status="crashed")
    ax = pk.Runs([run_of([10] * 30, streams=1), run_of([20] * 30, streams=2), failed]).plot()
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([100, 50, 0])
    assert ax.texts[-1].get_text() == "crashed" and "2.00×" in ax.get_title("left")


def test_every_kind_draws_with_a_title_and_units_and_leaves_the_style_alone(spotter, clip):
    style = dict(mpl.rcParams)
    video = pk.run_video(clip, spotter, requests=2)
    runs = pk.Runs([video, pk.benchmark(spotter, max_frames=30)])
    drawn = [video.plot(kind) for kind in ("latency", "distribution", "timeline", "stages")]
    drawn += [runs.plot(kind) for kind in ("fps", "tradeoff", "distribution")]
    assert all(ax.get_title("left") and ax.get_xlabel() and ax.has_data() for ax in drawn)
    assert {"request 0", "request 1", "decode"} < {t.get_text() for t in drawn[2].get_yticklabels()}
    assert {**mpl.rcParams, "backend": None} == {**style, "backend": None}


@pytest.mark.parametrize("kind", ["fps", "tradeoff", "distribution"])
def test_names_are_not_typeset(kind):
    runs = pk.Runs([run_of([10] * 9, name=r"$\nonsense{$"), run_of([20] * 9, name="_b")])
    assert PlotFigure.of(lambda ax: runs.plot(kind, ax)).to_png().startswith(b"\x89PNG")


def test_what_cannot_be_drawn_is_explained():
    for draw, message in (
        (lambda: run_of([1]).plot("pie"), "latency, distribution"),
        (lambda: run_of([1]).plot("stages"), "video run"),
        (lambda: pk.Run("m", pk.Config(), error="No GPU.").plot(), "No GPU"),
    ):
        with pytest.raises(pk.PerfkitError, match=message):
            draw()


@pytest.mark.parametrize("kind", ["fps", "tradeoff", "distribution"])
def test_thirty_runs_with_long_names_leave_room_for_the_plot(kind):
    runs = pk.Runs(run_of([5 + n] * 20, name=f"{'long_' * 20}{n}") for n in range(30))
    figure = PlotFigure.of(lambda ax: runs.plot(kind, ax))
    figure.to_png()
    room = figure.axes[0].get_position()
    assert room.width > 0.55 and room.height > 0.4
