"""Hooks for OpenCV: its models, and its calls that read, write and show pictures."""

from __future__ import annotations

import contextlib
import numbers
import os
import time
from threading import get_ident
from typing import Any

from .hooks import Hooks, Model, file_among

_LOSSLESS = (".png", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".exr")
_LOSSLESS_CODECS = (b"FFV1", b"HFYU", b"FFVH", b"MPNG", b"PNG ")
_NETWORKS = {
    "dnn_Net": "forward forwardAndRetrieve",
    "dnn_Model": "predict",
    "dnn_DetectionModel": "detect",
    "dnn_ClassificationModel": "classify",
    "dnn_SegmentationModel": "segment",
    "dnn_KeypointsModel": "estimate",
    "dnn_TextDetectionModel": "detect detectTextRectangles",
    "dnn_TextRecognitionModel": "recognize",
    "dnn_superres_DnnSuperResImpl": "upsample upsampleMultioutput",
}
# With the place of `backend_id` among the arguments of `create`. `target_id` follows it.
_FACE_MODELS = {"FaceDetectorYN": ("detect", 6), "FaceRecognizerSF": ("feature", 2)}
_DETECTORS = {
    "CascadeClassifier": "detectMultiScale detectMultiScale2 detectMultiScale3",
    "HOGDescriptor": "detectMultiScale",
}


def hook(hooks: Hooks, cv2: Any) -> None:
    _hook_pictures(hooks, cv2)
    _hook_detectors(hooks, cv2)
    _hook_networks(hooks, cv2)


def saving(*args: Any, **keywords: Any) -> str:
    """The activity of writing a picture, by the name of its file."""
    name = str(args[0] if args else keywords.get("filename") or keywords["ext"])
    return "lossless" if name.lower().endswith(_LOSSLESS) else "encode"


def _hook_pictures(hooks: Hooks, cv2: Any) -> None:
    sources: dict[int, Any] = {}  # By the capture's id: its file, or None for a camera.
    lossless: dict[int, bool] = {}
    painting = [0.0]  # The CPU time of the last waitKey.
    seeks = (cv2.CAP_PROP_POS_MSEC, cv2.CAP_PROP_POS_FRAMES, cv2.CAP_PROP_POS_AVI_RATIO)

    def opened(_: Any, capture: Any, *args: Any, **keywords: Any) -> None:
        source = file_among(*args, **keywords)
        if not (source and os.path.isfile(source)):
            has_an_end = capture.isOpened() and capture.get(cv2.CAP_PROP_FRAME_COUNT) > 0
            source = "" if has_an_end else None
        sources[id(capture)] = source

    def read(call: Any, args: Any, keywords: Any) -> Any:
        if id(args[0]) not in sources:  # The constructor of an immutable class cannot be hooked.
            with contextlib.suppress(Exception):
                opened(None, args[0])
        source = sources.get(id(args[0]), "")
        result = hooks.during("camera" if source is None else "decode", call, args, keywords)
        if result[0] if isinstance(result, tuple) else result:
            number = hooks.answers and args[0].get(cv2.CAP_PROP_POS_FRAMES)
            frame_read("video", source, number, id(args[0]))
        elif source is not None:
            hooks.tell_now("ran out")
        return result

    def read_image(call: Any, args: Any, keywords: Any) -> Any:
        result = hooks.during("decode", call, args, keywords)
        frame_read("image", str([*args, *keywords.values()][0]), 0)
        return result

    def frame_read(kind: str, source: str | None, number: Any, capture: int = 0) -> None:
        hooks.position[get_ident()] = source and f"{os.path.basename(source)} {number}"
        hooks.tell_now("read", get_ident(), kind, source, capture)

    def writer_opened(_: Any, writer: Any, *args: Any, **keywords: Any) -> None:
        given = (*args, *keywords.values())
        codes = (n.to_bytes(4, "little") for n in given if isinstance(n, int) and n > 0)
        lossless[id(writer)] = any(code.upper() in _LOSSLESS_CODECS for code in codes)

    def key(call: Any, args: Any, keywords: Any) -> Any:
        """waitKey paints for about as long as it last did, and then polls for what is left."""
        delay = args[0] if args else keywords.get("delay", 0)
        if not isinstance(delay, numbers.Real) or delay <= 1:
            return hooks.during("window" if delay == 1 else "user", call, args, keywords)
        now, clock = time.perf_counter(), time.thread_time()
        hooks.pause = now + painting[0], now + float(delay) / 1000
        result = hooks.during("key", call, args, keywords)
        painting[0] = time.thread_time() - clock
        return result

    def shrunk(result: Any, src: Any, *_: Any, **__: Any) -> None:
        if src.dtype.kind == "f" and src.size >= 1.5 * result.size:
            hooks.tell_once("shrank floats")

    hooks.loads(cv2.VideoCapture, "__init__ open", opened)
    hooks.wrap(cv2.VideoCapture, "read grab", read)
    hooks.mark(cv2.VideoCapture, "retrieve", "decode")
    hooks.mark(cv2.VideoCapture, "set", lambda _, propId, value: "seek" if propId in seeks else "")
    hooks.wrap(cv2, "imread", read_image)
    hooks.mark(cv2, "imdecode", "decode")
    hooks.loads(cv2.VideoWriter, "__init__ open", writer_opened)
    hooks.mark(
        cv2.VideoWriter, "write", lambda w, image: "lossless" if lossless.get(id(w)) else "encode"
    )
    hooks.mark(cv2, "imwrite imencode", saving)
    hooks.mark(cv2, "imshow pollKey namedWindow", "window")
    hooks.wrap(cv2, "waitKey waitKeyEx", key)
    hooks.after(cv2, "resize", shrunk)
    hooks.after(cv2.dnn, "blobFromImage", shrunk)


