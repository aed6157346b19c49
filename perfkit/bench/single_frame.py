"""`model(frame)`: one frame's result, from a session that stays open for the next."""

import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from perfkit.bench.compiled import Compiled
from perfkit.bench.session_check import open_checked
from perfkit.bench.workload import Workload
from perfkit.config import Config, without_video_settings
from perfkit.engine.errors import warn
from perfkit.engine.frame import Frame
from perfkit.engine.predictor import NAN_WARNING, has_nan, split
from perfkit.engine.sources import Source
from perfkit.models.load import load_with_config
from perfkit.models.model import Model
from perfkit.progress import ignore_progress
from perfkit.tasks import registry

MAX_OPEN = 4  # For each model. One that leaves its size open needs one for each size.
_open: dict[int, dict[object, Compiled]] = {}
_lock = threading.Lock()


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
    size = frame.width, frame.height
    open_size = config.shape is None and any(port.dynamic for port in model.inputs)
    key = config, repr(asked._task_settings), settings.get("task"), open_size and size
    with _lock:
        if id(model) not in _open:
            weakref.finalize(model, _open.pop, id(model))
        sessions = _open.setdefault(id(model), {})
        if key not in sessions:
            if len(sessions) == MAX_OPEN:
                sessions.pop(next(iter(sessions))).session.close()
            sessions[key] = _opened(asked, config, frame)
        compiled = sessions[key]
        task, session = compiled.model.require_task(), compiled.session
        view = task._view(frame, compiled.model.inputs[0], config.region)
        session.fill(0, [np.atleast_3d(task.prepare(view))])
        session.infer()
        outputs = split(session.outputs(0), compiled.batch)[0]
        session.check_cache()
    for doubt in task._doubts:
        warn(doubt)
    if has_nan(outputs):
        warn(NAN_WARNING)
    result = task.decode(outputs, view)
    return registry.boxes_of(result, "classes").filter(config.classes) if config.classes else result


def _opened(model: Model, config: Config, frame: Frame) -> Compiled:
    x0, y0, x1, y1 = frame._area(config.region)
    size = x1 - x0, y1 - y0
    model = model.fixed(config.replace(batch=None), size)._tried_on(lambda: [frame], config.region)
    registry.check(config, model.require_task())
    model = Workload.for_video(model, config, None, size, ignore_progress).model
    compiled = open_checked(model, config.replace(hint=config.hint or "latency"), [frame]).compiled
    if model._stateful:
        compiled.session.use_state(0)
    return compiled
