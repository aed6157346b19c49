"""Hugging Face models by name. No code of a repository is run, and nothing is unpickled."""

import contextlib
import json
import os
import posixpath
import re
import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from perfkit import artifacts
from perfkit.engine import storage
from perfkit.engine.errors import (
    DownloadError,
    FileError,
    MissingPackage,
    ModelError,
    installed,
    short_message,
    warn,
)
from perfkit.engine.requests import ports_of
from perfkit.models import download, files, hub_settings, ir, recorded
from perfkit.paths import home, read_text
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
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    match = _NAME.fullmatch(name)
    assert match
    folder, names = _cached(*match.groups()) or _downloaded(name, *match.groups())
    if not (export := _export_among(names)):
        return converted(folder, name)
    return _without_mask(_beside_its_weights(folder / export, folder), folder)


def holds_weights(folder: Path) -> bool:
    """Whether it is a model as `save_pretrained` writes it."""
    return (folder / "config.json").is_file() and any(folder.glob("*.safetensors"))


def _export_among(names: Sequence[str]) -> str | None:
    """The plainest export. Those beside it are mostly quantised copies, with longer names."""
    exports = [name for name in names if name.endswith((".onnx", ".xml"))]
    exports = [n for n in exports if not n.endswith(".xml") or n[:-3] + "bin" in names]
    return min(exports, key=lambda n: (Path(n).name not in _USUAL, len(n), n), default=None)


def _wanted(names: Sequence[str]) -> list[str]:
    """Of a repository's files, those that hold the model to load, with its settings before them."""
    if export := _export_among(names):
        stem = export.rpartition(".")[0]
        own = (f"{stem}.bin", f"{stem}.data")
        weights = [name for name in names if name.startswith(export) or name in own]
    else:
        pattern = r"model[\w-]*\.safetensors(\.index\.json)?"
        weights = [name for name in names if re.fullmatch(pattern, name)]
    return [*(name for name in hub_settings.FILES if name in names), *weights] if weights else []


def _listing(repo: str, commit: str) -> Path:
    """Where the names of all its files are kept. The hub's cache holds only those once used."""
    return home() / "hub" / repo / f"{commit}.json"


def _downloaded(name: str, repo: str, revision: str | None) -> tuple[Path, list[str]]:
    """The repository's folder in the user's own hub cache, and the names of all its files."""
    import huggingface_hub as hub

    if download.is_offline():
        return _as_far_as_cached(name, repo, revision, "PERFKIT_OFFLINE is set; unset it")
    try:
        names = hub.list_repo_files(repo, revision=revision)
    except Exception as error:  # The HTTP libraries share no base class.
        download.refuse_if_gated(error, name)
        problem = f"{short_message(error)}. Check the name and the network"
        return _as_far_as_cached(name, repo, revision, problem)
    if not (wanted := _wanted(names)):
        raise ModelError(
            f"{repo} has no ONNX, OpenVINO or safetensors file, and perfkit never unpickles "
            "weights. Export the model to ONNX yourself."
        )
    if not _export_among(names):
        _require_converter(repo)  # Before the download.
    try:
        for each in wanted:
            path = download.from_hub(repo, each, revision=revision)
            if each.endswith(".onnx"):  # Its weights may have any name.
                folder = os.path.dirname(each)
                beside = (f.relative_to(path.parent).as_posix() for f in files.weight_files(path))
                wanted += [posixpath.join(folder, file) for file in beside]
    except Exception as error:
        download.refuse_if_gated(error, name)
        raise DownloadError(
            f"{name} could not be fetched from Hugging Face: {short_message(error)}. Check the "
            "network and the disk."
        ) from error
    snapshot = path.parents[each.count("/")]
    with contextlib.suppress(FileError):  # It is then asked for again.
        storage.write_text(_listing(repo, snapshot.name), json.dumps(names), overwrite=True)
    return snapshot, names


def _snapshot(repo: str, revision: str | None) -> Path:
    from huggingface_hub import constants

    root = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    pointer = root / "refs" / (revision or "main")
    return root / "snapshots" / (pointer.read_text().strip() if pointer.is_file() else pointer.name)


