"""The models that perfkit knows by name, each pinned to a revision and a checksum."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perfkit.engine import storage
from perfkit.engine.errors import DownloadError
from perfkit.engine.task import IMAGENET_MEAN, IMAGENET_SCALE
from perfkit.models import download, files
from perfkit.paths import home

DETECTOR = "detr-resnet-50"
CLASSIFIER = "resnet-18"
SMALL_DETECTOR = "person-detection-0200"
# Part of each built file's name. Raise it when one of `graphs` changes, so that it is built again.
GRAPHS_VERSION = 2
# These need no converter, since perfkit builds their graphs itself.
HUB_NAMES = {"facebook/detr-resnet-50": DETECTOR, "timm/resnet18.a1_in1k": CLASSIFIER}
IMAGENET = {"color": "rgb", "mean": IMAGENET_MEAN, "scale": IMAGENET_SCALE}
RAW_BGR = {"color": "bgr", "mean": 0, "scale": 1}


@dataclass(frozen=True)
class Entry:
    """A catalog model. `sources` maps each file's address to its SHA-256, its own file first."""

    task: str
    credit: str
    sources: Mapping[str, str]
    settings: Mapping[str, Any] = field(default_factory=dict)
    size: tuple[int, int] | None = None  # Width and height, for a model that leaves them open.


def _super_resolution(repo: str, commit: str, file: str, sha256: str) -> Entry:
    address = f"https://raw.githubusercontent.com/{repo}/{commit}/{file}"
    luma = {"mean": 0, "scale": 255, "resize": "stretch"}
    return Entry("super-resolution", f"{repo}, Apache-2.0", {address: sha256}, luma, (232, 155))


_SSDLITE = (
    "hf:katuni4ka/ssdlite_mobilenet_v2_fp16/ssdlite_mobilenet_v2_fp16.{}"
    "@0a2b9ed3ae647216fe0e6147b4560f0dd3db456a"
)

_PERSON = (
    "https://storage.openvinotoolkit.org/repositories/open_model_zoo/2021.4/models_bin/2/"
    "person-detection-0200/FP16/person-detection-0200.{}"
)

CATALOG = {
    SMALL_DETECTOR: Entry(
        "ssd",
        "Intel's Open Model Zoo, Apache-2.0",
        {
            _PERSON.format("xml"):
                "a23f88164c2ae6e1d5ba8e367eaf6ea985d3d90c55e1e484ff66c854838311b2",
            _PERSON.format("bin"):
                "4d02a1f26826350395c7271034925d9f4c75adb109de12d0c03f77276ae810cf",
        },
        {**RAW_BGR, "resize": "stretch", "labels": ["person"]},
    ),
    DETECTOR: Entry(
        "detr",
        "facebook/detr-resnet-50, Apache-2.0",
        {
            "hf:facebook/detr-resnet-50/model.safetensors@1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b":
                "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
        },
        {**IMAGENET, "resize": "stretch", "labels": "coco-91", "threshold": 0.8},
    ),
    CLASSIFIER: Entry(
        "classification",
        "timm/resnet18.a1_in1k, Apache-2.0",
        {
            "hf:timm/resnet18.a1_in1k/model.safetensors@491b427b45c94c7fb0e78b5474cc919aff584bbf":
                "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        },
        {**IMAGENET, "resize": "crop", "labels": "imagenet"},
    ),
    "ssdlite-mobilenet-v2": Entry(
        "ssd",
        "TensorFlow's model, as IR in katuni4ka/ssdlite_mobilenet_v2_fp16",
        {
            _SSDLITE.format("xml"):
                "7e3e2a9acb7c780c75943da982740c372a37459d790d270a98635f3a7663147a",
            _SSDLITE.format("bin"):
                "e9ae61499b401144f6fa3bc08785d55bdfbb8ab706b58c870755830cc04663d3",
        },
        {**RAW_BGR, "resize": "stretch", "labels": "coco-91"},
    ),
    "yolox-nano": Entry(
        "yolox",
        "Megvii-BaseDetection/YOLOX, Apache-2.0",
        {
            "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_nano.onnx":
                "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
        },
        {**RAW_BGR, "resize": "letterbox-top-left", "labels": "coco-80"},
    ),
    "espcn-x4": _super_resolution(
        "fannymonori/TF-ESPCN",
        "5c628eca82028161a53e1265cc3a5b571ab8625f",
        "export/ESPCN_x4.pb",
        "e403f06309229cf36009cd8fb0da032ba7643fae9f15cf94fe562e8edf8fef47",
    ),
    "fsrcnn-x4": _super_resolution(
        "Saafke/FSRCNN_Tensorflow",
        "6a4812c4ef1c4f5947d79beafa32a05a6eb4a94d",
        "models/FSRCNN_x4.pb",
        "5c68d18db561aed8ead4ffedf1b897ea615baaf60ebf6c35f8e641f8fa4a21bf",
    ),
    "lapsrn-x4": _super_resolution(
        "fannymonori/TF-LapSRN",
        "fc51c90af1b5801a357abc919160d7ff4f24b997",
        "export/LapSRN_x4.pb",
        "d3e95c93cafae5ce5a8ed57ce9abf07f2de58da8c5d6d656b766774969835ee2",
    ),
}  # fmt: skip


def first_at_hand(name: str, fallback: str) -> tuple[str, str | None]:
    """A catalog name, or `fallback` and a line that says so if it cannot be downloaded."""
    try:
        if name in CATALOG:
            fetch(name)
    except DownloadError:
        return fallback, f"{name} cannot be downloaded here, so {fallback} takes its place."
    return name, None


def fetch(name: str) -> Path:
    """The model's file, downloaded and built if this is the first time."""
    folder = home() / "models" / name
    built = folder / f"{name}-v{GRAPHS_VERSION}.onnx"
    checksum = built.with_suffix(".sha256")
    if built.is_file() and checksum.is_file() and checksum.read_text() == files.sha256(built):
        return built
    path, *_ = (
        download.fetch(source, folder / source.partition("@")[0].rpartition("/")[2], sha256)
        for source, sha256 in CATALOG[name].sources.items()
    )
    if path.suffix != ".safetensors":
        return path
    from safetensors.numpy import load_file

    from perfkit.models.graphs import detr_resnet50, resnet18

    build = {DETECTOR: detr_resnet50, CLASSIFIER: resnet18}[name]
    with storage.writing(built) as draft:
        draft.write_bytes(build(load_file(path)).SerializeToString())
    storage.write_text(checksum, files.sha256(built), overwrite=True)
    return built
