"""The files of a model: what they really are, and a hash of what they hold."""

import hashlib
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

from perfkit.engine.errors import ModelError, short_message

SUFFIXES = (".xml", ".onnx", ".pb", ".tflite")

_PYTORCH = (
    "a PyTorch checkpoint, which perfkit never unpickles. Export it with torch.onnx.export "
    "(for Ultralytics: yolo export format=onnx), or load it yourself and pass the module"
)
_TENSORRT = "a TensorRT engine, which only TensorRT runs. Pass the ONNX file it was built from"
_CAFFE = "a Caffe model, which OpenVINO no longer reads. Convert it to ONNX first"
_KERAS = "a Keras model. Export it as TFLite or ONNX, or pass openvino.convert_model(model)"
_ELSEWHERE = {
    **dict.fromkeys((".pt", ".pth", ".ckpt", ".pkl", ".torchscript", ".pt2"), _PYTORCH),
    **dict.fromkeys((".engine", ".trt", ".plan"), _TENSORRT),
    **dict.fromkeys((".caffemodel", ".prototxt"), _CAFFE),
    **dict.fromkeys((".h5", ".keras"), _KERAS),
    ".safetensors": "weights without a graph. Pass their folder, or the Hugging Face name",
    ".bin": "weights without a graph. For OpenVINO IR, pass the .xml file of the same name",
}
KNOWN_SUFFIXES = (*SUFFIXES, *_ELSEWHERE)


def check_suffix(name: str) -> None:
    suffix = Path(name).suffix.lower()
    if suffix not in SUFFIXES:
        what = _ELSEWHERE.get(suffix, f"not a model file. Expected {', '.join(SUFFIXES)}")
        raise ModelError(f"{name} is {what}.")


def failed_download(path: Path) -> str | None:
    """What a file is, if it is one of the things that failed downloads leave behind."""
    with path.open("rb") as file:
        head = file.read(256).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the file itself. Run `git lfs pull`"
    if head.startswith((b"<!doctype html", b"<html")):
        return "an HTML page. Download it again through the raw or direct link"
    return None


def files_of(path: Path) -> tuple[Path, ...]:
    """The model's file and those that hold its weights, each checked for the usual mishaps."""
    check_suffix(path.name)
    try:
        if path.stat().st_size == 0:
            raise ModelError(f"{path} is empty (0 bytes). Copy or download it again.")
        _check(path)
        others = weight_files(path)
        for other in others:
            if not other.is_file():
                raise ModelError(
                    f"{path.name} keeps its weights in {other.name}, which is missing. "
                    f"Put it in {other.parent}."
                )
            _check(other)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {short_message(error)}. Check the path.") from error
    return (path, *others)


def weight_files(path: Path) -> list[Path]:
    """Where a model says that its weights are, if not in itself."""
    finder = {".xml": _ir_weights, ".onnx": _onnx_weights}.get(path.suffix.lower())
    return finder(path) if finder else []


def _check(path: Path) -> None:
    if what := failed_download(path):
        raise ModelError(f"{path} is {what}.")


def _ir_weights(path: Path) -> list[Path]:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ModelError(f"{path} is not whole XML ({error}). Copy it again.") from error
    version = root.get("version", "")
    if root.tag != "net" or not version.isdecimal():
        raise ModelError(f"{path} is XML, but not OpenVINO IR. Check that it is the right file.")
    if int(version) < 10:
        raise ModelError(
            f"{path} is IR version {version}; OpenVINO reads version 10 and later. "
            "Convert the original model again, with `perfkit convert`."
        )
    weights = path.with_suffix(".bin")
    return [weights] if weights.exists() or root.find(".//layer[@type='Const']") is not None else []


def _onnx_weights(path: Path) -> list[Path]:
    # Parsing a large model takes long, so look first for the key that external data must have.
    marker, seen = b"\n\x08location", b""
    with path.open("rb") as file:
        while marker not in seen:
            if not (block := file.read(2**20)):
                return []
            seen = seen[-len(marker) :] + block
    import onnx
    from onnx.external_data_helper import _get_all_tensors

    try:
        tensors = list(_get_all_tensors(onnx.load(path, "protobuf", load_external_data=False)))
    except Exception as error:
        raise ModelError(
            f"{path} is not whole ONNX ({short_message(error)}). Copy it again."
        ) from error
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return sorted({path.parent / entry.value for entry in entries if entry.key == "location"})


def sha256(path: Path) -> str:
    stat = path.stat()
    # A file written moments ago can change again without its timestamps moving.
    fresh = time.time() - max(stat.st_mtime, stat.st_ctime) < 2
    digest = _sha256.__wrapped__ if fresh else _sha256
    return digest(path, (stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=64)
def _sha256(path: Path, _stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_hash(files: Iterable[Path]) -> str:
    try:
        return hashlib.sha256("".join(map(sha256, files)).encode()).hexdigest()
    except OSError as error:
        raise ModelError(
            f"Cannot read {error.filename}: {short_message(error)}. Load the model again."
        ) from error