def _is_whole(folder: Path, names: Sequence[str]) -> bool:
    wanted = [folder / name for name in _wanted(names)]
    present = bool(wanted) and all(file.exists() for file in wanted)
    return present and all(each.exists() for file in wanted for each in files.weight_files(file))


def _cached(repo: str, revision: str | None) -> tuple[Path, list[str]] | None:
    folder = _snapshot(repo, revision)
    listing = _listing(repo, folder.name)
    names = json.loads(listing.read_text("utf-8")) if listing.is_file() else []
    return (folder, names) if _is_whole(folder, names) else None


def _as_far_as_cached(
    name: str, repo: str, revision: str | None, problem: str
) -> tuple[Path, list[str]]:
    """Without the hub, what another program left in the cache has to do."""
    folder = _snapshot(repo, revision)
    names = [file.relative_to(folder).as_posix() for file in folder.rglob("*")]
    if not _is_whole(folder, names):
        raise DownloadError(
            f"There is no file {name}, and no such model in the Hugging Face cache. It could not "
            f"be fetched: {problem}."
        )
    warn(
        f"Hugging Face could not be asked which files {repo} has, so perfkit takes "
        f"{_wanted(names)[-1]} from your cache. With the network, it may choose another."
    )
    return folder, names


def _beside_its_weights(path: Path, folder: Path) -> Path:
    """The hub's cache holds links, and OpenVINO follows none to an ONNX file's external data."""
    found = files.files_of(path)
    if path.suffix != ".onnx" or len(found) == 1:
        return path

    def make(target: Path) -> None:
        for file in found:
            copy = target / file.relative_to(path.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        _copy_settings(folder, target)

    return artifacts.cached("hub", (path, files.content_hash(found)), make) / path.name


def _require_converter(name: str, *more: str) -> None:
    if not all(map(installed, ("transformers", "torch", *more))):
        raise MissingPackage(
            f"{name} has no ONNX or OpenVINO file, so it has to be converted. "
            'Run: pip install "transformers>=5" torch timm (they are the extra perfkit[hub])'
        )


def converted(folder: Path, name: str) -> Path:
    """An IR of a folder of safetensors, with the repository's settings beside it."""
    is_timms = "pretrained_cfg" in read_text(folder / "config.json", "model's settings")
    _require_converter(name, *(["timm"] if is_timms else []))
    facts = recorded.from_hub_files(folder)
    (task,) = facts["task"].value if "task" in facts else (None,)
    if task not in _AUTO_CLASSES or "size" not in facts:
        raise ModelError(
            f"{name} is not an image classifier, detector or embedding model of transformers or "
            "timm, by its config.json and its processor's settings. Export it to ONNX, and pass "
            "that file."
        )
    weights = sorted(folder.glob("*.safetensors"))
    settings = [folder / each for each in hub_settings.FILES if (folder / each).exists()]
    sources = files.content_hash([*weights, *settings])

    def make(target: Path) -> None:
        with Worker() as worker:  # The libraries print, and take much memory.
            worker.call(_convert, folder, name, task, facts["size"].value, target / "model.xml")
        _copy_settings(folder, target)

    key = RECIPE, sources, metadata.version("transformers"), ov.get_version()
    return artifacts.cached("hub", key, make) / "model.xml"


def _copy_settings(folder: Path, target: Path) -> None:
    for name in hub_settings.FILES:
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(folder / name, target / name)


def _convert(folder: Path, name: str, task: str, size: tuple[int, int], xml: Path) -> None:
    import torch
    import transformers

    config = hub_settings.read(folder / "config.json")
    known = "pretrained_cfg" in config or config.get("model_type") in transformers.CONFIG_MAPPING
    if not known:
        raise ModelError(
            f"{name} needs code of its own, which perfkit never runs. If you trust it, export the "
            "model to ONNX yourself."
        )
    pooling = {"add_pooling_layer": False} if _has_no_pooler(config) else {}
    try:
        network = (
            getattr(transformers, _AUTO_CLASSES[task])
            .from_pretrained(
                folder,
                trust_remote_code=False,
                use_safetensors=True,
                local_files_only=True,
                dtype=torch.float32,
                **pooling,
            )
            .eval()
        )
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
    names = [port.name for port in ports_of(graph.inputs, "input")]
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
