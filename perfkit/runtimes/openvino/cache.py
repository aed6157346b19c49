"""OpenVINO's compile cache, keyed on content and checked before it is trusted.

Left to itself, that cache serves stale weights when a file is replaced under the same name, does
not notice a damaged entry, and changes the outputs of some INT8 models. So it gets one folder for
each key, and an entry is served only after it has given the outputs of a fresh compile.
"""

import contextlib
import itertools
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import openvino as ov

from perfkit import artifacts
from perfkit.engine import storage
from perfkit.engine.errors import short_message
from perfkit.engine.requests import ports_of
from perfkit.engine.tensors import Array
from perfkit.footage import sample_frame
from perfkit.models import inputs
from perfkit.paths import home
from perfkit.results.run import CheckOutcome
from perfkit.runtimes.base import Timer
from perfkit.tasks.agreement import difference

_KEY, _CHECK = "key.json", "check.txt"
_CHECKS: tuple[CheckOutcome, ...] = ("passed", "failed", "inconclusive")
_MISSES = {
    "passed": "the driver rejected the cached model",
    "failed": "the cached model gives other outputs than a fresh compile",
    "inconclusive": "its entry could not be checked: the model gave the same outputs for every "
    "input that was tried",
}

TOLERANCE = 1e-3  # The two run the same kernels, so they are usually equal to the bit.
ACROSS_DEVICES = 0.02  # Two devices that share the requests round differently.

Tensors = Sequence[Array]


class CacheEntry:
    """One compile's place in the cache.

    `compile_with` compiles the model with some extra properties. The names in `key` say what each
    part is, so that `miss` can name the part that changed.
    """

    def __init__(
        self,
        cache: object,
        name: str,
        key: Mapping[str, object],
        compile_with: Callable[[dict[str, str]], ov.CompiledModel],
        note: Callable[[str], None],
    ) -> None:
        self._root: Path | None = None
        if cache:
            self._root = storage.absolute(home() / "compiled" if cache is True else str(cache))
        self._name, self._key, self._compile_with, self._note = name, key, compile_with, note
        self._check_is_due = False
        self.checked: CheckOutcome | None = None
        self.miss = "the cache is off"
        self.unusable = False

    def compile(self, size_bytes: int, timed: Timer) -> ov.CompiledModel:
        """The compiled model, from the cache if its entry has passed the check."""
        with contextlib.ExitStack() as stack:
            folder = None
            try:
                if self._root:
                    folder = stack.enter_context(artifacts.locked(self._root, self._key))
                    self._prepare(folder, size_bytes)
            except OSError as error:
                self.unusable = True
                folder, self.miss = None, f"its folder cannot be used: {short_message(error)}"
                self._note(
                    f"Compiled without the cache, since {self._root} cannot be used: "
                    f"{short_message(error)}."
                )
            use = folder and self.checked in (None, "passed")
            with timed():
                compiled = self._compile_with({"CACHE_DIR": str(folder)} if use else {})
            if folder:
                with contextlib.suppress(OSError):  # An unsealed entry is only compiled again.
                    if self.checked == "passed" and not artifacts.is_whole(folder):
                        self.checked = None  # OpenVINO wrote a new blob, as for a new driver.
                        (folder / _CHECK).unlink()
                    artifacts.seal(folder)
                    artifacts.trim_beside(folder)
                    self._check_is_due = self.checked in (None, "inconclusive")
        return compiled

    def check(self, fresh: ov.CompiledModel, inputs: Sequence[Array]) -> None:
        """Check a new entry against the compile that wrote it, if that is still to be done.

        This comes after the measurement, since it would warm up the first inference.
        """
        if self._root and self._check_is_due:
            self._check_is_due = False
            with contextlib.suppress(OSError), artifacts.locked(self._root, self._key) as folder:
                if artifacts.is_whole(folder):
                    self._read_check(folder)  # Another process may have made it meanwhile.
                    if self.checked in (None, "inconclusive"):
                        self._check(folder, fresh, inputs)

    def _prepare(self, folder: Path, size_bytes: int) -> None:
        parts = {part: artifacts.digest(v) for part, v in {"": self._name, **self._key}.items()}
        if artifacts.is_whole(folder):
            self._read_check(folder)
            if self.checked is None:  # The launch that wrote it was stopped before its check.
                self._check(folder, self._compile_with({}), ())
            self.miss = _MISSES[self.checked or "passed"]
            return
        self.miss = "its entry was damaged" if folder.exists() else _why_absent(folder, parts)
        artifacts.remove(folder)
        # FP16 weights double when they are compiled for f32.
        if shutil.disk_usage(folder.parent).free < 3 * size_bytes + 2**25:
            raise OSError("the disk is nearly full")
        folder.mkdir()
        (folder / _KEY).write_text(json.dumps(parts), "utf-8")

    def _read_check(self, folder: Path) -> None:
        saved = (folder / _CHECK).read_text() if (folder / _CHECK).exists() else None
        self.checked = next((check for check in _CHECKS if check == saved), None)
        if self.checked == "failed":
            self._note(
                f"OpenVINO's cached copy of {self._name} gives other outputs than a fresh compile, "
                "so perfkit compiles it at each launch. In your own code, do not set CACHE_DIR."
            )

    def _check(self, folder: Path, fresh: ov.CompiledModel, inputs: Sequence[Array]) -> None:
        def load() -> ov.CompiledModel:
            return self._compile_with({"CACHE_DIR": str(folder)})

        outcome = compare_outputs(fresh, load, inputs)
        if outcome == "failed":
            for file in folder.iterdir():
                if file.name != _KEY:
                    artifacts.remove(file)
        (folder / _CHECK).write_text(outcome)
        artifacts.seal(folder)
        self._read_check(folder)


