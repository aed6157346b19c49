"""Knowing which calls of a script are inference, in each runtime, as that runtime is imported.

This file and `line_sampler.py` run in the script's own interpreter, so they use only the standard
library of Python 3.8. A hook passes arguments and results through untouched.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import gc
import os
import sys
import time
import weakref
from threading import get_ident
from typing import Any, Callable, Dict

Facts = Dict[str, Any]  # Of one model: its runtime, name, file, device, hint and precision.
REPLAYS, REPLAY_S = 5, 2.0


class Hooks:
    """The import hook, and the record of what each thread is doing.

    `doing` holds `infer`, `wait` (for an asynchronous request), `load` or `camera` by thread.
    """

    def __init__(self, stack_of: Callable[[Any], int]) -> None:
        self.events: collections.deque[list[Any]] = collections.deque()
        self.doing: dict[int, str] = {}
        self.calls = 0
        self._stack_of = stack_of
        self._told: dict[str, Facts] = {}
        self._inner: dict[int, Facts | None] = {}  # By thread: what runs inside Ultralytics' call.
        self._only_call: Callable[[], object] | None = None

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in RUNTIMES:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec: Any = next(
            filter(None, (each.find_spec(name, path, target) for each in others)), None
        )
        if spec and hasattr(spec.loader, "exec_module"):
            run = spec.loader.exec_module

            def run_and_hook(module: Any) -> None:
                run(module)
                if module.__name__ == name:
                    with contextlib.suppress(AttributeError):  # Not the package that was meant.
                        RUNTIMES[name](self, sys.modules[name])

            spec.loader.exec_module = run_and_hook
        return spec

    def wrap(self, owner: Any, names: str, around: Callable[..., Any]) -> None:
        """Have `around(call, args, keywords)` stand in for each of these that `owner` has."""

        def wrapped(original: Any) -> Any:
            @functools.wraps(original)
            def hook(*args: Any, **keywords: Any) -> Any:
                return around(original, args, keywords)

            vars(hook).update(_perfkit=True, autograph_info__=None)  # TensorFlow leaves it alone.
            return hook

        for name in names.split():
            original = getattr(owner, name, None)
            if original is not None and not hasattr(original, "_perfkit"):
                try:
                    setattr(owner, name, wrapped(original))
                except TypeError:  # In most builds of OpenCV from source, classes are immutable.
                    gc.get_referents(vars(owner))[0][name] = wrapped(original)
                    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))

    def during(self, doing: str, call: Any, args: Any, keywords: Any) -> Any:
        thread = get_ident()
        if thread in self.doing:
            return call(*args, **keywords)
        self.doing[thread] = doing
        try:
            return call(*args, **keywords)
        finally:
            del self.doing[thread]

    def after(self, owner: Any, names: str, note: Callable[..., object], doing: str = "") -> None:
        """Tell `note` the result and the arguments of each call."""

        def around(call: Any, args: Any, keywords: Any) -> Any:
            result = self.during(doing, call, args, keywords) if doing else call(*args, **keywords)
            with contextlib.suppress(Exception):
                note(result, *args, *keywords.values())
            return result

        self.wrap(owner, names, around)

    def blocking(
        self, owner: Any, names: str, describe: Callable[[Any], Facts | None], replay: bool = True
    ) -> None:
        """Record these methods as inference. `describe` gives `None` for what is no model."""

        def around(call: Any, args: Any, keywords: Any) -> Any:
            thread, facts = get_ident(), None
            if thread not in self.doing or self._inner.get(thread, True) is None:
                with contextlib.suppress(Exception):
                    facts = describe(args[0])
            if facts and thread in self._inner:
                self._inner[thread] = facts
            if not facts or thread in self.doing:
                return call(*args, **keywords)
            if facts["runtime"] == "ultralytics":
                self._inner[thread] = None
            start, self.doing[thread] = time.perf_counter(), "infer"
            try:
                result = call(*args, **keywords)
                facts = self._inner.get(thread) or facts
                if "synchronize" in facts:  # Or the next line that needs the result would wait.
                    facts["synchronize"]()
            finally:
                del self.doing[thread]
                self._inner.pop(thread, None)
            end = time.perf_counter()
            self.events.append(self.begun(facts, start, [*args[1:], *keywords.values()], end))
            first = replay and self.calls == 1
            self._only_call = functools.partial(call, *args, **keywords) if first else None
            return result

        self.wrap(owner, names, around)

    def begun(self, facts: Facts, start: float, inputs: Any, end: float | None = None) -> list[Any]:
        """An inference's event. Its last entry is how many the device can work on at once."""
        key = f"{facts['runtime']} {facts.get('file') or facts['name']}"
        if self._told.get(key) is not facts:
            self._told[key] = facts
            plain = {name: value for name, value in facts.items() if not callable(value)}
            self.events.append(["model", key, plain])
        self.calls += 1
        shape = _shape_of(inputs) or facts.get("shape")
        return ["call", key, start, end, get_ident(), self._stack_of(sys._getframe()), shape, 0]

    def replay(self) -> None:
        """Once a script that inferred only once has ended, time that call again."""
        call = self._only_call
        times: list[float] = []
        self.doing[get_ident()] = "infer"
        with contextlib.suppress(Exception):
            while call and len(times) < REPLAYS and sum(times) < REPLAY_S:
                start = time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
        self.events.append(["replay", times])


