"""What the compile cache saves, measured the way a program meets it: in a fresh process."""

import tempfile
from typing import Any

from perfkit.bench.single import measure
from perfkit.config import Config, duration, whole
from perfkit.errors import ConfigError
from perfkit.models.loading import ModelLike, load_with
from perfkit.results.launches import Launches
from perfkit.worker import Worker


def compile_times(
    model: ModelLike,
    *,
    config: Config | None = None,
    rounds: int = 3,
    timeout: float = 600,
    **settings: Any,
) -> Launches:
    """Launch a model with an empty cache and then with the cache that this filled, `rounds` times.

    Each launch is a new process, and your own cache is left alone. Ctrl-C returns the rounds that
    had finished.
    """
    whole("rounds", rounds)
    duration("timeout", timeout)
    loaded, asked = load_with(model, config, settings)
    if asked.cache is not True:
        raise ConfigError("compile_times uses a temporary cache of its own. Leave cache out.")
    runs = []
    try:
        for _ in range(rounds):
            with tempfile.TemporaryDirectory(prefix="perfkit-") as folder:
                arguments = (measure, loaded, asked.replace(cache=folder))
                for _ in ("cold", "cached"):
                    with Worker() as worker:
                        runs.append(
                            worker.call(*arguments, first_only=True, verify=False, timeout=timeout)
                        )
    except KeyboardInterrupt:
        if len(runs) < 2:
            raise
        return Launches(tuple(runs[:-1:2]), tuple(runs[1::2]), "interrupted")
    return Launches(tuple(runs[::2]), tuple(runs[1::2]))
