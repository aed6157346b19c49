"""The settings beside a Hugging Face model, as the facts that `recorded` lists.

A processor's file holds only what differs from its class's defaults, and some classes have steps
of their own. Both are restated here, so that an export needs no transformers. Tests compare each
with the real class.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from perfkit.paths import read_text

Facts = dict[str, Any]

FILES = ("config.json", "preprocessor_config.json", "processor_config.json")
NEAREST, BILINEAR, BICUBIC = 0, 2, 3  # Pillow's numbers for its filters.
_SOFTMAX_DETECTORS = ("detr", "yolos", "table-transformer")

_HALF = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_OPENAI = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_CROPS = {"do_center_crop": True, "crop_size": 224, "size": {"shortest_edge": 224}}
_DETR = {**_IMAGENET, "resample": BILINEAR, "size": {"shortest_edge": 800, "longest_edge": 1333}}


def _square(side: int) -> Facts:
    return {"size": {"width": side, "height": side}}


_MOBILENET = {**_HALF, **_CROPS, "size": {"shortest_edge": 256}, "resample": BILINEAR}
PROCESSORS: dict[str, Facts] = {
    "Beit": {**_HALF, **_square(224), "crop_size": 224},
    "Bit": {**_OPENAI, **_CROPS},
    "CLIP": {**_OPENAI, **_CROPS},
    "ConditionalDetr": _DETR,
    "ConvNext": {**_HALF, "size": {"shortest_edge": 384}, "crop_pct": 0.875},
    "DeformableDetr": _DETR,
    "DeiT": {**_HALF, **_CROPS, **_square(256)},
    "Detr": _DETR,
    "EfficientNet": {**_HALF, **_square(346), "crop_size": 289, "include_top": True},
    "Levit": {**_IMAGENET, **_CROPS},
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "MobileViT": {**_CROPS, "crop_size": 256, "do_flip_channel_order": True},
    "Perceiver": {**_IMAGENET, **_CROPS, **_square(224), "crop_size": 256},
    "PoolFormer": {**_IMAGENET, **_CROPS, "crop_pct": 0.9},
    "Pvt": {**_IMAGENET, **_square(224)},
    "RTDetr": {**_IMAGENET, **_square(640), "resample": BILINEAR, "do_normalize": False},
    "Segformer": {**_IMAGENET, **_square(512), "resample": BILINEAR},
    "Siglip": {**_HALF, **_square(224)},
    "ViT": {**_HALF, **_square(224), "resample": BILINEAR},
    "Yolos": _DETR,
}


def read(path: Path) -> Facts:
    return json.loads(read_text(path, "model's settings")) if path.is_file() else {}


def of_config(config: Facts) -> Facts:
    """From config.json."""
    if "pretrained_cfg" in config:
        return _of_timm(config)
    kind, task = "".join(config.get("architectures") or ()), None
    if "ForImageClassification" in kind:
        task = "classification"
    elif "ForObjectDetection" in kind:
        task = "detr" if config.get("model_type") in _SOFTMAX_DETECTORS else "detr-sigmoid"
    elif kind.endswith(("Model", "ModelWithProjection")):
        return {"task": "embedding"}
    multi_label = config.get("problem_type") == "multi_label_classification"
    return {"task": task, "labels": config.get("id2label"), "multi_label": multi_label or None}


def _of_timm(config: Facts) -> Facts:
    steps = config["pretrained_cfg"]
    filters = {"nearest": NEAREST, "bilinear": BILINEAR}
    squashed = steps.get("crop_mode") == "squash"
    return {
        "task": "embedding" if config.get("num_classes") == 0 else "classification",
        "labels": config.get("label_names") or config.get("id2label"),
        "color": "rgb",
        "mean": np.round(np.multiply(steps["mean"], 255), 4),
        "scale": np.round(np.multiply(steps["std"], 255), 4),
        "size": (steps["input_size"][2], steps["input_size"][1]),
        "resample": filters.get(steps.get("interpolation"), BICUBIC),
        "resize": "stretch" if squashed else "crop",
        "rounds_crop": True,
        "stretch_share" if squashed else "crop_share": min(1.0, steps.get("crop_pct") or 0.875),
    }


def of_processor(saved: Facts) -> Facts:
    """From preprocessor_config.json, or from processor_config.json, which nests the same."""
    saved = saved.get("image_processor", saved)
    named = saved.get("image_processor_type") or saved.get("feature_extractor_type") or ""
    kind = re.sub(r"(ImageProcessor|FeatureExtractor)\w*", "", named)
    if kind not in PROCESSORS and not saved.keys() & {"image_mean", "size", "do_rescale"}:
        return {}
    defaults = {"resample": BICUBIC, **PROCESSORS[kind]} if kind in PROCESSORS else {}
    config = defaults | {key: value for key, value in saved.items() if value is not None}
    if isinstance(config.get("size"), int) and "width" in defaults.get("size", ()):
        config |= _square(config["size"])
    facts = {"resample": int(config.get("resample", BILINEAR)), **_scaling(kind, config)}
    needed = {"do_normalize", "do_rescale", *(_HALF if saved.get("do_normalize") else ())}
    if kind not in PROCESSORS and not needed <= saved.keys():
        facts["guessed"] = ["color", "mean", "scale"]  # Its class's defaults are not known.
    return facts | {"resize": "stretch"} | (_fitting(kind, config) if config.get("size") else {})


def _scaling(kind: str, config: Facts) -> Facts:
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    mean, std = 0, 1
    if config.get("do_normalize", True) and kind != "MobileViT":
        mean, std = config.get("image_mean", 0), config.get("image_std", 1)
    if config.get("rescale_offset") and config.get("do_rescale", True):
        mean = np.add(mean, 1)
    if config.get("include_top"):  # EfficientNet's divides a second time.
        std = np.multiply(std, config["image_std"])
    return {
        "color": "bgr" if config.get("do_flip_channel_order") else "rgb",
        "mean": np.round(np.divide(mean, factor), 4),
        "scale": np.round(np.divide(std, factor), 4),
    }


def _fitting(kind: str, config: Facts) -> Facts:
    """The input's size, and how a picture is fitted to it."""
    size = config["size"] if isinstance(config["size"], dict) else {"shortest_edge": config["size"]}
    if size.get("max_height") and config.get("do_pad") and config.get("pad_size"):
        return {"size": _sides(config["pad_size"]), "resize": "letterbox-top-left"}
    if size.get("max_height"):  # It takes any proportion, as do those with a longest edge.
        width = min(size["max_width"], size["max_height"] * 4 / 3)
        return {"size": (round(width / 32) * 32, round(width * 3 / 4 / 32) * 32)}
    width, height = _sides(size)
    if config.get("do_center_crop") and config.get("crop_size"):
        crop = _sides(config["crop_size"])
        if kind == "Perceiver":  # It cuts first, and resizes after.
            return {"size": (width, height), "resize": "crop", "crop_share": height / crop[1]}
        share = {"Levit": 224 / 256, "PoolFormer": config.get("crop_pct")}.get(kind)
        if share or not size.get("width"):
            resized = int(height / (share or 1))
            return {"size": crop, "resize": "crop", "crop_share": min(1.0, crop[1] / resized)}
        return {"size": crop, "stretch_share": min(1.0, crop[1] / height)}
    if config.get("crop_pct") and width < 384:  # Larger pictures are stretched.
        return {"size": (width, height), "resize": "crop", "crop_share": config["crop_pct"]}
    if config.get("max_size") or size.get("longest_edge"):
        return {"size": (round(height * 4 / 3 / 32) * 32, height)}
    return {"size": (width, height)}


def _sides(value: Any) -> tuple[int, int]:
    if not isinstance(value, dict):
        return int(value), int(value)
    width, height = (int(value.get(side) or value["shortest_edge"]) for side in ("width", "height"))
    return width, height