def _shape_of(value: Any) -> list[int]:
    """That of the array with the most dimensions, in whatever holds arrays."""
    if isinstance(value, (dict, list, tuple)):
        parts = list(value.values() if isinstance(value, dict) else value[:8])
        return max(map(_shape_of, parts), key=len, default=[])
    with contextlib.suppress(Exception):
        if isinstance(value.shape, tuple) or "Shape" in type(value.shape).__name__:
            return [int(size) for size in value.shape]
    return []


def _facts(runtime: str, source: Any, name: str = "model", **more: Any) -> Facts:
    if isinstance(source, (str, os.PathLike)) and os.path.exists(source):
        more["file"] = os.path.abspath(source)
        name = os.path.basename(more["file"])
    return {"runtime": runtime, "name": name, **more}


def _openvino(hooks: Hooks, ov: Any) -> None:
    files: dict[str, set[str]] = collections.defaultdict(set)  # By the graph's name.
    unknown = _facts("openvino", None)

    def read(graph: Any, _: Any, path: Any, *__: Any) -> None:
        files[graph.get_friendly_name()].add(os.path.abspath(path))
        graph._perfkit_file = os.path.abspath(path)

    def settings(compiled: Any) -> Facts:
        found = {}
        for key, name in (
            ("device", "EXECUTION_DEVICES"),
            ("hint", "PERFORMANCE_HINT"),
            ("precision", "INFERENCE_PRECISION_HINT"),
            ("lanes", "OPTIMAL_NUMBER_OF_INFER_REQUESTS"),
        ):
            with contextlib.suppress(Exception):  # Which exist depends on the device.
                value = compiled.get_property(name)
                value = value.get_type_name() if key == "precision" else value
                found[key] = ",".join(value) if isinstance(value, list) else str(value)
        with contextlib.suppress(RuntimeError):  # The shape is dynamic.
            found["shape"] = max((list(port.shape) for port in compiled.inputs), key=len)  # type: ignore[assignment]
        return found

    def compiled(result: Any, _: Any, source: Any, *__: Any) -> None:
        name, more = "model", settings(result)
        if hasattr(source, "get_friendly_name"):
            name = source.get_friendly_name()
            if any(op.get_type_name() == "FakeQuantize" for op in source.get_ops()):
                more["precision"] = "int8"
            # Adding preprocessing makes a new graph, which only its name ties to the file.
            named = next(iter(files[name])) if len(files[name]) == 1 else None
            source = getattr(source, "_perfkit_file", named)
        # In a list, so that the model's requests see what `describe` learns later.
        result._perfkit = [_facts("openvino", source, name, **more), weakref.ref(result)]

    def describe(thing: Any) -> Facts:
        shared = getattr(thing, "_perfkit", [unknown])
        if "(" in shared[0].get("device", "") and shared[1]():  # AUTO is still on the CPU.
            shared[0] = {**shared[0], **settings(shared[1]())}
        return shared[0]

    def inherit(child: Any, parent: Any) -> None:
        child._perfkit = parent._perfkit

    def finish(owner: Any, index: int | None) -> None:
        """A request knows how long it ran, so no callback has to be added."""
        event = vars(owner).get("_perfkit_running", {}).pop(index, None)
        if event:
            event[3] = event[2] + (owner if index is None else owner[index]).latency / 1000
            hooks.events.append(event)

    def start(call: Any, args: Any, keywords: Any) -> Any:
        owner, is_queue = args[0], isinstance(args[0], ov.AsyncInferQueue)
        if get_ident() in hooks.doing:
            return call(*args, **keywords)
        index = owner.get_idle_request_id() if is_queue else None
        finish(owner, index)
        facts, inputs = describe(owner), args[1:2] or keywords.get("inputs")
        event = hooks.begun(facts, time.perf_counter(), inputs)
        hooks.during("wait", call, args, keywords)
        event[-1] = int(facts.get("lanes", 1))
        vars(owner).setdefault("_perfkit_running", {})[index] = event
        return None

    def finish_all(done: Any, owner: Any, *_: Any) -> None:
        for index in list(vars(owner).get("_perfkit_running", ())) if done is not False else ():
            finish(owner, index)

    hooks.after(ov.Core, "read_model", read, "load")
    hooks.after(ov.Core, "compile_model import_model", compiled, "load")
    hooks.after(ov.CompiledModel, "create_infer_request", inherit)
    hooks.after(ov.AsyncInferQueue, "__init__", lambda _, queue, of, *__: inherit(queue, of))
    hooks.blocking(ov.CompiledModel, "__call__ infer_new_request", describe)
    hooks.blocking(ov.InferRequest, "infer", describe)
    hooks.after(ov.AsyncInferQueue, "get_idle_request_id", lambda *_: None, "wait")
    for kind in (ov.InferRequest, ov.AsyncInferQueue):
        hooks.wrap(kind, "start_async", start)
        hooks.after(kind, "wait wait_for wait_all", finish_all, "wait")


