import dataclasses
import itertools

import cv2
import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgb

import perfkit as pk
from perfkit.experiments.tune.tuning import Approximation, Point, _plot_curve
from perfkit.plots import style
from perfkit.plots.style import PlotFigure
from tests import makers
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


def test_points_carry_their_value():
    runs = [makers.run_of([n] * 20, requests=n) for n in (1, 2, 4, 8)]
    runs = [
        dataclasses.replace(run, config=pk.Config(requests=n))
        for run, n in zip(runs, (1, 2, 4, 8), strict=True)
    ]
    ax = pk.Runs(runs).plot("tradeoff")
    assert {text.get_text(): text.xy[0] for text in ax.texts} == pytest.approx(
        {f"requests {n}": n for n in (1, 2, 4, 8)}
    )


def test_the_tuning_plot_shows_its_strides():
    points = [Point(pk.Config(stride=n), 50.0 * n, 1 - n / 100, 1 / n) for n in (2, 4, 8)]
    ax = _plot_curve(Approximation(tuple(points), (), (), 0, 1, None), points[1].config, None)
    assert {text.get_text(): text.xy[0] for text in ax.texts} == {"2": 100, "4": 200, "8": 400}


@pytest.mark.parametrize("length", [5, 20, 30, 90])
def test_a_legend_fits(length):
    ax = style.axes(None, "Title", "x", "y")
    lines = [ax.plot([n, n])[0] for n in range(12)]
    style.legend(ax, lines, [("word " * 20)[:length]] * 12, 6)
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert all(ax.figure.bbox.contains(*corner) for corner in box.corners())
    assert ax.bbox.height > 1.5 * ax.figure.dpi


@pytest.mark.parametrize("theme", [{}, style._IN_THE_DARK], ids=["light", "dark"])
def test_no_two_colours_merge(theme):
    rgb = [to_rgb(theme.get(color.lower(), color)) for color in style.COLORS]
    lab = cv2.cvtColor(np.float32([rgb]), cv2.COLOR_RGB2Lab)[0]
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(lab, 2)) > 22