def _why_absent(folder: Path, parts: Mapping[str, str]) -> str:
    """What sets this compile apart from the most similar one of a model with the same name."""
    changes = []
    for file in folder.parent.glob(f"perfkit-*/{_KEY}"):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            if (other := json.loads(file.read_text("utf-8")))[""] == parts[""]:
                changes.append([part for part in parts if other[part] != parts[part]])
    if changed := min(changes, key=len, default=None):
        return f"{' and '.join(changed)} changed since it was last compiled"
    return "it had not been compiled into this folder before"


def compare_outputs(
    fresh: ov.CompiledModel, load: Callable[[], ov.CompiledModel], own: Tensors
) -> CheckOutcome:
    """Run both on a real picture, on noise, and on the caller's `own` inputs if there are any.

    The check is inconclusive if the fresh model answers all of them alike, as a detector that
    finds nothing does. A broken model would match that.
    """
    probes = _probes(fresh, own)
    expected = _infer(fresh, probes)
    shared = False
    with contextlib.suppress(RuntimeError):
        devices = fresh.get_property("EXECUTION_DEVICES")
        shared = isinstance(devices, list) and len(devices) > 1
    tolerance, gap_of = ACROSS_DEVICES if shared else TOLERANCE, partial(_gap, exact=not shared)
    answered = [each for each in expected if each is not None]
    signal = max((gap_of(each, answered[0]) for each in answered), default=0.0)
    if signal <= tolerance:
        return "inconclusive"
    try:
        gap = max(map(gap_of, _infer(load(), probes), expected))
    except RuntimeError:
        return "failed"
    if gap <= tolerance:
        return "passed"
    # A model with random operations differs from itself too.
    noise = max(map(gap_of, _infer(fresh, probes), expected))
    return "inconclusive" if gap <= 3 * noise else "failed"


def _probes(compiled: ov.CompiledModel, own: Tensors) -> list[Tensors]:
    ports = ports_of(compiled.inputs, "input")
    noise = inputs.generate([np.empty(port.dims, port.numpy_type) for port in ports], seed=0)
    other = inputs.generate(noise, seed=1)
    if all(map(np.array_equal, noise, other)):  # Ids and masks are generated as all ones.
        for values in other:
            values.reshape(-1)[1::2] = 0
    for port, values in zip(ports, other, strict=True):
        if port.layout == "NHWC" and port.dtype == "u8":
            color = "gray" if port.size_of("C") == 1 else "bgr"
            values[:] = sample_frame().resized(port.size_of("W"), port.size_of("H"), color)
    return [noise, other, own] if own else [noise, other]


def _infer(compiled: ov.CompiledModel, probes: list[Tensors]) -> list[Tensors | None]:
    """The outputs of each request, or `None` where it failed.

    The requests run in whole groups, which reach every device and fill an automatic batch.
    """
    width = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS") or 1
    requests = [compiled.create_infer_request() for _ in range(width)]
    upcoming = itertools.cycle(probes)
    results: list[Tensors | None] = []
    while len(results) < len(probes):
        for request in requests:
            request.start_async(list(next(upcoming)))
        for request in requests:
            try:
                request.wait()
            except RuntimeError:
                results.append(None)
            else:
                results.append([tensor.data.copy() for tensor in request.output_tensors])
    return results


def _gap(found: Tensors | None, expected: Tensors | None, exact: bool) -> float:
    if found is None or expected is None:
        return 0.0 if found is expected else np.inf
    return max(difference(found, expected, whole) for whole in {False, exact})


def cache_lines(check: CheckOutcome | None) -> list[str]:
    """Lines that turn a program's cache on, if it has given the outputs of a fresh compile."""
    if check == "failed":
        return ["# Do not set CACHE_DIR: from OpenVINO's cache, this model gives other outputs."]
    if check != "passed":
        return []
    return [
        "# With this build, the cached model was checked against a fresh compile.",
        f"if ov.get_version() == {ov.get_version()!r}:",
        "    settings['CACHE_DIR'] = 'model_cache'  # Empty it when the weights change.",
    ]
