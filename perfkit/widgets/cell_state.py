"""What a widget keeps in its notebook: the reader's choices, and the explorer's runs.

The state goes out with the widget's snapshot, in that output's metadata. perfkit's JupyterLab
extension moves it to the cell's metadata, where it outlives Run All. Elsewhere it stays with the
output, and is read back from the saved file.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from perfkit import artifacts, ipython
from perfkit.engine.errors import FileError, without_passwords
from perfkit.paths import home

STATE = "perfkit_state"  # In an output's metadata.
_HOME = "<home folder>"  # A notebook is shared, so it does not name the user.
_UNSAVED: dict[object, str] = {}  # The latest of each cell, which its file may not have yet.


class CellState:
    """JSON that belongs to the running cell. Outside a notebook's cell, nothing is kept."""

    def __init__(self, kind: str) -> None:
        self.cell, self._kind = ipython.current_cell(), kind
        self._key, self._revision = f"perfkit_{kind}", 0
        self._data: Mapping[str, Any] = {}

    @property
    def metadata(self) -> dict[str, Any]:
        """For the output that carries it to the notebook."""
        if not self.cell or (self._key, self.cell) not in _UNSAVED:
            return {}
        text = _UNSAVED[self._key, self.cell]
        return {STATE: {"cell": self.cell[1], "key": self._key, "text": text}}

    def load(self) -> dict[str, Any]:
        """The latest that the cell has kept."""
        try:
            found = [dict(json.loads(text.replace(_HOME, _home()))) for text in self._texts()]
            latest = max(found, key=lambda state: state.get("revision", 0), default={})
            self._revision = int(latest.pop("revision", 0))
        except (AttributeError, TypeError, ValueError) as error:
            raise self.damaged(error) from error
        return latest

    def damaged(self, error: Exception) -> FileError:
        return FileError(
            f"What this cell had kept is damaged ({error}), and is left as it is. To start afresh, "
            "put this code into a new cell."
        )

    def save(self, data: Mapping[str, Any]) -> None:
        if self.cell and data != self._data:
            self._data, self._revision = data, self._revision + 1
            text = json.dumps({"revision": self._revision, **data}, separators=(",", ":"))
            _UNSAVED[self._key, self.cell] = text.replace(_home(), _HOME)

    def _texts(self) -> Iterator[str]:
        if not self.cell:
            return
        yield from filter(None, [_UNSAVED.get((self._key, self.cell))])
        yield from filter(None, [ipython.cell_metadata().get(self._key)])
        for state in _states_in(Path(self.cell[0])):
            if (state["key"], state["cell"]) == (self._key, self.cell[1]):
                yield state["text"]
        # The second release kept it here.
        earlier = home() / "notebooks" / f"{self._kind}-{artifacts.digest(self.cell)}.json"
        if earlier.is_file():
            yield earlier.read_text("utf-8")


def _home() -> str:
    """As JSON writes it."""
    return json.dumps(str(Path.home() / "x"))[1:-2]


def _states_in(notebook: Path) -> list[dict[str, str]]:
    with contextlib.suppress(OSError, ValueError, KeyError):
        cells = json.loads(notebook.read_bytes())["cells"]
        outputs = (output for cell in cells for output in cell.get("outputs", ()))
        return [each["metadata"][STATE] for each in outputs if STATE in each.get("metadata", ())]
    return []


def choices(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """What to keep of some controls: how they began, and those that the reader has changed."""
    own = {name: value for name, value in values.items() if value != defaults[name]}
    return {"defaults": without_secrets(defaults), "own": without_secrets(own)}


def own_choices(kept: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The reader's `choices`, except where they have since edited the cell's argument."""
    then, now = kept.get("defaults", {}), without_secrets(defaults)
    own = {name: v for name, v in kept.get("own", {}).items() if then.get(name) == now.get(name)}
    if then.get("model") != now["model"]:
        own.pop("shape", None)
    return own


def without_secrets(values: Mapping[str, Any]) -> dict[str, Any]:
    return {k: without_passwords(v) if isinstance(v, str) else v for k, v in values.items()}
