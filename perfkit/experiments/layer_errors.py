"""Where a quantised model's error enters, layer by layer."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import openvino as ov

from perfkit.bench.compiled import pixel_inputs
from perfkit.bench.workload import Workload
from perfkit.engine.boxes import pair_up
from perfkit.engine.errors import PerfkitError, short_message
from perfkit.engine.tables import Table, plural
from perfkit.engine.tensors import Array
from perfkit.footage import SAMPLE_VIDEO, sample
from perfkit.models import inputs, layers
from perfkit.results.page import Chart, Plot, Reportable
from perfkit.results.profile import shape_in_words

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

FRAMES, POSITIONS = 4, 512  # The positions of each channel that are compared, on each frame.
LARGE = 0.05  # An added error. A model that INT8 ruins has layers that add several times this.
MIN_LIKENESS = 0.05
UNRELATED = 0.5  # If even the closest two layers have this error, they have other weights.
SHOWN = 8


@dataclass(frozen=True)
class LayerError:
    """One layer of A. `error` is B's there, and `added` is how far that exceeds its inputs'."""

    name: str
    name_in_b: str
    kind: str
    shape: tuple[int, ...] | None
    error: float
    added: float


@dataclass(frozen=True, repr=False)
class LayerErrors(Reportable, Sequence[LayerError]):
    """The layers that two models share, in the order that they run.

    An error is the share of a layer's spread that the other model's values do not follow. A scale
    or an offset of a channel does not count, since exporters move those between layers.

    Attributes:
        layers: Each has a `name`, `name_in_b`, `kind`, `shape`, `error` and the error `added`.
        note: What they were measured on, or why there are none.

    Example:
        >>> len(pk.compare("model.xml", "model.xml", seconds=0.2).layer_errors)
        0
    """

    layers: tuple[LayerError, ...] = ()
    note: str = "Layers are compared where two models are measured now, and one is quantised."

    def __getitem__(self, index: Any) -> Any:
        return self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    @property
    def _headline(self) -> str:
        """A later layer may only amplify what it is given, so the first large jump is named."""
        most = max(layer.added for layer in self.layers)
        if most < LARGE:
            return f"No layer adds much error: the most is {most:.1%}"
        place = next(n for n, layer in enumerate(self.layers) if layer.added >= most / 3)
        return f"The first large error enters at {self.layers[place].name}, layer {place + 1}"

    def _tables(self) -> list[Table]:
        if not self.layers:
            return [Table("Errors by layer", [], notes=[self.note])]
        rows = [
            (
                place + 1,
                each.name,
                shape_in_words(each.shape),
                f"{each.error:.1%}",
                f"{each.added:+.1%}",
            )
            for place, each in enumerate(self.layers)
        ]
        ranked = sorted(zip(self.layers, rows, strict=True), key=lambda pair: -pair[0].added)
        header = ("#", "Layer", "Output", "Error", "Added here")
        return [
            Table(self._headline, [row for _, row in ranked[:SHOWN]], header, [self.note]),
            Table("Every layer's error, in order", rows, header, folded=True),
        ]

    def _plots(self) -> list[Plot]:
        return [Plot(self.plot)] if self.layers else []

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table with one row for each layer."""
        import pandas as pd

        return pd.DataFrame(map(vars, self.layers))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each layer's error, and how much of it entered there.

        Args:
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The axes.
        """
        if not self.layers:
            raise PerfkitError(f"There are no layers to draw. {self.note}")
        places = range(1, len(self) + 1)
        series = {
            "the error so far": (places, [100 * each.error for each in self.layers]),
            "added by this layer": (places, [100 * max(0, each.added) for each in self.layers]),
        }
        across, up = "layer, in the order that they run", "error (% of the layer's spread)"
        return Chart("lines", self._headline, across, up, series).plot(ax)


NOT_COMPARED = LayerErrors()


def layer_errors(a: Workload, b: Workload) -> LayerErrors:
    """Both run in OpenVINO on the CPU. Their layers are paired by shape, and by what they give."""
    if not (a.arrays or a.model._takes_frames):
        return LayerErrors(note="To compare the layers, pass typical arrays with inputs=.")
    try:
        (ours, expected), (theirs, found) = _values(a), _values(b)
    except (PerfkitError, RuntimeError) as failure:
        return LayerErrors(note=f"The layers could not be compared: {short_message(failure)}.")
    errors = np.ones((len(ours), len(theirs)))
    by_order = np.zeros_like(errors)
    for rows, columns in _alike(ours, theirs):
        for row, column in itertools.product(rows, columns):
            if expected[row].shape == found[column].shape:
                errors[row, column] = _error(expected[row], found[column])
        if len(rows) == len(columns):  # For layers so far gone that their values tell nothing.
            by_order[rows, columns] = MIN_LIKENESS
    pairs = dict(sorted(pair_up(1 - errors**2 + by_order, MIN_LIKENESS).items()))
    if errors.min(initial=1) > UNRELATED:
        pairs = {}
    if 2 * len(pairs) < len(ours) or not pairs:
        return LayerErrors(
            note=f"Only {len(pairs)} of A's {plural(len(ours), 'layer')} with weights were found "
            "in B, so none was compared. They must have the same weights and input size."
        )
    known = {ours[row].name: float(errors[row, column]) for row, column in pairs.items()}
    listed = []
    for row, column in pairs.items():
        op, error = ours[row], known[ours[row].name]
        given = max((known.get(each.name, 0.0) for each in layers.before([op])[0]), default=0.0)
        names = op.friendly_name, theirs[column].friendly_name
        listed.append(
            LayerError(*names, op.get_type_name(), layers.shape_of(op), error, error - given)
        )
    where = "the given arrays" if a.arrays else f"up to {FRAMES} frames"
    note = (
        f"{len(pairs)} of A's {plural(len(ours), 'layer')} with weights were compared, on {where}, "
        "on the CPU. A layer adds error by its own rounding, or by amplifying that of its input. "
        "To keep a layer in float, give its name to NNCF's ignored_scope."
    )
    return LayerErrors(tuple(listed), note)


def _values(workload: Workload) -> tuple[list[ov.Node], list[Array]]:
    """Its layers with weights, and some values of each, as rows of one channel."""
    model = workload.model.reshape(batch=1) if workload.model.batch else workload.model
    graph = layers.fused(model.to_openvino())
    weighted = layers.weighted(graph)
    tapped = layers.Tapped(graph, [op.friendly_name for op in weighted])
    calls = [list(workload.arrays.values())] if workload.arrays else []
    for frame in () if calls else sample(workload.footage or SAMPLE_VIDEO, FRAMES):
        pictures = [np.atleast_3d(inputs.fitted(model, frame))] * model._image.dims[0]
        calls.append(inputs.batch_of(model, pictures, pixel_inputs(model)[0]))
    by_call = [[_some_positions(values) for values in tapped(call)[1]] for call in calls]
    return weighted, [np.hstack(values) for values in zip(*by_call, strict=True)]


def _some_positions(values: Array) -> Array:
    count = values.shape[1]
    kept = np.random.default_rng(0).choice(count, min(count, POSITIONS), replace=False)
    return values[:, kept].astype(np.float64)


def _alike(ours: list[ov.Node], theirs: list[ov.Node]) -> Iterator[list[list[int]]]:
    """On each side, the places of the layers that have one kind and shape."""
    kinds = [[(op.get_type_name(), layers.shape_of(op)) for op in side] for side in (ours, theirs)]
    for kind in set(kinds[0]):
        yield [[place for place, own in enumerate(side) if own == kind] for side in kinds]


def _error(expected: Array, found: Array) -> float:
    a, b = (values - values.mean(axis=1, keepdims=True) for values in (expected, found))
    spread, own = (a * a).sum(axis=1), (b * b).sum(axis=1)
    followed = (a * b).sum(axis=1).clip(0) ** 2 / np.maximum(own, 1e-30)
    return float(np.sqrt(max(0, spread.sum() - followed.sum()) / max(spread.sum(), 1e-30)))