def _hook_detectors(hooks: Hooks, cv2: Any) -> None:
    def opened(_: Any, detector: Any, *args: Any, **keywords: Any) -> None:
        file, name = file_among(*args, **keywords), type(detector).__name__
        hooks.tag(detector, Model("opencv", file, name, device="CPU", classical=True))

    def describe(detector: Any) -> Model:
        if not hooks.model_of(detector):
            opened(None, detector)
        return hooks.tagged[id(detector)]

    for name, methods in _DETECTORS.items():
        hooks.loads(getattr(cv2, name, None), "__init__ load", opened)
        hooks.blocking(getattr(cv2, name, None), methods, describe)


def _hook_networks(hooks: Hooks, cv2: Any) -> None:
    def describe(net: Any) -> Model:
        if not hooks.model_of(net):
            read(net)
        return hooks.tagged[id(net)]

    def read(net: Any, *args: Any, **keywords: Any) -> None:
        inside = next(filter(None, map(hooks.model_of, args[:1])), None)
        is_wrapper = inside and isinstance(args[0], cv2.dnn_Net)
        own = Model("opencv", file_among(*args, **keywords), device="CPU")
        hooks.tag(net, inside if is_wrapper else own)

    def read_into(_: Any, net: Any, *args: Any, **keywords: Any) -> None:
        read(net, *args, **keywords)

    def name_of(kind: str, number: int) -> str:
        names = (name for name in dir(cv2.dnn) if name.startswith(f"DNN_{kind}_"))
        return next((n.split("_", 2)[2] for n in names if getattr(cv2.dnn, n) == number), "CPU")

    def aim(net: Any, **choice: int) -> None:
        """OpenCV goes back to the CPU without an error if it lacks the target."""
        model = describe(net)
        model.update(**choice)
        backend, target = model.facts.get("backend", 0), model.facts.get("target", 0)
        asked = ran = name_of("TARGET", target)
        if asked == "CPU" and name_of("BACKEND", backend) == "CUDA":
            asked = "CUDA"
        available: Any = ()
        with contextlib.suppress(cv2.error):
            available = cv2.dnn.getAvailableTargets(backend)
        if target not in available or (ran.startswith("OPENCL") and int(cv2.__version__[0]) >= 5):
            ran = "CPU"
        model.update(device=ran.replace("_FP16", ""), precision="f16" if "16" in ran else None)
        model.update(asked=asked.replace("_FP16", ""), asked_at=hooks.place())

    def given(_: Any, net: Any, blob: Any, *__: Any, **___: Any) -> None:
        describe(net).inputs = blob

    def hook_face_model(name: str, method: str, place: int) -> None:
        def created(net: Any, *args: Any, **keywords: Any) -> None:
            read(net, *args, **keywords)
            backend, target = (*args[place : place + 2], 0, 0)[:2]
            backend, target = keywords.get("backend_id", backend), keywords.get("target_id", target)
            aim(net, backend=backend, target=target)

        hooks.loads(cv2, f"{name}_create", created)
        hooks.loads(getattr(cv2, name, None), "create", created)
        hooks.blocking(getattr(cv2, name, None), method, describe)

    readers = " ".join(name for name in dir(cv2.dnn) if name.startswith("readNet"))
    hooks.loads(cv2.dnn, readers, read)
    hooks.after(cv2.dnn_Net, "setInput", given)
    for name, methods in _NETWORKS.items():
        kind = getattr(cv2, name, None)
        hooks.blocking(kind, methods, describe)
        hooks.loads(kind, "readModel" if "superres" in name else "__init__", read_into)
        hooks.after(
            kind, "setPreferableBackend", lambda _, net, backendId: aim(net, backend=backendId)
        )
        hooks.after(kind, "setPreferableTarget", lambda _, net, targetId: aim(net, target=targetId))
    for name, (method, place) in _FACE_MODELS.items():
        hook_face_model(name, method, place)
