"""Hooks for OpenVINO, and for the Inference Engine, which was its API until 2023."""

from __future__ import annotations

import collections
import contextlib
import weakref
from threading import get_ident
from typing import Any, Callable

from .hooks import UNNAMED, Hooks, Inference, Model, file_among

_PROPERTIES = {
    "device": "EXECUTION_DEVICES",
    "hint": "PERFORMANCE_HINT",
    "precision": "INFERENCE_PRECISION_HINT",
    "lanes": "OPTIMAL_NUMBER_OF_INFER_REQUESTS",
}
_DONE = 0  # The Inference Engine's StatusCode.OK.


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
    """The first device in a name such as AUTO:GPU,CPU. A bare AUTO asks for none."""
    if not isinstance(device_name, str):
        return None
    name = _listed_in(device_name)[0]
    return name if name and name != "AUTO" and not name.startswith("-") else None


def _listed_in(device_name: str) -> list[str]:
    """The devices in a name such as MULTI:GPU(4),CPU."""
    return [name.partition("(")[0] for name in device_name.rpartition(":")[2].split(",")]


class _Requests:
    """Times asynchronous requests. One knows how long it ran, so no callback has to be added.

    `running` gives the dict in which an owner's inferences are kept: by their index in a queue, or
    under `None` if the owner is a request itself.
    """

    def __init__(
        self,
        hooks: Hooks,
        describe: Callable[[Any], Model | None],
        running: Callable[[Any], dict[int | None, Inference]],
        outputs: Callable[[Any], Any],
    ) -> None:
        self.hooks, self.describe, self.running, self.outputs = hooks, describe, running, outputs

    def start(self, call: Any, args: Any, keywords: Any) -> Any:
        owner = args[0]
        model = None if get_ident() in self.hooks.doing else self.describe(owner)
        if not model:
            return call(*args, **keywords)
        index = owner.get_idle_request_id() if hasattr(owner, "get_idle_request_id") else None
        with contextlib.suppress(RuntimeError):  # It is still running, as the call will say.
            self.finish(owner, index)
        inputs = args[1:2] or keywords.get("inputs")
        event = self.hooks.begin(model, inputs, int(model.facts.get("lanes", 1)))
        result = self.hooks.during("wait", call, args, keywords, model)
        self.running(owner)[index] = event
        return result

    def wait(self, call: Any, args: Any, keywords: Any) -> Any:
        return self.hooks.during("wait", call, args, keywords, self.describe(args[0]))

    def finish(self, owner: Any, index: int | None) -> None:
        event = self.running(owner).pop(index, None)
        if event:
            request = owner if index is None else owner[index]
            event.end = event.start + request.latency / 1000
            self.hooks.end(event, lambda: self.outputs(request))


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
        file, name, facts = file_among(source), UNNAMED, _obtained(result)
        if hasattr(source, "get_friendly_name"):
            name = source.get_friendly_name()
            # Adding preprocessing makes a new graph, which only its name ties to the file.
            named = next(iter(files[name])) if len(files[name]) == 1 else None
            file = getattr(source, "_perfkit_file", named)
            if any(op.get_type_name() == "FakeQuantize" for op in source.get_ops()):
                facts["precision"] = "int8"
        model = Model("openvino", file, name, **facts)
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

    def running(owner: Any) -> dict[int | None, Inference]:
        return vars(owner).setdefault("_perfkit_running", {})

    def waited(done: Any, owner: Any, *_: Any, **__: Any) -> None:
        if done is not False:
            for index in list(running(owner)):
                requests.finish(owner, index)

    requests = _Requests(hooks, describe, running, lambda request: request.results)
    hooks.loads(ov.Core, "read_model", read)
    hooks.loads(ov.Core, "compile_model import_model", compiled)
    hooks.asks(ov.Core, "compile_model", "openvino", _asked)
    hooks.after(ov.CompiledModel, "create_infer_request", inherit)
    hooks.after(ov.AsyncInferQueue, "__init__", queue_made)
    hooks.blocking(ov.CompiledModel, "__call__ infer_new_request", describe)
    hooks.blocking(ov.InferRequest, "infer", describe)
    for kind in (ov.InferRequest, ov.AsyncInferQueue):
        hooks.wrap(kind, "start_async", requests.start)
        hooks.wrap(kind, "wait wait_for wait_all get_idle_request_id", requests.wait)
        hooks.after(kind, "wait wait_for wait_all", waited)


def _device(core: Any, network: Any = None, device_name: str = "AUTO", *_: Any, **__: Any) -> str:
    """An Inference Engine network does not say. Of a list, those run that the machine has."""
    if ":" not in device_name:
        return "" if device_name == "AUTO" else device_name
    here = {name.partition(".")[0] for name in core.available_devices}
    return ",".join(name for name in _listed_in(device_name) if name.partition(".")[0] in here)


def hook_inference_engine(hooks: Hooks, ie: Any) -> None:
    files: dict[int, str | None] = {}  # By id, as these objects take no attribute.
    running: dict[int, Any] = collections.defaultdict(dict)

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

    def waited(status: int, request: Any, *_: Any, **__: Any) -> None:
        if status == _DONE:
            requests.finish(request, None)

    requests = _Requests(hooks, hooks.model_of, lambda request: running[id(request)], outputs)
    hooks.loads(ie.IECore, "read_network", read)
    hooks.loads(ie.IECore, "load_network import_network", loaded)
    hooks.asks(ie.IECore, "load_network", "openvino", _asked)
    hooks.wrap(ie.InferRequest, "async_infer", requests.start)  # start_async calls it.
    for kind in (ie.ExecutableNetwork, ie.InferRequest):
        hooks.blocking(kind, "infer", outputs=outputs)
        hooks.wrap(kind, "wait", requests.wait)
    hooks.after(ie.InferRequest, "wait", waited)
