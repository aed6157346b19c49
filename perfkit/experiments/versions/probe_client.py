"""Running probe.py in another environment's interpreter, and the job that it is given."""

import dataclasses
import inspect
import json
import os
import re
import textwrap
from pathlib import Path
from typing import Any

from perfkit import storage
from perfkit.bench.benchmark import check_callable
from perfkit.bench.workload import Workload
from perfkit.child_process import ChildProcess
from perfkit.errors import ConfigError, PerfkitError, short_message
from perfkit.models.load import is_function, load_with_config
from perfkit.results.formats import run_json
from perfkit.results.run import Run

_PROPERTIES = {
    "precision": "INFERENCE_PRECISION_HINT",
    "streams": "NUM_STREAMS",
    "threads": "INFERENCE_NUM_THREADS",
    "requests": "PERFORMANCE_HINT_NUM_REQUESTS",
}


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
        raise ConfigError(
            "Another environment gets only the function's own text, so it must be a plain def "
            f"with its imports inside{f', and this one uses {names}' if names else ''}. "
            "Or put it in "
            "a file, and pass 'script.py:function'."
        )
    return {"function": function.__name__, "source": source}


def _of_model(subject: Any, config: Any, settings: dict[str, Any]) -> dict[str, Any]:
    model, asked = load_with_config(subject, config, settings)
    if asked.runtime == "torch":
        raise ConfigError("To time PyTorch in several environments, pass a function that runs it.")
    given = {
        name: value for name, value in asked.changed().items() if name not in ("shape", "batch")
    }
    usable = {"runtime", "device", "threads"}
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
    model = model.fixed(asked)._as_file()
    properties = {
        name: str(given[key])
        for key, name in _PROPERTIES.items()
        if given.get(key, "int8") != "int8"
    }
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


PROBE = storage.PACKAGE / "environments" / "probe.py"


class ProbeClient:
    """A probe that stays alive between rounds, so that a round costs no import and no compile."""

    def __init__(self, python: Path, job: dict[str, Any], timeout: float) -> None:
        self._job, self._timeout = job, timeout
        self._described: dict[str, Any] | None = None
        env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        try:
            self._process = ChildProcess([python, PROBE, "--serve"], env)
        except OSError as error:
            raise PerfkitError(
                f"Its interpreter does not start: {short_message(error)}."
            ) from error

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
