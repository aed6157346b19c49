"""Hooks for OpenVINO: blocking calls, asynchronous requests, and what a compile obtained."""

from __future__ import annotations

import collections
import contextlib
import weakref
from threading import get_ident
from typing import Any, Callable

from .hooks import Hooks, Model, file_among

_PROPERTIES = {
    "device": "EXECUTION_DEVICES",
    "hint": "PERFORMANCE_HINT",
    "precision": "INFERENCE_PRECISION_HINT",
    "lanes": "OPTIMAL_NUMBER_OF_INFER_REQUESTS",
}


def _obtained(compiled: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, name in _PROPERTIES.items():
        with contextlib.suppress(Exception):  # Which exist depends on the device.
            value = compiled.get_property(name)
            value = value.get_type_name() if key == "precision" else value
            found[key] = ",".join(value) if isinstance(value, list) else str(value)
    with contextlib.suppress(RuntimeError):  # The shape is dynamic.
        found["shape"] = max((list(port.shape) for port in compiled.inputs), key=len)
    return found


def _asked(core: Any, model: Any = None, device_name: Any = None, *_: Any, **__: Any) -> str | None:
    return first_choice(device_name)


def first_choice(device_name: Any) -> str | None:
    """The first device in a name such as AUTO:GPU,CPU. A bare AUTO asks for none."""
    if not isinstance(device_name, str):
        return None
    name = listed_in(device_name)[0]
    return name if name and name != "AUTO" and not name.startswith("-") else None


def listed_in(device_name: str) -> list[str]:
    """The devices in a name such as MULTI:GPU(4),CPU."""
    return [name.partition("(")[0] for name in device_name.rpartition(":")[2].split(",")]


def start_request(
    hooks: Hooks, model: Model, inputs: Any, call: Any, args: Any, keywords: Any
) -> tuple[Any, list[Any]]:
    """The result of the call that starts an asynchronous request, and that request's event."""
    event = hooks.begin(model, inputs)
    result = hooks.during("wait", call, args, keywords, model)
    event[6] = int(model.facts.get("lanes", 1))
    return result, event


def end_request(hooks: Hooks, event: list[Any], request: Any, outputs: Callable[[], Any]) -> None:
    """A request knows how long it ran, so no callback has to be added."""
    event[2] = event[1] + request.latency / 1000
    hooks.end(event, outputs)


def hook(hooks: Hooks, ov: Any) -> None:
    if not hasattr(ov, "Core"):  # Before 2023.1 it is only in openvino.runtime, if at all.
        return
    files: dict[str, set[str | None]] = collections.defaultdict(set)  # By the graph's name.
    unknown = Model("openvino")

    def read(graph: Any, _: Any, *args: Any, **keywords: Any) -> None:
        graph._perfkit_file = file_among(*args, **keywords)
        files[graph.get_friendly_name()].add(graph._perfkit_file)

    def compiled(result: Any, core: Any, *args: Any, **keywords: Any) -> None:
        source: Any = args[0] if args else keywords.get("model")
        model = Model("openvino", file_among(source), **_obtained(result))
        if hasattr(source, "get_friendly_name"):
            name = source.get_friendly_name()
            # Adding preprocessing makes a new graph, which only its name ties to the file.
            named = next(iter(files[name])) if len(files[name]) == 1 else None
            file = getattr(source, "_perfkit_file", named)
            model = Model("openvino", file, name, **_obtained(result))
            if any(op.get_type_name() == "FakeQuantize" for op in source.get_ops()):
                model.update(precision="int8")
        model.update(asked=_asked(core, *args, **keywords), asked_at=hooks.place())
        result._perfkit = model, weakref.ref(result)

    def describe(thing: Any) -> Model:
        model, owner = getattr(thing, "_perfkit", (unknown, None))
        if "(" in model.facts.get("device", "") and owner and owner():  # AUTO is still on the CPU.
            model.update(**_obtained(owner()))
        return model

    def inherit(child: Any, parent: Any) -> None:
        child._perfkit = parent._perfkit

    def queue_made(_: Any, queue: Any, model: Any, *__: Any, **___: Any) -> None:
        inherit(queue, model)

    def finish(owner: Any, index: int | None) -> None:
        event = vars(owner).get("_perfkit_running", {}).pop(index, None)
        if event:
            request = owner if index is None else owner[index]
            end_request(hooks, event, request, lambda: request.results)

    def start(call: Any, args: Any, keywords: Any) -> Any:
        owner, is_queue = args[0], isinstance(args[0], ov.AsyncInferQueue)
        if get_ident() in hooks.doing:
            return call(*args, **keywords)
        index = owner.get_idle_request_id() if is_queue else None
        with contextlib.suppress(RuntimeError):  # It is still running, as the call will say.
            finish(owner, index)
        inputs = args[1:2] or keywords.get("inputs")
        result, event = start_request(hooks, describe(owner), inputs, call, args, keywords)
        vars(owner).setdefault("_perfkit_running", {})[index] = event
        return result

    def wait(call: Any, args: Any, keywords: Any) -> Any:
        return hooks.during("wait", call, args, keywords, describe(args[0]))

    def waited(done: Any, owner: Any, *_: Any, **__: Any) -> None:
        for index in list(vars(owner).get("_perfkit_running", ())) if done is not False else ():
            finish(owner, index)

    hooks.loads(ov.Core, "read_model", read)
    hooks.loads(ov.Core, "compile_model import_model", compiled)
    hooks.asks(ov.Core, "compile_model", "openvino", _asked)
    hooks.after(ov.CompiledModel, "create_infer_request", inherit)
    hooks.after(ov.AsyncInferQueue, "__init__", queue_made)
    hooks.blocking(ov.CompiledModel, "__call__ infer_new_request", describe)
    hooks.blocking(ov.InferRequest, "infer", describe)
    for kind in (ov.InferRequest, ov.AsyncInferQueue):
        hooks.wrap(kind, "start_async", start)
        hooks.wrap(kind, "wait wait_for wait_all get_idle_request_id", wait)
        hooks.after(kind, "wait wait_for wait_all", waited)
