"""All the sources of one run, from opening them to the record of what each gave."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

from perfkit import processor
from perfkit.bench.loops import Clock
from perfkit.config import duration, whole
from perfkit.errors import ConfigError, warn
from perfkit.pipeline.feeds import Feed, Shared
from perfkit.pipeline.inbox import Inbox
from perfkit.pipeline.jobs import Job
from perfkit.pipeline.threads import Crew
from perfkit.video.sources import SourceLike, is_several, refuse_a_model

DECODE_AHEAD = 4
MOST_SOURCES = 512
BEHIND = (
    "Decoding fell more than a second behind a live source, which a faster model will not mend. "
    "Ask for a smaller picture or a lower frame rate, or run fewer sources."
)


class Intake:
    """Entering it opens the sources, side by side. `lead` is the first that gave a frame."""

    def __init__(
        self,
        source: SourceLike,
        live: bool | None,
        max_frames: int | None,
        seconds: float | None,
        clock: Clock,
    ) -> None:
        self.several = is_several(source)
        listed = list(source) if self.several else [source]  # type: ignore[arg-type]
        if len(listed) > MOST_SOURCES:
            raise ConfigError(
                f"These are {len(listed):,} sources; at most {MOST_SOURCES} run side by side. "
                "For many files, use run_folder."
            )
        for each in listed:
            refuse_a_model(each)
        self.crew = Crew()
        self.inbox = Inbox(len(listed), max(2, DECODE_AHEAD // len(listed)), self.crew)
        self._shared = Shared(
            *(self.crew, self.inbox, clock, live),
            max_frames=whole("max_frames", max_frames),
            seconds=duration("seconds", seconds),
            threads=max(1, processor.codec_threads() // len(listed)),
            alone=len(listed) == 1,
        )
        self.feeds = [Feed(index, each, self._shared) for index, each in enumerate(listed)]

    def __enter__(self) -> Self:
        try:
            for feed in self.feeds:
                # A reader can block on a network or in the caller's generator.
                self.crew.start("decode", feed.read, patience=1.0)
            for feed in self.feeds:
                while not feed.opened.wait(0.1):  # In steps, for Ctrl-C on Windows.
                    pass
            if not (working := [feed for feed in self.feeds if feed.first]):
                raise self.feeds[0].error or self.crew.error or AssertionError
            for feed in self.feeds:
                if feed.error:
                    warn(f"{feed.failure} The other sources go on.")
        except BaseException:
            self.crew.close()
            raise
        self.lead = working[0]
        return self

    def __exit__(self, *_: object) -> None:
        self.crew.close()
        for note in self.notes:
            warn(note)

    @property
    def live(self) -> bool:
        return any(feed.live for feed in self.feeds)

    @property
    def began(self) -> float:
        return self._shared.began

    @property
    def files(self) -> list[Path]:
        """What no output may replace, whether or not it could be opened."""
        asked = [Path(f.asked) for f in self.feeds if isinstance(f.asked, str | os.PathLike)]
        return asked + [file for feed in self.feeds if feed.source for file in feed.source.files]

    @property
    def open_ended(self) -> bool:
        """Whether Ctrl-C is the only way for it to end."""
        unlimited = not (self._shared.seconds or self._shared.max_frames)
        return unlimited and any(feed.endless for feed in self.feeds)

    @property
    def notes(self) -> list[str]:
        notes = [note for feed in self.feeds if feed.source for note in feed.source.notes]
        if any(feed.fell_behind for feed in self.feeds):
            notes.append(BEHIND)
        return list(dict.fromkeys(notes))

    @property
    def expected(self) -> int | None:
        """A guess at the number of frames, good only for a progress bar."""
        most = self._shared.max_frames
        counts = [
            min(filter(None, (feed.source.expected, most)), default=0)
            for feed in self.feeds
            if feed.source
        ]
        return sum(counts) if all(counts) and not self.live else None

    def start(self, prepare: Callable[[Job], None]) -> None:
        """Let the frames in. For files, the time that the first took to read is counted in."""
        shared = self._shared
        first_s = 0 if self.live else max(feed.first_s for feed in self.feeds)
        shared.began, shared.prepare = shared.clock() - first_s, prepare
        shared.go.set()
        if shared.seconds and any(feed.sets_its_own_pace for feed in self.feeds):
            self.crew.start("limit", self._end_cameras)

    def _end_cameras(self) -> None:
        """By the clock, since a camera that is away gives no frame to tell the time by."""
        self.crew.sleep(self._shared.seconds or 0)
        for feed in self.feeds:
            if feed.sets_its_own_pace:
                self.inbox.end(feed.index)
