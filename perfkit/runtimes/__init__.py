"""One small adapter for each runtime. An adapter compiles, submits and waits; it never times."""

import importlib

from perfkit.runtimes.session import Runtime


def adapter(name: str) -> Runtime:
    """The adapter for one of `config.RUNTIMES`."""
    return importlib.import_module(f"perfkit.runtimes.{name}").RUNTIME
