"""The readers of all the sources of one run."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

from perfkit.bench.loops import Clock
from perfkit.config import check_count, check_seconds
from perfkit.machine import cpu

from . import decoder
from .errors import ConfigError, warn
from .lane import FrameQueue, Job
from .reader import Shared, SourceReader
from .sources import SourceLike, is_several, refuse_a_model
from .threads import ThreadGroup

DECODE_AHEAD = 4
MAX_SOURCES = 512
BEHIND = (
    "Decoding fell more than a second behind a live source, which a faster model will not mend. "
    "Ask for a smaller picture or a lower frame rate, or run fewer sources."
)


class ReaderGroup:
    """Entering it opens the sources, side by side. `lead` is the first that gave a frame."""

    def __init__(
        self,
        source: SourceLike,
        live: bool | None,
        max_frames: int | None,
        seconds: float | None,
        clock: Clock,
        hwaccel: bool | str = False,
    ) -> None:
        self.several = is_several(source)
        listed = list(source) if self.several else [source]  # type: ignore[arg-type]
        if len(listed) > MAX_SOURCES:
            raise ConfigError(
                f"These are {len(listed):,} sources; at most {MAX_SOURCES} run side by side. "
                "For many files, use run_folder."
            )
        for each in listed:
            refuse_a_model(each)
            decoder.ask_permission(each)
        self.thread_group = ThreadGroup()
        self.frame_queue = FrameQueue(
            len(listed), max(2, DECODE_AHEAD // len(listed)), self.thread_group
        )
        self._shared = Shared(
            *(self.thread_group, self.frame_queue, clock, live),
            max_frames=check_count("max_frames", max_frames),
            seconds=check_seconds("seconds", seconds),
            threads=max(1, cpu.codec_threads() // len(listed)),
            alone=len(listed) == 1,
            hwaccel=hwaccel,
        )
        self.readers = [
            SourceReader(index, each, self._shared) for index, each in enumerate(listed)
        ]

    def __enter__(self) -> Self:
        try:
            for reader in self.readers:
                # A reader can block on a network or in the caller's generator.
                self.thread_group.start("decode", reader.read, patience=1.0)
            for reader in self.readers:
                while not reader.opened.wait(0.1):  # In steps, for Ctrl-C on Windows.
                    pass
            if not (working := [reader for reader in self.readers if reader.first]):
                raise self.readers[0].error or self.thread_group.error or AssertionError
            for reader in self.readers:
                if reader.error:
                    warn(f"{reader.failure} The other sources go on.")
        except BaseException:
            self.thread_group.close()
            raise
        self.lead = working[0]
        return self

    def __exit__(self, *_: object) -> None:
        self.thread_group.close()
        for note in self.notes:
            warn(note)

    @property
    def live(self) -> bool:
        return any(reader.live for reader in self.readers)

    @property
    def began(self) -> float:
        return self._shared.began

    @property
    def files(self) -> list[Path]:
        """What no output may replace, whether or not it could be opened."""
        asked = [Path(f.asked) for f in self.readers if isinstance(f.asked, str | os.PathLike)]
        return asked + [
            file for reader in self.readers if reader.source for file in reader.source.files
        ]

    @property
    def open_ended(self) -> bool:
        """Whether Ctrl-C is the only way for it to end."""
        unlimited = not (self._shared.seconds or self._shared.max_frames)
        return unlimited and any(reader.endless for reader in self.readers)

    @property
    def notes(self) -> list[str]:
        notes = [note for reader in self.readers if reader.source for note in reader.source.notes]
        if any(reader.fell_behind for reader in self.readers):
            notes.append(BEHIND)
        return list(dict.fromkeys(notes))

    @property
    def expected(self) -> int | None:
        """A guess at the number of frames, good only for a progress bar."""
        most = self._shared.max_frames
        counts = [
            min(filter(None, (reader.source.expected, most)), default=0)
            for reader in self.readers
            if reader.source
        ]
        return sum(counts) if all(counts) and not self.live else None

    def start(self, prepare: Callable[[Job], None]) -> None:
        """Let the frames in. For files, the time that the first took to read is counted in."""
        shared = self._shared
        first_s = 0 if self.live else max(reader.first_s for reader in self.readers)
        shared.began, shared.prepare = shared.clock() - first_s, prepare
        shared.go.set()
        if shared.seconds and any(reader.sets_its_own_pace for reader in self.readers):
            self.thread_group.start("limit", self._end_cameras)

    def _end_cameras(self) -> None:
        """By the clock, since a camera that is away gives no frame to tell the time by."""
        self.thread_group.sleep(self._shared.seconds or 0)
        for reader in self.readers:
            if reader.sets_its_own_pace:
                self.frame_queue.end(reader.index)
