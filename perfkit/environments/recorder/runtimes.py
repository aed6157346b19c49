"""The table of libraries that are hooked as they are imported, and the short entries of it."""

from __future__ import annotations

import functools
import sys
import threading
import time
from typing import Any, Callable

from . import opencv, openvino, pytorch, tensorrt
from .hooks import Hooks, Model, file_among

_predicting: dict[int, Model] = {}  # By thread, the Keras model whose predict() it is in.


def install(hooks: Hooks) -> None:
    sys.meta_path.insert(0, _Finder(hooks))
    _standard_library(hooks)


class _Finder:
    """Leaves the finding to the other finders, and hooks a module once it has run."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in LIBRARIES:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        specs = (each.find_spec(name, path, target) for each in others)
        spec: Any = next(filter(None, specs), None)
        if spec and hasattr(spec.loader, "exec_module"):
            run = spec.loader.exec_module

            def run_and_hook(module: Any) -> None:
                run(module)
                try:
                    LIBRARIES[name](self._hooks, sys.modules[name])
                except Exception as error:  # Another version, or another package of that name.
                    self._hooks.tell("unhooked", name, f"{type(error).__name__}: {error}")

            spec.loader.exec_module = run_and_hook
        return spec


def _standard_library(hooks: Hooks) -> None:
    """Sleeping, and who wakes whom: queues, events, semaphores and futures are all conditions."""

    def sleep(*_: Any) -> str:
        hooks.tell_now("sleep", hooks.place())
        return "sleep"

    def notify(call: Any, args: Any, keywords: Any) -> Any:
        args[0]._perfkit_waker = threading.get_ident()
        return call(*args, **keywords)

    def woken(notified: bool, condition: Any, *_: Any, **__: Any) -> None:
        if notified:
            hooks.tell_once("woken", condition._perfkit_waker)
        elif not hasattr(condition, "_perfkit_waker"):
            hooks.tell_now("timed out", hooks.place())

    def failed(_: Any, failure: Any) -> None:
        if not issubclass(failure.exc_type, (SystemExit, KeyboardInterrupt)):
            hooks.tell_now("thread failed", failure.exc_type.__name__)

    hooks.mark(time, "sleep", sleep)
    hooks.wrap(threading.Condition, "notify", notify)
    hooks.after(threading.Condition, "wait", woken)
    hooks.after(threading, "excepthook", failed)


def _queue(kind: str, method: str, size: Callable[[Any], int]) -> Callable[[Hooks, Any], None]:
    """The hook for a way of handing work over, which tells how much of it is waiting."""

    def hook(hooks: Hooks, module: Any) -> None:
        def put(_: Any, owner: Any, *__: Any, **___: Any) -> None:
            hooks.tell_now("put", threading.get_ident(), id(owner), size(owner))

        hooks.after(getattr(module, kind), method, put)

    return hook


def _pillow(hooks: Hooks, module: Any) -> None:
    def saving(_: Any, fp: Any, format: str | None = None, **__: Any) -> str:
        return opencv.saving(f".{format}" if format else getattr(fp, "name", fp))

    hooks.mark(module.Image, "save", saving)


def _onnxruntime(hooks: Hooks, ort: Any) -> None:
    def device(providers: Any) -> str | None:
        """Azure is in every list of providers, and computes nothing."""
        names = (each if isinstance(each, str) else each[0] for each in providers or ())
        devices = (name.replace("ExecutionProvider", "").upper() for name in names)
        return next((name for name in devices if name != "AZURE"), None)

    def asked(session: Any, *args: Any, **keywords: Any) -> str | None:
        return device(args[2] if len(args) > 2 else keywords.get("providers"))

    def opened(_: Any, session: Any, *args: Any, **keywords: Any) -> None:
        hooks.tag(session, Model("onnxruntime", file_among(*args, **keywords)))
        moved(None, session, args[2] if len(args) > 2 else keywords.get("providers"))

    def moved(_: Any, session: Any, providers: Any = None, *__: Any, **___: Any) -> None:
        model = hooks.tagged[id(session)]
        model.update(device=device(session.get_providers()))
        if device(providers) not in (None, "CPU") or threading.get_ident() not in hooks.doing:
            model.update(asked=device(providers), asked_at=hooks.place())

    hooks.loads(ort.InferenceSession, "__init__", opened)
    hooks.asks(ort.InferenceSession, "__init__", "onnxruntime", asked)
    hooks.loads(ort.InferenceSession, "set_providers", moved)
    hooks.blocking(ort.InferenceSession, "run run_with_iobinding run_with_ort_values")


def _ultralytics(hooks: Hooks, module: Any) -> None:
    def set_up(_: Any, predictor: Any, *__: Any, **___: Any) -> None:
        asked = str(predictor.args.device or "").upper().replace("INTEL:", "")
        asked = "CUDA" if asked[:1].isdigit() or predictor.args.device == 0 else asked
        model = Model("ultralytics", file_among(predictor.args.model), wraps=True)
        model.update(device=str(predictor.device).upper(), library="ultralytics")
        if asked:
            model.update(asked=asked, asked_at=hooks.place())
        hooks.tag(predictor, model)

    hooks.loads(module.BasePredictor, "setup_model", set_up)
    hooks.loads(module.AutoBackend, "warmup")
    hooks.blocking(module.BasePredictor, "inference", replay=False)


def _tensorflow_model(runtime: str, name: str, **facts: Any) -> Model:
    tf = sys.modules.get("tensorflow")
    model = Model(runtime, None, name, **facts)
    if tf:
        on_gpu = bool(tf.config.get_visible_devices("GPU"))
        model.update(device="GPU" if on_gpu else "CPU")
        model.synchronize = getattr(tf.test.experimental, "sync_devices", None) if on_gpu else None
    return model


def _tensorflow(hooks: Hooks, tf: Any) -> None:
    named = functools.lru_cache(maxsize=None)(functools.partial(_tensorflow_model, "tensorflow"))

    def describe(thing: Any) -> Model | None:
        if tf.inside_function():
            return None
        name = getattr(thing, "name", None) or getattr(thing, "__name__", type(thing).__name__)
        return _predicting.get(threading.get_ident()) or named(str(name))

    def placed(_: Any, device_name: Any) -> None:
        if "GPU" in str(device_name).upper():
            hooks.user_asked("tensorflow", "GPU", "named")

    def listed(_: Any, device_type: str) -> None:
        if device_type == "GPU":
            hooks.user_asked("tensorflow", "GPU", "looked")

    function = tf.function(lambda: None)
    concrete = sys.modules["tensorflow.python.eager.function"].ConcreteFunction
    for kind in (type(function), concrete):
        hooks.blocking(kind, "__call__", describe, replay=False)
    hooks.blocking(tf.compat.v1.Session, "run", describe, replay=False)
    hooks.loads(tf.saved_model, "load")
    hooks.after(tf, "device", placed)
    for config in (tf.config, tf.config.experimental):
        hooks.after(config, "list_physical_devices", listed)


def _keras(hooks: Hooks, keras: Any) -> None:
    @functools.lru_cache(maxsize=None)
    def named(name: str, dtype: str) -> Model:
        runtime = "tensorflow" if "tensorflow" in sys.modules else "keras"
        precision = dtype.replace("float", "f")
        return _tensorflow_model(runtime, name, precision=precision, library=keras.__name__)

    infer = hooks.inference(lambda model: named(model.name, model.compute_dtype), replay=False)

    def around(call: Any, args: Any, keywords: Any) -> Any:
        """A model is also called to build a larger one, or a graph."""
        tf = sys.modules.get("tensorflow")
        symbolic = any(type(each).__name__ == "KerasTensor" for each in args)
        if symbolic or (tf and tf.inside_function()):
            return call(*args, **keywords)
        return infer(call, args, keywords)

    def predict(call: Any, args: Any, keywords: Any) -> Any:
        """It builds a data pipeline on each call. Only the graph that it then runs is the model."""
        tf, thread = sys.modules.get("tensorflow"), threading.get_ident()
        if not (tf and tf.executing_eagerly() and keras.backend.backend() == "tensorflow"):
            return infer(call, args, keywords)
        model = _predicting[thread] = named(args[0].name, args[0].compute_dtype)
        model.inputs = args[1:2]
        try:
            return call(*args, **keywords)
        finally:
            _predicting.pop(thread, None)

    hooks.wrap(keras.Model, "__call__ predict_on_batch", around)
    hooks.wrap(keras.Model, "predict", predict)
    hooks.loads(keras.models, "load_model")


def _tflite(hooks: Hooks, module: Any) -> None:
    def opened(_: Any, interpreter: Any, *args: Any, **keywords: Any) -> None:
        shape = interpreter.get_input_details()[0]["shape"].tolist()
        delegated = keywords.get("experimental_delegates") or any(args[2:3])
        device = "a delegate" if delegated else "CPU"
        model = Model("tflite", file_among(*args, **keywords), shape=shape, device=device)
        hooks.tag(interpreter, model)

    def given(_: Any, interpreter: Any, index: int, value: Any) -> None:
        hooks.tagged[id(interpreter)].inputs = value

    def outputs(interpreter: Any) -> list[Any]:
        return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]

    hooks.loads(module.Interpreter, "__init__", opened)
    hooks.loads(module.Interpreter, "allocate_tensors")
    hooks.after(module.Interpreter, "set_tensor", given)
    hooks.blocking(module.Interpreter, "invoke", outputs=outputs)
    hooks.asks(module, "load_delegate", "tflite", lambda library, *_, **__: str(library))
    hooks.after(module.Interpreter, "get_signature_runner", hooks.inherit)
    hooks.blocking(getattr(module, "SignatureRunner", None), "__call__")


def _mediapipe_solutions(hooks: Hooks, module: Any) -> None:
    def opened(_: Any, solution: Any, *__: Any, **___: Any) -> None:
        hooks.tag(solution, Model("mediapipe", None, type(solution).__name__, device="CPU"))

    hooks.loads(module.SolutionBase, "__init__", opened)
    hooks.blocking(module.SolutionBase, "process", replay=False)


def _mediapipe_tasks(hooks: Hooks, vision: Any) -> None:
    def hook(kind: Any) -> None:
        def opened(task: Any, options: Any) -> None:
            base = options.base_options
            device = getattr(getattr(base, "delegate", None), "name", "CPU")
            file = file_among(base.model_asset_path)
            hooks.tag(task, Model("mediapipe", file, kind.__name__, device=device))

        hooks.loads(kind, "create_from_options", opened)
        hooks.asks(kind, "create_from_options", "mediapipe", lambda o: o.base_options.delegate.name)
        for verb in ("detect", "classify", "recognize", "segment", "embed"):
            hooks.blocking(kind, f"{verb} {verb}_for_video", replay=False)

    for kind in list(vars(vision).values()):
        if isinstance(kind, type) and hasattr(kind, "create_from_options"):
            hook(kind)


def _paddle(hooks: Hooks, paddle: Any) -> None:
    inference = paddle.inference
    asked_at: dict[int, Any] = {}

    def wants_a_gpu(_: Any, config: Any, *__: Any, **___: Any) -> None:
        asked_at[id(config)] = hooks.place()

    def opened(predictor: Any, config: Any) -> None:
        file = file_among(config.prog_file(), config.model_dir())
        model = Model("paddle", file, device="GPU" if config.use_gpu() else "CPU")
        if id(config) in asked_at:
            model.update(asked="GPU", asked_at=asked_at.pop(id(config)))
        hooks.tag(predictor, model)
        hooks.blocking(type(predictor), "run zero_copy_run", outputs=outputs)

    def outputs(predictor: Any) -> list[Any]:
        names = predictor.get_output_names()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in names]

    @functools.lru_cache(maxsize=256)
    def layer(network: Any) -> Model | None:
        device = paddle.get_device().upper()
        model = Model("paddle", None, type(network).__name__, device=device)
        model.synchronize = None if device == "CPU" else paddle.device.synchronize
        return model if network.parameters() else None

    hooks.after(inference.Config, "enable_use_gpu", wants_a_gpu)
    hooks.asks(inference.Config, "enable_use_gpu", "paddle", lambda *_, **__: "GPU")
    hooks.loads(inference, "create_predictor", opened)
    hooks.blocking(paddle.nn.Layer, "__call__", layer, replay=False)


def _ncnn(hooks: Hooks, ncnn: Any) -> None:
    asked_at: dict[int, Any] = {}

    def opened(_: Any, net: Any, *args: Any, **keywords: Any) -> None:
        model = Model("ncnn", file_among(*args, **keywords), device="CPU")
        if id(net) in asked_at:
            model.update(asked="VULKAN", asked_at=asked_at.pop(id(net)))
        if net.opt.use_vulkan_compute and getattr(ncnn, "get_gpu_count", int)():
            model.update(device="VULKAN")
        hooks.tag(net, model)

    def load(call: Any, args: Any, keywords: Any) -> Any:
        """Loading turns the option off if there is no such device."""
        if args[0].opt.use_vulkan_compute:
            asked_at[id(args[0])] = hooks.place()
        return call(*args, **keywords)

    hooks.wrap(ncnn.Net, "load_param", load)
    hooks.loads(ncnn.Net, "load_param", opened)
    hooks.loads(ncnn.Net, "load_model")
    hooks.after(ncnn.Net, "create_extractor", hooks.inherit)
    hooks.blocking(ncnn.Extractor, "extract", replay=False)  # A second call reads a cache.


LIBRARIES: dict[str, Callable[[Hooks, Any], None]] = {
    "queue": _queue("Queue", "put", lambda queue: queue.qsize()),
    "multiprocessing.queues": _queue("Queue", "put", lambda queue: queue.qsize()),
    "multiprocessing.pool": _queue("Pool", "apply_async", lambda pool: len(pool._cache)),
    "concurrent.futures.thread": _queue(
        "ThreadPoolExecutor", "submit", lambda pool: pool._work_queue.qsize()
    ),
    "concurrent.futures.process": _queue(
        "ProcessPoolExecutor", "submit", lambda pool: len(pool._pending_work_items)
    ),
    "openvino": openvino.hook,
    "openvino.runtime": openvino.hook,
    "openvino.inference_engine": openvino.hook_inference_engine,
    "onnxruntime": _onnxruntime,
    "cv2": opencv.hook,
    "PIL.Image": _pillow,
    "torch": pytorch.hook,
    "ultralytics.engine.predictor": _ultralytics,
    "tensorflow": _tensorflow,
    "keras": _keras,
    "tf_keras": _keras,
    "tensorflow.lite.python.interpreter": _tflite,
    "tflite_runtime.interpreter": _tflite,
    "ai_edge_litert.interpreter": _tflite,
    "mediapipe.python.solution_base": _mediapipe_solutions,
    "mediapipe.tasks.python.vision": _mediapipe_tasks,
    "paddle": _paddle,
    "ncnn": _ncnn,
    "tensorrt": tensorrt.hook,
    "pycuda.driver": tensorrt.hook_pycuda,
    "cuda.cudart": tensorrt.hook_cuda_runtime,
    "cuda.bindings.runtime": tensorrt.hook_cuda_runtime,
    "cuda.cuda": tensorrt.hook_cuda_driver,
    "cuda.bindings.driver": tensorrt.hook_cuda_driver,
}