def _onnxruntime(hooks: Hooks, ort: Any) -> None:
    def opened(_: Any, session: Any, source: Any, *__: Any) -> None:
        device = session.get_providers()[0].replace("ExecutionProvider", "").upper()
        session._perfkit = _facts("onnxruntime", source, device=device)

    hooks.after(ort.InferenceSession, "__init__", opened, "load")
    runs = "run run_with_iobinding run_with_ort_values"
    hooks.blocking(ort.InferenceSession, runs, lambda session: session._perfkit)


def _opencv(hooks: Hooks, cv2: Any) -> None:
    nets: dict[int, Facts] = {}  # By id, since OpenCV's objects take no attribute.
    is_live: dict[int, bool] = {}
    unknown = _facts("opencv", None, device="CPU", precision="f32")

    def describe(net: Any) -> Facts:
        return nets.get(id(net), unknown)

    def read(net: Any, *sources: Any) -> None:
        found = [_facts("opencv", each) for each in sources]
        nets[id(net)] = {**unknown, **next((each for each in found if "file" in each), {})}

    def aim(net: Any, **asked: int) -> None:
        """OpenCV goes back to the CPU without a word if it lacks the target."""
        facts = nets[id(net)] = {**describe(net), **asked}
        target = facts.get("target", 0)
        if target not in cv2.dnn.getAvailableTargets(facts.get("backend", 0)):
            target = cv2.dnn.DNN_TARGET_CPU
        names = (n[11:] for n in dir(cv2.dnn) if n.startswith("DNN_TARGET_"))
        name = next(n for n in names if getattr(cv2.dnn, "DNN_TARGET_" + n) == target)
        if name.startswith("OPENCL") and int(cv2.__version__[0]) >= 5:
            name = "CPU"
        facts.update(device=name.replace("_FP16", ""), precision="f16" if "16" in name else "f32")

    def read_frame(call: Any, args: Any, keywords: Any) -> Any:
        if id(args[0]) not in is_live:
            is_live[id(args[0])] = args[0].get(cv2.CAP_PROP_FRAME_COUNT) <= 0
        if is_live[id(args[0])]:
            return hooks.during("camera", call, args, keywords)
        return call(*args, **keywords)

    hooks.wrap(cv2.VideoCapture, "read grab", read_frame)
    hooks.after(cv2.VideoCapture, "__init__", lambda _, c, *__: is_live.pop(id(c), None))
    hooks.after(cv2.dnn, " ".join(n for n in dir(cv2.dnn) if n.startswith("readNet")), read, "load")
    hooks.after(cv2.dnn_Net, "setInput", lambda _, n, x, *__: describe(n).update(shape=x.shape))
    kinds = {
        "dnn_Net": "forward forwardAndRetrieve",
        "dnn_Model": "predict",
        "dnn_DetectionModel": "detect",
        "dnn_ClassificationModel": "classify",
        "dnn_SegmentationModel": "segment",
        "dnn_KeypointsModel": "estimate",
        "dnn_superres_DnnSuperResImpl": "upsample upsampleMultioutput",
    }
    for name, methods in kinds.items():
        kind = getattr(cv2, name, None)
        hooks.blocking(kind, methods, describe)
        hooks.after(kind, "readModel", lambda _, net, *paths: read(net, *paths), "load")
        hooks.after(kind, "setPreferableBackend", lambda _, net, value: aim(net, backend=value))
        hooks.after(kind, "setPreferableTarget", lambda _, net, value: aim(net, target=value))


