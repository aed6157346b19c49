"""`model(frame)`: one frame's result, from a session that stays open for the next."""

import contextlib
import dataclasses
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from perfkit.bench.compiled import Compiled, open_session
from perfkit.bench.session_check import ROUNDED, open_checked
from perfkit.bench.workload import settled_on
from perfkit.config import Config, video_settings, without_video_settings
from perfkit.engine.errors import PerfkitError, warn
from perfkit.engine.frame import Frame
from perfkit.engine.predictor import NAN_WARNING, Predictor, has_nan, split
from perfkit.engine.sources import Source
from perfkit.engine.steps import boxes_of, check_settings
from perfkit.engine.task import fit, inputs_of
from perfkit.engine.tensors import Port
from perfkit.models.load import load_with_config
from perfkit.models.model import Model
from perfkit.tasks.agreement import difference

MAX_OPEN = 4  # Sets of settings for each model, and sizes for each set.
_open: dict[int, dict[object, "_Sessions"]] = {}
_lock = threading.RLock()  # For `_open` alone.

Size = tuple[int, int]


def result_of(model: Model, picture: Any, settings: Mapping[str, Any]) -> Any:
    if isinstance(picture, list | tuple) or getattr(picture, "ndim", 0) == 4:
        return [result_of(model, each, settings) for each in picture]
    is_one = isinstance(picture, Frame) or hasattr(picture, "getpixel")
    with Source([picture] if is_one else picture) as source:
        frame = next(source.frames())
        if len(source.files) > 1:
            warn(f"This is the result for the first image of {source.name}. For all, use stream.")
    asked, config = load_with_config(model, None, settings)
    config = without_video_settings(config, settings, "one frame", but=("classes", "region"))
    key = (
        config.replace(classes=None, region=None),
        repr(asked._task_settings),
        settings.get("task"),
    )
    with _lock:
        if id(model) not in _open:
            weakref.finalize(model, _forget, id(model))
        own = _open.setdefault(id(model), {})
        sessions = own.pop(key) if key in own else _Sessions()
        own[key] = sessions  # The latest used comes last.
        oldest = own.pop(next(iter(own))) if len(own) > MAX_OPEN else None
    if oldest:
        oldest.close()
    return sessions.result(asked, config, frame)


def _forget(model_id: int) -> None:
    for sessions in _open.pop(model_id).values():
        sessions.close()


class _Sessions:
    """A model under one set of settings.

    If its input follows the picture's size, a second size compiles it once more, for any size.
    Only a device that cannot do that needs a session for each.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_size: dict[Size | None, tuple[Compiled, Predictor]] = {}
        self._any_size: tuple[Compiled, Predictor] | None = None

    def result(self, model: Model, config: Config, frame: Frame) -> Any:
        size = model._input_size(config, frame._size(config.region))
        with self._lock:
            if len(self._by_size) == 1 and size not in self._by_size and not self._any_size:
                self._any_size = self._opened_for_any_size()
            if size not in self._by_size and not self._any_size:
                if len(self._by_size) == MAX_OPEN:
                    self._by_size.pop(next(iter(self._by_size)))[0].session.close()
                self._by_size[size] = self._opened(model, config, frame)
            compiled, predictor = self._by_size.get(size) or self._any_size  # type: ignore[misc]
            task, port = compiled.model.require_task(), compiled.model._image
            check_settings(video_settings(config), task)
            view, pixels = fit(task, frame, _sized(port, size), config.region)
            outputs = predictor.infer(*inputs_of(task, view, pixels, compiled.model.inputs))
            compiled.session.check_cache()
        for doubt in task._doubts:
            warn(doubt)
        if has_nan(outputs):
            warn(NAN_WARNING)
        result = task.decode(outputs, view)
        return boxes_of(result, "classes").filter(config.classes) if config.classes else result

    def _opened(self, model: Model, config: Config, frame: Frame) -> tuple[Compiled, Predictor]:
        model = settled_on(model, config, frame._size(config.region), lambda: [frame])
        checked = open_checked(model, config.replace(hint=config.hint or "latency"), [frame])
        compiled = dataclasses.replace(checked.compiled, config=checked.config)
        if model._stateful:
            compiled.session.use_state(0)
        return compiled, Predictor(compiled.session, compiled.batch)

    def _opened_for_any_size(self) -> tuple[Compiled, Predictor] | None:
        """The checked session's model with its sides open, if it then gives the same outputs."""
        ((fixed, _),) = self._by_size.values()
        if len(fixed.model.inputs) > 1:
            return None
        open_model = dataclasses.replace(
            fixed.model, inputs=(_sized(fixed.model._image, (-1, -1)),)
        )
        with contextlib.suppress(PerfkitError), contextlib.ExitStack() as unless_kept:
            task = fixed.model.require_task()
            session = open_session(open_model.with_task(task), fixed.config, True, float).session
            unless_kept.callback(session.close)
            predictor = Predictor(session, fixed.batch)
            expected = split(fixed.session.outputs(0), fixed.batch)[0]
            if difference(predictor.infer(fixed.session.inputs(0)[0][0]), expected) <= ROUNDED[0]:
                unless_kept.pop_all()
                return dataclasses.replace(fixed, session=session), predictor
        return None

    def close(self) -> None:
        with self._lock:
            for compiled, _ in filter(None, (*self._by_size.values(), self._any_size)):
                compiled.session.close()
            self._by_size, self._any_size = {}, None


def _sized(port: Port, size: Size | None) -> Port:
    if size is None:
        return port
    sides = {"W": size[0], "H": size[1]}
    dims = (sides.get(axis, old) for axis, old in zip(port.layout or "", port.dims, strict=True))
    sized = dataclasses.replace(port, shape=tuple(dims))
    vars(sized)["layout"] = port.layout  # A side of 1 or 3 would pass for the channels.
    return sized
