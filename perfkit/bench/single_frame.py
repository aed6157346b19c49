"""`model(frame)`: one frame's result, from a session that stays open for the next."""

import contextlib
import dataclasses
import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from perfkit.bench.compiled import Compiled, open_session
from perfkit.bench.second_model import doubts_of
from perfkit.bench.session_check import ROUNDED, open_checked
from perfkit.bench.workload import check_has_a_second, settled_on
from perfkit.config import Config, video_settings, without_video_settings
from perfkit.engine.crops import area_of
from perfkit.engine.errors import ConfigError, PerfkitError, warn
from perfkit.engine.frame import Box, Frame
from perfkit.engine.predictor import NAN_WARNING, Predictor, has_nan, split
from perfkit.engine.steps import boxes_of, check_settings
from perfkit.engine.task import fit, inputs_of
from perfkit.engine.tensors import Port
from perfkit.engine.tiles import Tiles, joined
from perfkit.footage import frame_of
from perfkit.models.load import load_model, load_with_config
from perfkit.models.model import Model
from perfkit.tasks.agreement import difference

OBEYED = ("classes", "region", "tiles", "then", "then_device", "then_precision")
MAX_OPEN = 4  # Sets of settings for each model, and sizes for each set.
_open: dict[int, dict[object, "_Sessions"]] = {}
_lock = threading.RLock()  # For `_open` alone.

Size = tuple[int, int]


def result_of(model: Model, picture: Any, settings: Mapping[str, Any]) -> Any:
    if isinstance(picture, list | tuple) or getattr(picture, "ndim", 0) == 4:
        return [result_of(model, each, settings) for each in picture]
    frame = frame_of(picture)
    if settings.get("then") is not None:
        settings = {**settings, "then": _kept_second(model, settings["then"])}
    asked, config = load_with_config(model, None, settings)
    config = without_video_settings(config, settings, "one frame", but=OBEYED)
    check_has_a_second(asked, config)
    found = _result(model, asked, config, frame, settings.get("task"))
    if not (second := asked.then):
        return found
    own = config._of_second()
    if own.precision == "int8" and not second.quantized:
        raise ConfigError(
            "then_precision int8 is calibrated on the crops of a video, and one frame has too few. "
            "Use stream, or the model that tune gives."
        )
    areas = (area_of(box, frame) for box in boxes_of(found, "then").xyxy)
    return found._with(then=tuple(_result(second, second, own, frame, None, a) for a in areas))


def _kept_second(first: Model, given: Any) -> Model:
    """The same `Model` for each call, since its sessions last only as long as it does."""
    if isinstance(given, Model):
        return given
    kept: dict[object, Model] = vars(first).setdefault("_seconds", {})
    key = given if isinstance(given, str | os.PathLike) else id(given)
    if key not in kept:
        kept.setdefault(key, load_model(given))
        if isinstance(key, int):  # Once it is freed, another object may get its id.
            weakref.finalize(given, kept.pop, key, None)
    return kept[key]


def _result(
    model: Model, asked: Model, config: Config, frame: Frame, task: Any, area: Box | None = None
) -> Any:
    """`model` owns the sessions, and `asked` is that with the call's settings."""
    key = (
        config.replace(classes=None, region=None, tiles=None),
        repr(asked._task_settings),
        task,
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
    first_only = config.replace(then_device=None, then_precision=None)
    return sessions.result(asked._alone(), first_only, frame, area)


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

    def result(self, model: Model, config: Config, frame: Frame, area: Box | None) -> Any:
        seen = frame._part(area) if area else frame._in_region(config.region)
        size = model._input_size(config, seen._size(None))
        with self._lock:
            if len(self._by_size) == 1 and size not in self._by_size and not self._any_size:
                self._any_size = self._opened_for_any_size()
            if size not in self._by_size and not self._any_size:
                if len(self._by_size) == MAX_OPEN:
                    self._by_size.pop(next(iter(self._by_size)))[0].session.close()
                self._by_size[size] = self._opened(model, config, seen)
            compiled, predictor = self._by_size.get(size) or self._any_size  # type: ignore[misc]
            task, port = compiled.model.require_task(), compiled.model._image
            check_settings(video_settings(config), task)
            port = _sized(port, size)
            parts = [area] if area else Tiles(video_settings(config), port).of(frame)
            fitted = [fit(task, frame, port, part) for part in parts]
            ports = compiled.model.inputs
            outputs = [predictor.infer(*inputs_of(task, *each, ports)) for each in fitted]
            compiled.session.check_cache()
        for doubt in doubts_of(compiled.model) if area else task._doubts:
            warn(doubt)
        if any(map(has_nan, outputs)):
            warn(NAN_WARNING)
        result, *_ = results = [
            task.decode(o, v) for o, (v, _) in zip(outputs, fitted, strict=True)
        ]
        if config.tiles:
            result = joined([boxes_of(each, "tiles") for each in results], parts, task)
        return boxes_of(result, "classes").filter(config.classes) if config.classes else result

    def _opened(self, model: Model, config: Config, frame: Frame) -> tuple[Compiled, Predictor]:
        model = settled_on(model, config, frame._size(None), lambda: [frame])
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
