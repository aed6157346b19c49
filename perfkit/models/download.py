"""Fetching files into perfkit's home. What is there already needs no network."""

import contextlib
import inspect
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from perfkit.engine import storage
from perfkit.engine.errors import DownloadError, ModelError, short_message
from perfkit.models import files, hub_settings
from perfkit.paths import home
from perfkit.progress import Bar

_REFERENCE = re.compile(r"hf:([\w.-]+/[\w.-]+)/([^@\\:]+)(?:@([\w.-]+))?")


class CalmBar(Bar):
    """A download's bar. It ignores the looks that the downloading library asks for."""

    def __init__(self, *_: Any, **options: Any) -> None:
        options = {k: options[k] for k in ("desc", "total", "initial") if k in options}
        super().__init__(unit="B", unit_scale=True, **options)


def is_offline() -> bool:
    return os.environ.get("PERFKIT_OFFLINE", "").strip().lower() not in ("", "0", "false", "no")


def fetch(source: str, target: Path, sha256: str | None = None) -> Path:
    """Fetch an address or an `hf:` reference, unless `target` is there with the right checksum.

    A file with that checksum in the folder PERFKIT_MODELS, or the file in the user's own
    Hugging Face cache, is copied instead.
    """
    if target.is_file() and (sha256 is None or files.sha256(target) == sha256):
        return target
    local = _in_models_folder(sha256, target.name) if sha256 else None
    local = local or _in_hub_cache(source, sha256)
    if local:
        with storage.writing(target) as draft:
            shutil.copyfile(local, draft)
        return target
    address = _address(source)
    if is_offline():
        folder = ", or anywhere in the folder PERFKIT_MODELS" if sha256 else ""
        raise DownloadError(
            f"Could not download {target.name}: PERFKIT_OFFLINE is set. Unset it, or save "
            f"{address} as {target}{folder}"
        )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as folder:
            draft = _download(source, Path(folder), target.name)
            if what := files.failed_download(draft):
                raise ValueError(f"what came is {what.partition('.')[0]}")
            if sha256 and files.sha256(draft) != sha256:
                raise ValueError(f"what came does not have the SHA-256 checksum {sha256}")
            storage.commit(draft, target)
    except Exception as error:  # The HTTP libraries share no base class.
        refuse_if_gated(error, source)
        raise DownloadError(
            f"Could not download {target.name}: {short_message(error.__cause__ or error)}. "
            "Check the name, the network and the disk. "
            f"To do it by hand, save {address} as {target}"
        ) from error
    return target


def refuse_if_gated(error: Exception, name: str) -> None:
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError):
        raise DownloadError(
            f"{name} is in a gated repository. Accept its terms on its page at huggingface.co, "
            "and then log in with `hf auth login`, or set HF_TOKEN."
        ) from error


def fetch_reference(reference: str) -> Path:
    """Fetch `hf:owner/repo/file[@revision]`, with its weights and its settings."""
    repo, name, revision = _parse(reference)
    files.check_suffix(name)
    root = home() / "hub" / repo / revision
    is_new = not (root / name).is_file()
    path = fetch(reference, root / name)
    for settings in hub_settings.FILES if is_new else ():
        with contextlib.suppress(DownloadError):  # Many repositories have none.
            fetch(f"hf:{repo}/{settings}@{revision}", root / settings)
    for weights in files.weight_files(path):
        fetch(f"hf:{repo}/{Path(os.path.relpath(weights, root)).as_posix()}@{revision}", weights)
    return path


def _in_models_folder(sha256: str, name: str) -> Path | None:
    """The file with this checksum, under any name. Those of the expected kind are tried first."""
    if not (chosen := os.environ.get("PERFKIT_MODELS")):
        return None
    if not (folder := storage.absolute(chosen)).is_dir():
        raise ModelError(f"PERFKIT_MODELS is {chosen}, which is not a folder. Correct or unset it.")
    suffix = Path(name).suffix
    for path in sorted(folder.rglob("*"), key=lambda p: (p.name != name, p.suffix != suffix)):
        with contextlib.suppress(OSError):
            if path.is_file() and files.sha256(path) == sha256:
                return path
    return None


def _in_hub_cache(source: str, sha256: str | None) -> Path | None:
    if not source.startswith("hf:"):
        return None
    from huggingface_hub import try_to_load_from_cache

    repo, name, revision = _parse(source)
    found = try_to_load_from_cache(repo, name, revision=revision)
    right = isinstance(found, str) and (sha256 is None or files.sha256(Path(found)) == sha256)
    return Path(str(found)) if right else None


def _parse(reference: str) -> tuple[str, str, str]:
    match = _REFERENCE.fullmatch(reference)
    if not match or {"", ".", ".."} & {*f"{match[1]}/{match[2]}".split("/"), match[3]}:
        raise ModelError(
            f"{reference} is not a whole reference. Expected hf:owner/repo/file, such as "
            "hf:owner/repo/model.onnx, with @revision after it if you wish."
        )
    return match[1], match[2], match[3] or "main"


def _address(source: str) -> str:
    if not source.startswith("hf:"):
        return source
    repo, name, revision = _parse(source)
    return f"https://huggingface.co/{repo}/resolve/{revision}/{name}"


def from_hub(repo: str, file: str, **options: Any) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    # The releases that transformers 4 needs show their own bar.
    if "tqdm_class" in inspect.signature(hf_hub_download).parameters:
        options["tqdm_class"] = CalmBar
    return Path(hf_hub_download(repo, file, **options))


def _download(source: str, folder: Path, name: str) -> Path:
    if source.startswith("hf:"):
        repo, file, revision = _parse(source)
        return from_hub(repo, file, revision=revision, local_dir=folder)
    import pooch

    with CalmBar(desc=name) as bar:
        pooch.HTTPDownloader(progressbar=_Quietly(bar), timeout=30)(source, folder / name, None)
    return folder / name


class _Quietly:
    """The progress bar that pooch expects. Its final reset and refill would flicker."""

    def __init__(self, bar: CalmBar) -> None:
        self._bar, self.total = bar, 0

    def update(self, count: int) -> None:
        self._bar.total = self.total or None
        self._bar.update(count)

    def reset(self) -> None:
        self._bar.close()

    close = reset
