"""OpenVINO's compile cache, keyed on content and checked before it is trusted.

Left to itself, that cache serves stale weights when a file is replaced under the same name, does
not notice a damaged entry, and changes the outputs of some INT8 models. So it gets one folder for
each key, and an entry is served only after it has given the outputs of a fresh compile.
"""

import contextlib
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import openvino as ov

from perfkit import artifacts, storage
from perfkit.errors import short_message
from perfkit.results.run import CheckOutcome
from perfkit.runtimes.base import Timer
from perfkit.runtimes.openvino.cache_check import compare_outputs
from perfkit.tensors import Array

_KEY, _CHECK = "key.json", "check.txt"
_CHECKS: tuple[CheckOutcome, ...] = ("passed", "failed", "inconclusive")
_MISSES = {
    "passed": "the driver rejected the cached model",
    "failed": "the cached model gives other outputs than a fresh compile",
    "inconclusive": "its entry could not be checked: the model gave the same outputs for every "
    "input that was tried",
}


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
            self._root = storage.absolute(
                storage.home() / "compiled" if cache is True else str(cache)
            )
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
        (folder / _KEY).write_text(json.dumps(parts))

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
            if (other := json.loads(file.read_text()))[""] == parts[""]:
                changes.append([part for part in parts if other[part] != parts[part]])
    if changed := min(changes, key=len, default=None):
        return f"{' and '.join(changed)} changed since it was last compiled"
    return "it had not been compiled into this folder before"
