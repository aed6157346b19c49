"""Isolated environments, built by uv and kept under a hash of their requirements."""

import itertools
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from perfkit import artifacts, storage
from perfkit.errors import ConfigError, PerfkitError, require

Spec = storage.PathLike | Sequence[str]

INSTALL_TIMEOUT_S = 1800
_SOURCES = ("--find-links", "-f", "--index-url", "-i", "--extra-index-url")
_INCLUDES = ("-r", "--requirement", "-c", "--constraint")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")


@dataclass(frozen=True)
class Environment:
    """A Python environment: `words` for `pip install`, or an existing `python`."""

    label: str
    words: tuple[str, ...] = ()
    python: Path | None = None

    @classmethod
    def of(cls, spec: Spec) -> "Environment":
        if not isinstance(spec, str | os.PathLike):
            words = list(map(str, spec))
        elif os.path.exists(os.path.expanduser(spec)):
            path = storage.absolute(spec)
            inside = [path / "bin/python", path / "Scripts/python.exe", path / "python.exe"]
            if found := next((p for p in (path, *inside) if _is_python(p)), None):
                return cls(f"{found.name} in {_folder(found)}", python=found)
            package = path.is_dir() or path.name.lower().endswith(_ARCHIVES)
            return cls(path.name, (str(path),) if package else ("-r", str(path)))
        else:
            try:
                words = shlex.split(_closed_up(os.fspath(spec)), posix=os.name != "nt")
            except ValueError as error:
                raise ConfigError(f"Cannot read the requirements {spec!r}: {error}.") from error
        if not words:
            raise ConfigError("An environment is empty. Name a package, as in openvino==2025.4.1.")
        # An index's address can hold a password.
        sources = _sources(words)
        shown = [word for word in words if word not in sources and not re.search("^-|://", word)]
        return cls(" ".join(shown) or "from an address", tuple(words))

    @property
    def sources(self) -> list[str]:
        """The options that say where its packages come from."""
        return _sources(_expanded(self.words))

    def build(self, also: Sequence[str] = ()) -> Path:
        """Its interpreter. The first call installs it."""
        if self.python:
            return self.python
        words = [*self.words, *also]

        def make(folder: Path) -> None:
            _uv("venv", "--python", sys.executable, folder)
            _uv("pip", "install", "--python", _python_in(folder), *words)

        listed = _expanded(words)
        return _python_in(
            artifacts.environment((sys.version, sys.base_prefix, listed, _stamps(listed)), make)
        )


def overlay(python: Path, package: str, version: str, sources: Sequence[str]) -> Path:
    """A folder with that one package, to put ahead of an environment's own."""
    words = ["--no-deps", *sources, f"{package}=={version}"]
    return artifacts.environment(
        (str(python), words),
        lambda folder: _uv("pip", "install", "--python", python, "--target", folder, *words),
    )


def _uv(*words: object) -> None:
    require("uv", "Building an environment")
    from uv import find_uv_bin

    # uv reads none of pip's settings, and a network that needs one of them needs it for both.
    same = {"SSL_CERT_FILE": "PIP_CERT", "UV_DEFAULT_INDEX": "PIP_INDEX_URL"}
    env = {ours: os.environ[pips] for ours, pips in same.items() if pips in os.environ}
    command = [find_uv_bin(), "--quiet", "--color=never", *map(str, words)]
    try:
        done = subprocess.run(
            command, capture_output=True, env=env | os.environ, timeout=INSTALL_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise PerfkitError("It did not install in half an hour. Check the network.") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").translate(_ART).split())
        raise PerfkitError(f"It did not install: {re.sub(r'//[^/@ ]+@', '//', said)[:400]}")


_ART = dict.fromkeys(map(ord, "×╰─▶├│"))


def _closed_up(text: str) -> str:
    """The text without spaces around operators, so `openvino == 2025.4` is one requirement."""
    return re.sub(r"\s*(===?|[<>!~]=|[<>,])\s*", r"\1", text)


def _expanded(words: Sequence[str], folder: Path = Path(), seen: Sequence[Path] = ()) -> list[str]:
    """The words, with those of each file that they include. uv reads the files for itself."""
    expanded = list(words)
    for option, name in itertools.pairwise(words):
        path = (
            storage.absolute(folder / name) if option in _INCLUDES and "://" not in name else None
        )
        if path and path not in seen:
            text = re.sub(r"(?m)(^|\s)#.*", "", storage.read_text(path, "requirements file"))
            text = re.sub(r"(?m)^\s*(-[rc]|--requirement|--constraint)=?", r"\1 ", text)
            inside = [word.strip("\"'") for word in re.findall(r"""(?:"[^"]*"|\S)+""", text)]
            expanded += _expanded(inside, path.parent, [*seen, path])
    return expanded


def _sources(words: Sequence[str]) -> list[str]:
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if before in _SOURCES or word.partition("=")[0] in _SOURCES
    ]


def _stamps(words: Sequence[str]) -> list[int]:
    """The stamps of local files, since a wheel may be rebuilt under its old name."""
    return [os.stat(word).st_mtime_ns for word in words if os.path.isfile(word)]


def _is_python(path: Path) -> bool:
    return path.is_file() and path.name.lower().startswith(("python", "pypy"))


def _folder(python: Path) -> str:
    return (
        python.parent.parent if python.parent.name in ("bin", "Scripts") else python.parent
    ).name


def _python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
