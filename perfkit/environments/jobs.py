"""What probe.py is asked to time."""

import inspect
import os
import re
import textwrap
from typing import Any

from perfkit import storage
from perfkit.bench.filling import settle
from perfkit.bench.single import check_callable
from perfkit.errors import ConfigError
from perfkit.models.loading import is_function, load_with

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
    """A function cannot be sent to another interpreter, but its text can."""
    try:
        source = textwrap.dedent(inspect.getsource(function))
        outside = inspect.getclosurevars(function)
    except (OSError, TypeError):
        source = ""
    if not source.startswith("def ") or outside.globals or outside.nonlocals:
        names = ", ".join([*outside.globals, *outside.nonlocals]) if source else ""
        raise ConfigError(
            "Another environment gets only the function's own text, so it must be a plain def "
            f"with its imports inside{f', and this one uses {names}' * bool(names)}. Or put it in "
            "a file, and pass 'script.py:function'."
        )
    return {"function": function.__name__, "source": source}


def _of_model(subject: Any, config: Any, settings: dict[str, Any]) -> dict[str, Any]:
    model, asked = load_with(subject, config, settings)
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
    if asked.precision == "int8":
        model, _ = settle(model, asked, None, lambda _: None)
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
