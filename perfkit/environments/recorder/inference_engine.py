"""Hooks for the Inference Engine, which was OpenVINO's API until 2023."""

from __future__ import annotations

import contextlib
from threading import get_ident
from typing import Any

from .hooks import UNNAMED, Hooks, Model, file_among
from .openvino import end_request, first_choice, listed_in, start_request

_DONE = 0  # StatusCode.OK


def _asked(core: Any, network: Any = None, device_name: Any = None, *_: Any, **__: Any) -> Any:
    return first_choice(device_name)


def _device(core: Any, network: Any = None, device_name: str = "AUTO", *_: Any, **__: Any) -> str:
    """A compiled network does not say. Of a list, those run that the machine has."""
    if ":" not in device_name:
        return "" if device_name == "AUTO" else device_name
    here = {name.partition(".")[0] for name in core.available_devices}
    return ",".join(name for name in listed_in(device_name) if name.partition(".")[0] in here)


def hook(hooks: Hooks, ie: Any) -> None:
    files: dict[int, str | None] = {}  # By id, as these objects take no attribute.
    running: dict[int, list[Any]] = {}

    def read(network: Any, _: Any, *args: Any, **keywords: Any) -> None:
        files[id(network)] = file_among(*args, **keywords)

    def loaded(compiled: Any, core: Any, *args: Any, **keywords: Any) -> None:
        source = args[0] if args else keywords.get("network")
        file = file_among(source) or files.get(id(source))
        model = Model("openvino", file, getattr(source, "name", UNNAMED))
        for thing in (compiled, *compiled.requests):
            hooks.tag(thing, model)
        model.update(device=_device(core, *args, **keywords), asked_at=hooks.place())
        model.update(asked=_asked(core, *args, **keywords))
        model.update(lanes=compiled.get_metric("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))
        model.update(hint=compiled.get_config("PERFORMANCE_HINT"))  # From 2022 on.

    def outputs(thing: Any) -> Any:
        request = thing.requests[0] if hasattr(thing, "requests") else thing
        return [blob.buffer for blob in request.output_blobs.values()]

    def finish(request: Any) -> None:
        event = running.pop(id(request), None)
        if event:
            end_request(hooks, event, request, lambda: outputs(request))

    def start(call: Any, args: Any, keywords: Any) -> Any:
        request, model = args[0], hooks.model_of(args[0])
        if not model or get_ident() in hooks.doing:
            return call(*args, **keywords)
        with contextlib.suppress(RuntimeError):  # It is still running, as the call will say.
            finish(request)
        result, event = start_request(hooks, model, args[1:] or keywords, call, args, keywords)
        running[id(request)] = event
        return result

    def wait(call: Any, args: Any, keywords: Any) -> Any:
        return hooks.during("wait", call, args, keywords, hooks.model_of(args[0]))

    def waited(status: int, request: Any, *_: Any, **__: Any) -> None:
        if status == _DONE:
            finish(request)

    hooks.loads(ie.IECore, "read_network", read)
    hooks.loads(ie.IECore, "load_network import_network", loaded)
    hooks.asks(ie.IECore, "load_network", "openvino", _asked)
    hooks.wrap(ie.InferRequest, "async_infer", start)  # The network's start_async calls it.
    for kind in (ie.ExecutableNetwork, ie.InferRequest):
        hooks.blocking(kind, "infer", outputs=outputs)
        hooks.wrap(kind, "wait", wait)
    hooks.after(ie.InferRequest, "wait", waited)
