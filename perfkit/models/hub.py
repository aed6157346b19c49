"""Hugging Face models by name. No code of a repository is run, and nothing is unpickled."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from perfkit import artifacts, storage
from perfkit.errors import DownloadError, MissingPackage, ModelError, installed, short_message
from perfkit.models import download, files, ir, recorded
from perfkit.models.download import SETTINGS_FILES
from perfkit.worker import Worker

RECIPE = 1  # Part of the key: raise it when `_convert` changes.
_NAME = re.compile(r"(?:hf:)?(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?")
_USUAL = ("openvino_model.xml", "model.xml", "model.onnx")
_AUTO_CLASSES = {
    "classification": "AutoModelForImageClassification",
    "detr": "AutoModelForObjectDetection",
    "detr-sigmoid": "AutoModelForObjectDetection",
    "embedding": "AutoModel",
}


def is_name(source: str) -> bool:
    """Whether it is `owner/repo`, and not the path of a file or a folder, present or mistyped."""
    if not _NAME.fullmatch(source):
        return False
    is_file = Path(source).suffix.lower() in files.KNOWN_SUFFIXES
    return source.startswith("hf:") or not (is_file or os.path.exists(source))


def fetch(name: str) -> Path:
    """The repository's own ONNX or OpenVINO file, or else an IR that is converted once."""
    folder = _snapshot(name)
    names = [file.relative_to(folder).as_posix() for file in folder.rglob("*")]
    export = _export_among(names)
    return _without_mask(folder / export, folder) if export else converted(folder, name)


def holds_weights(folder: Path) -> bool:
    """Whether it is a model as `save_pretrained` writes it."""
    return (folder / "config.json").is_file() and any(folder.glob("*.safetensors"))


def _export_among(names: Sequence[str]) -> str | None:
    """The plainest export. Those beside it are mostly quantised copies, with longer names."""
    exports = [name for name in names if name.endswith((".onnx", ".xml"))]
    exports = [n for n in exports if not n.endswith(".xml") or n[:-3] + "bin" in names]
    return min(exports, key=lambda n: (Path(n).name not in _USUAL, len(n), n), default=None)


def _snapshot(name: str) -> Path:
    """The repository's folder in the user's own hub cache, with the files that perfkit needs."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub

    match = _NAME.fullmatch(name)
    assert match
    repo, revision = match.groups()
    if found := _cached(repo, revision):
        return found
    if download.is_offline():
        raise DownloadError(
            f"There is no file {name}, and no such model in the Hugging Face cache. "
            "PERFKIT_OFFLINE is set; unset it to download."
        )
    try:
        names = hub.list_repo_files(repo, revision=revision)
        if export := _export_among(names):
            stem = export.rpartition(".")[0]
            wanted = [n for n in names if n.startswith(export) or n == f"{stem}.bin"]
        else:
            wanted = [
                n for n in names if re.fullmatch(r"model[\w-]*\.safetensors(\.index\.json)?", n)
            ]
            if not wanted:
                raise ModelError(
                    f"{repo} has no ONNX, OpenVINO or safetensors file, and perfkit never "
                    "unpickles weights. Export the model to ONNX yourself."
                )
            _require_converter(repo)  # Before the download.
        options: dict[str, Any] = {"revision": revision, "tqdm_class": download.CalmBar}
        for each in [*(n for n in SETTINGS_FILES if n in names), *wanted]:
            path = Path(hub.hf_hub_download(repo, each, **options))
    except (ModelError, MissingPackage):
        raise
    except Exception as error:  # The HTTP libraries share no base class.
        raise DownloadError(
            f"There is no file {name}, and it could not be fetched from Hugging Face: "
            f"{short_message(error)}. Check the name and the network."
        ) from error
    return path.parents[each.count("/")]


def _cached(repo: str, revision: str | None) -> Path | None:
    from huggingface_hub import constants

    root = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    pointer = root / "refs" / (revision or "main")
    folder = (
        root / "snapshots" / (pointer.read_text().strip() if pointer.is_file() else pointer.name)
    )
    names = [file.relative_to(folder).as_posix() for file in folder.rglob("*")]
    if export := _export_among(names):
        return folder if all(f.exists() for f in files.weight_files(folder / export)) else None
    # transformers fetches a model's preprocessing apart from its weights.
    return folder if holds_weights(folder) and SETTINGS_FILES[1] in names else None


def _require_converter(name: str) -> None:
    if not (installed("transformers") and installed("torch")):
        raise MissingPackage(
            f"{name} has no ONNX or OpenVINO file, so it has to be converted. "
            'Run: pip install "transformers>=5" torch timm (they are the extra perfkit[hub])'
        )


def converted(folder: Path, name: str) -> Path:
    """An IR of a folder of safetensors, with the repository's settings beside it."""
    _require_converter(name)
    facts = recorded.from_hub_files(folder)
    (task,) = facts["task"].value if "task" in facts else (None,)
    if task not in _AUTO_CLASSES or "size" not in facts:
        raise ModelError(
            f"{name} is not an image classifier, detector or embedding model of transformers, "
            f"by its {' and '.join(SETTINGS_FILES)}. Export it to ONNX, and pass that file."
        )
    weights = sorted(folder.glob("*.safetensors"))
    sources = files.content_hash([*weights, *(folder / each for each in SETTINGS_FILES)])

    def make(target: Path) -> None:
        with Worker() as worker:  # The libraries print, and take much memory.
            worker.call(_convert, folder, name, task, facts["size"].value, target / "model.xml")
        _copy_settings(folder, target)

    key = RECIPE, sources, metadata.version("transformers"), ov.get_version()
    return artifacts.cached("hub", key, make) / "model.xml"


