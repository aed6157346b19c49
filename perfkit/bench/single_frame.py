"""`model(frame)`: one frame's result, from a session that stays open for the next."""

import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from perfkit.bench.compiled import Compiled, open_session
from perfkit.bench.workload import Workload
from perfkit.errors import warn
from perfkit.models.load import load_with_config
from perfkit.models.model import Model
from perfkit.progress import ignore_progress
from perfkit.tasks import raw_outputs
from perfkit.tasks.boxes import Detections
from perfkit.video.frame import Frame
from perfkit.video.source import Source

MAX_OPEN = 4  # For each model. One that leaves its size open needs one for each size.
_open: dict[int, dict[object, Compiled]] = {}
_lock = threading.Lock()


def result_of(model: Model, picture: Any, settings: Mapping[str, Any]) -> Any:
    is_one = isinstance(picture, Frame) or hasattr(picture, "getpixel")
    with Source([picture] if is_one else picture) as source:
        frame = next(source.frames())
    asked, config = load_with_config(model, None, settings)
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
            settled = Workload.for_video(asked, config, None, size, ignore_progress).model
            sessions[key] = open_session(
                settled, config.replace(hint=config.hint or "latency"), True, float
            )
        compiled = sessions[key]
        task, session = compiled.model.require_task(), compiled.session
        view = task._view(frame, compiled.model.inputs[0], config.region)
        session.fill(0, [np.atleast_3d(task.prepare(view))])
        session.infer()
        outputs = raw_outputs.split(session.outputs(0), compiled.batch)[0]
        session.check_cache()
    if raw_outputs.has_nan(outputs):
        warn(raw_outputs.NAN_WARNING)
    result = task.decode(outputs, view)
    return (
        result.filter(config.classes)
        if config.classes and isinstance(result, Detections)
        else result
    )
