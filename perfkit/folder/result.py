"""What `run_folder` returns."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perfkit.tables import Table, Tabular, number

if TYPE_CHECKING:
    import pandas as pd

MAX_SHOWN = 40


@dataclass(frozen=True)
class FileResult:
    """What became of one video of a folder.

    Attributes:
        name: Its file name.
        status: `done`, `failed` or `waiting`.
        earlier: Whether an earlier call did it.
        frames: The frames processed.
        fps: Their end-to-end speed.
        machine: The machine of a cluster that did it.
        out: The annotated video.
        detections: The JSON Lines file.
        error: Why it failed.
        notes: Warnings about it.

    Example:
        >>> pk.run_folder(".", "model.xml", detections="found", max_frames=5).files[0].frames
        5
    """

    name: str
    status: str
    earlier: bool = False
    frames: int | None = None
    fps: float | None = None
    machine: str | None = None
    out: str | None = None
    detections: str | None = None
    error: str | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class FolderRun(Tabular):
    """A folder of videos, as `run_folder` returns it.

    Attributes:
        files: A `FileResult` for each video.
        failed: The names of those that failed.
        frames: The frames that this call processed.
        seconds: The time of this call, with its compiling and sending.
        fps: Those frames over those seconds.
        status: `ok` or `interrupted`.

    Example:
        >>> pk.run_folder(".", "model.xml", detections="found").failed
        []
    """

    model: str
    files: tuple[FileResult, ...]
    seconds: float
    status: str = "ok"

    @property
    def frames(self) -> int:
        return sum(file.frames or 0 for file in self.files if not file.earlier)

    @property
    def fps(self) -> float | None:
        return self.frames / self.seconds if self.frames else None

    @property
    def failed(self) -> list[str]:
        return [file.name for file in self.files if file.error]

    def summary(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        figures = {"frames": self.frames, "fps": self.fps, "failed": self.failed}
        return {**vars(self), **figures, "files": [dict(vars(file)) for file in self.files]}

    def to_frame(self) -> "pd.DataFrame":
        """One row for each video."""
        import pandas as pd

        return pd.DataFrame(map(vars, self.files))

    def _tables(self) -> list[Table]:
        counts = Counter(map(_said, self.files))
        title = f"{self.model}: " + ", ".join(f"{n} {status}" for status, n in counts.items())
        rows = [
            (f.name, _said(f), f.frames, f.fps, (f.machine or "here") if f.frames else None)
            for f in self.files
        ]
        notes = [f"{f.name}: {f.error}" for f in self.files if f.error]
        notes += dict.fromkeys(note for file in self.files for note in file.notes)
        if self.fps:
            notes.append(
                f"{self.frames:,} frames in {number(self.seconds, 's')}: {number(self.fps)} FPS in "
                "all, with compiling and sending."
            )
        if self.status != "ok":
            notes.append("Stopped early. Run it again to go on.")
        header = ("Video", "Status", "Frames", "FPS", "Machine")
        if len(rows) <= MAX_SHOWN:
            return [Table(title, rows, header, notes)]
        return [Table(title, notes=notes), Table("Every video", rows, header, folded=True)]

    @property
    def _heading(self) -> str:
        return "A folder of videos"


def _said(file: FileResult) -> str:
    return file.status + (" earlier" if file.earlier else "")