def _copy_settings(folder: Path, target: Path) -> None:
    for name in SETTINGS_FILES:
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(folder / name, target / name)


def _convert(folder: Path, name: str, task: str, size: tuple[int, int], xml: Path) -> None:
    import torch
    import transformers

    config = json.loads(storage.read_text(folder / "config.json", "model's settings"))
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise ModelError(
            f"{name} needs code of its own, which perfkit never runs. If you trust it, export the "
            "model to ONNX yourself."
        )
    try:
        network = getattr(transformers, _AUTO_CLASSES[task]).from_pretrained(
            folder, trust_remote_code=False, use_safetensors=True, local_files_only=True,
            dtype=torch.float32, **({"add_pooling_layer": False} if _has_no_pooler(config) else {}),
        ).eval()  # fmt: skip
        example = torch.zeros(2, 3, size[1], size[0])  # A batch of one would be traced as fixed.

        def results(pixels: Any) -> dict[str, Any]:
            if hasattr(network, "get_image_features"):  # A model of both images and text.
                found = network.get_image_features(pixel_values=pixels)
                return {"embedding": getattr(found, "pooler_output", found)}
            found = network(pixel_values=pixels)
            if task != "embedding":
                return {key: found[key] for key in ("logits", "pred_boxes") if key in found}
            pooled = found.get("pooler_output")
            return {
                "embedding": found.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
            }

        class Wrapped(torch.nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.network = network

            def forward(self, pixel_values: Any) -> Any:
                return tuple(results(pixel_values).values())

        with torch.no_grad():
            names = list(results(example))
            graph = ov.convert_model(
                Wrapped(), example_input=example, input=[-1, *example.shape[1:]]
            )
    except Exception as error:
        raise ModelError(f"{name} could not be converted: {short_message(error)}.") from error
    graph.input(0).tensor.set_names({"pixel_values"})
    for output, label in zip(graph.outputs, names, strict=True):
        output.tensor.set_names({label})
    ov.save_model(graph, xml, compress_to_fp16=False)


def _has_no_pooler(config: dict[str, Any]) -> bool:
    """ViT's pooling layer is often absent from the weights, and would be filled at random."""
    return config.get("architectures") in (["ViTModel"], ["DeiTModel"])


def _without_mask(path: Path, folder: Path) -> Path:
    """A detector's export with its `pixel_mask` built in. Every pixel of a frame counts."""
    graph, facts = ir.read(path), recorded.from_hub_files(folder)
    names = [port.name for port in ir.ports(graph.inputs, "input")]
    if names != ["pixel_values", "pixel_mask"] or "size" not in facts:
        return path

    def make(target: Path) -> None:
        pixels, mask = graph.get_parameters()
        fixed = [side.get_length() for side in list(mask.partial_shape)[1:] if side.is_static]
        sides = fixed if len(fixed) == 2 else facts["size"].value[::-1]
        ones = ov.opset13.constant(np.ones((1, *sides), mask.element_type.to_dtype()))
        mask.output(0).replace(ones.output(0))
        ov.save_model(ov.Model(graph.get_results(), [pixels]), target / "model.xml", False)
        _copy_settings(folder, target)

    key = RECIPE, files.content_hash(files.files_of(path)), facts["size"].value
    return artifacts.cached("hub", key, make) / "model.xml"
