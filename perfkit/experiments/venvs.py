"""Isolated environments, which uv builds, and running probe.py in one."""

import dataclasses
import inspect
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfkit import artifacts
from perfkit.bench.benchmark import check_callable
from perfkit.bench.workload import Workload
from perfkit.engine import storage
from perfkit.engine.errors import ConfigError, PerfkitError, require, short_message
from perfkit.environments import possible_pythons
from perfkit.models.load import is_function, load_with_config
from perfkit.paths import PACKAGE, read_text
from perfkit.results.formats import run_json
from perfkit.results.run import Run
from perfkit.worker import ChildProcess

Spec = storage.PathLike | Sequence[str]

PROBE = PACKAGE / "environments" / "probe.py"
INSTALL_TIMEOUT_S = 1800
_BOX_DRAWING = dict.fromkeys(map(ord, "×╰─▶├│"))  # In uv's errors.
_SOURCES = ("--find-links", "-f", "--index-url", "-i", "--extra-index-url")
_INCLUDES = ("-r", "--requirement", "-c", "--constraint")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")

_PROPERTIES = {
    "precision": "INFERENCE_PRECISION_HINT",
    "streams": "NUM_STREAMS",
    "threads": "INFERENCE_NUM_THREADS",
    "requests": "PERFORMANCE_HINT_NUM_REQUESTS",
}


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
            if found := next(filter(_is_python, possible_pythons(path)), None):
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
        key = sys.version, sys.base_prefix, listed, _stamps(listed)
        return _python_in(artifacts.environment(key, make))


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
        said = " ".join(done.stderr.decode(errors="replace").translate(_BOX_DRAWING).split())
        # An index's address may hold a bare token, which is not taken for a password elsewhere.
        raise PerfkitError(f"It did not install: {re.sub(r'//[^/@ ]+@', '//', said)[:400]}")


def _closed_up(text: str) -> str:
    """The text without spaces around operators, so `openvino == 2025.4` is one requirement."""
    return re.sub(r"\s*(===?|[<>!~]=|[<>,])\s*", r"\1", text)


def _expanded(words: Sequence[str], folder: Path = Path(), seen: Sequence[Path] = ()) -> list[str]:
    """The words, with those of each file that they include. uv reads the files for itself."""
    expanded = list(words)
    for option, name in itertools.pairwise(words):
        if option not in _INCLUDES or "://" in name:
            continue
        path = storage.absolute(folder / name)
        if path not in seen:
            text = re.sub(r"(?m)(^|\s)#.*", "", read_text(path, "requirements file"))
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
    folder = python.parent
    return folder.parent.name if folder.name in ("bin", "Scripts") else folder.name


def _python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def job_for(subject: Any, config: Any, settings: dict[str, Any]) -> dict[str, Any]:
    named = isinstance(subject, str) and re.fullmatch(r"(?!hf:).{2,}:[A-Za-z_]\w*", subject)
    if named and not os.path.exists(subject):
        check_callable(lambda: None, {"config": config, **settings})
        where, _, name = subject.rpartition(":")
        if where.endswith(".py") and not storage.absolute(where).is_file():
            raise ConfigError(f"There is no file {where}. Expected script.py:function.")
        where = str(storage.absolute(where)) if where.endswith(".py") else where
        return {"function": f"{where}:{name}", "device": None}
    if is_function(subject):
        check_callable(subject, {"config": config, **settings})
        return {**_source_of(subject), "device": None}
    return _of_model(subject, config, settings)


def _source_of(function: Any) -> dict[str, str]:
    """The source of a function, which is how it is sent to another interpreter."""
    try:
        source = textwrap.dedent(inspect.getsource(function))
        outside = inspect.getclosurevars(function)
    except (OSError, TypeError):
        source = ""
    if not source.startswith("def ") or outside.globals or outside.nonlocals:
        names = ", ".join([*outside.globals, *outside.nonlocals]) if source else ""
        uses = f", and this one uses {names}" if names else ""
        raise ConfigError(
            "Another environment gets only the function's own text, so it must be a plain def "
            f"with its imports inside{uses}. Or put it in a file, and pass 'script.py:function'."
        )
    return {"function": function.__name__, "source": source}


def _of_model(subject: Any, config: Any, settings: dict[str, Any]) -> dict[str, Any]:
    model, asked = load_with_config(subject, config, settings)
    if asked.runtime == "torch":
        raise ConfigError("To time PyTorch in several environments, pass a function that runs it.")
    given = asked.changed()
    usable = {"runtime", "device", "threads", "shape", "batch"}
    if asked.runtime == "openvino":
        usable |= {"hint", "properties", *_PROPERTIES}
    elif asked.hint == "latency":
        usable.add("hint")
    if asked.cache is False:
        usable.add("cache")
    if extra := given.keys() - usable:
        raise ConfigError(f"versions cannot set {', '.join(sorted(extra))} for {asked.runtime}.")
    if (asked.device or "").startswith("BATCH"):
        raise ConfigError("versions does not batch requests. Name the device, and give batch=.")
    if asked.precision == "int8":
        model = Workload.of(model, asked).model
        del given["precision"]  # The file has it now.
    model = model.fixed(asked)._as_file()
    properties = {name: str(given[key]) for key, name in _PROPERTIES.items() if key in given}
    return {
        "model": str(model.path),
        "name": model.name,
        "hash": model.hash,
        "shapes": [port.dims for port in model.inputs],
        "batch": asked.batch,
        "runtime": asked.runtime,
        "device": asked.device or "CPU",
        "hint": asked.hint or "latency",
        "threads": asked.threads,
        "requests": asked.requests,
        "properties": properties | dict(asked.properties),
    }


class ProbeClient:
    """A probe that stays alive between rounds, so that a round costs no import and no compile."""

    def __init__(self, python: Path, job: dict[str, Any], timeout: float) -> None:
        self._job, self._timeout = job, timeout
        self._described: dict[str, Any] | None = None
        env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        try:
            self._process = ChildProcess([python, PROBE, "--serve"], env)
        except OSError as error:
            why = short_message(error)
            raise PerfkitError(f"Its interpreter does not start: {why}.") from error

    def ask(self, order: dict[str, Any]) -> dict[str, Any]:
        limit = self._timeout + order.get("seconds", 0)
        answer = json.loads(next(self._process.request(json.dumps(order).encode(), limit)))
        if "error" in answer:
            raise PerfkitError(f"{short_message(answer['error'])}.")
        return answer

    def measure(self, seconds: float) -> Run:
        warm_s = seconds / 10 if self._described else max(seconds, 0.2)
        self._described = self._described or self.ask(self._job)
        samples = self.ask({"seconds": seconds, "warm_s": warm_s})
        run = run_json.run_from({**self._described, "rounds": [samples]})
        return dataclasses.replace(run, model_hash=self._job.get("hash"))

    def close(self) -> None:
        self._process.close()