def _torch(hooks: Hooks, torch: Any) -> None:
    known: Any = weakref.WeakKeyDictionary()
    compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    def describe(module: Any) -> Facts | None:
        """A module without weights, such as a transform, is no model."""
        if compiling() or torch.jit.is_tracing():
            return None
        weights = next(module.parameters(), None)
        lowered = torch.is_autocast_enabled() or torch._C._is_any_autocast_enabled()
        state = weights is not None and (weights.device, weights.dtype, lowered)
        if module not in known or known[module][0] != state:
            facts = _facts("torch", None, getattr(module, "original_name", type(module).__name__))
            if weights is not None:
                kind = str(weights.dtype)[6:].replace("float", "f")
                facts.update(device=str(weights.device).upper())
                facts.update(precision="autocast" if lowered else kind)
                if weights.device.type == "mps":
                    facts["synchronize"] = torch.mps.synchronize
                elif weights.device.type in ("cuda", "xpu"):
                    wait = getattr(torch, weights.device.type).synchronize
                    facts["synchronize"] = functools.partial(wait, weights.device)
            is_model = module.state_dict() or isinstance(module, torch.jit.ScriptModule)
            known[module] = state, facts if is_model else None
        return known[module][1]

    # A module's code is the user's, and might do anything, so it is never run again.
    hooks.blocking(torch.nn.Module, "__call__", describe, replay=False)
    for owner in (torch, torch.jit):
        hooks.after(owner, "load", lambda *_: None, "load")


def _ultralytics(hooks: Hooks, module: Any) -> None:
    def describe(predictor: Any) -> Facts:
        return _facts("ultralytics", predictor.args.model, device=str(predictor.device).upper())

    hooks.blocking(module.BasePredictor, "inference", describe)
    hooks.after(module.BasePredictor, "setup_model", lambda *_: None, "load")


def _tensorflow(hooks: Hooks, tf: Any) -> None:
    @functools.lru_cache(maxsize=None)
    def named(name: str) -> Facts:
        if not tf.config.get_visible_devices("GPU"):
            return _facts("tensorflow", None, name, device="CPU")
        wait = getattr(tf.test.experimental, "sync_devices", bool)
        return _facts("tensorflow", None, name, device="GPU", synchronize=wait)

    def describe(thing: Any) -> Facts | None:
        name = getattr(thing, "name", type(thing).__name__)
        return None if tf.inside_function() else named(str(name))

    function = tf.function(lambda: None)
    concrete = sys.modules["tensorflow.python.eager.function"].ConcreteFunction
    for kind in (type(function), concrete):
        hooks.blocking(kind, "__call__", describe, replay=False)
    hooks.blocking(tf.compat.v1.Session, "run", describe, replay=False)
    hooks.after(tf.saved_model, "load", lambda *_: None, "load")


def _keras(hooks: Hooks, keras: Any) -> None:
    @functools.lru_cache(maxsize=None)
    def named(name: str, dtype: str) -> Facts:
        tf = sys.modules.get("tensorflow")
        device = "GPU" if tf and tf.config.get_visible_devices("GPU") else "CPU" if tf else None
        facts = _facts("tensorflow" if tf else "keras", None, name, device=device)
        if tf and device == "GPU":
            facts["synchronize"] = getattr(tf.test.experimental, "sync_devices", bool)
        return {**facts, "precision": dtype.replace("float", "f")}

    calls = "__call__ predict predict_on_batch"
    hooks.blocking(keras.Model, calls, lambda m: named(m.name, m.compute_dtype), replay=False)
    hooks.after(keras.models, "load_model", lambda *_: None, "load")


def _tflite(hooks: Hooks, module: Any) -> None:
    def opened(_: Any, interpreter: Any, source: Any, *__: Any) -> None:
        shape = interpreter.get_input_details()[0]["shape"].tolist()
        interpreter._perfkit = _facts("tflite", source, shape=shape)

    hooks.after(module.Interpreter, "__init__", opened, "load")
    hooks.blocking(module.Interpreter, "invoke", lambda interpreter: interpreter._perfkit)


RUNTIMES: dict[str, Callable[[Hooks, Any], None]] = {
    "openvino": _openvino,
    "openvino.runtime": _openvino,
    "onnxruntime": _onnxruntime,
    "cv2": _opencv,
    "torch": _torch,
    "ultralytics.engine.predictor": _ultralytics,
    "tensorflow": _tensorflow,
    "keras": _keras,
    "tf_keras": _keras,
    "tensorflow.lite.python.interpreter": _tflite,
    "tflite_runtime.interpreter": _tflite,
    "ai_edge_litert.interpreter": _tflite,
}
