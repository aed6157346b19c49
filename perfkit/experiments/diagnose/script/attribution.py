"""From samples to time: what each line took, and which lines kept the model waiting."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from perfkit.experiments.diagnose.script.recording import Call, Place, Recording, Stack
from perfkit.experiments.diagnose.script.source import Sources
from perfkit.machine import cpu

MIN_CALLS = 3  # With fewer, there is no steady state.
SLEEP = re.compile(r"\b(sleep|waitKey|waitKeyEx)\(")
_WAITS = re.compile(
    r"\.(get|put|join|acquire|wait|result|recv)\(|^with \w*lock|\biter\(\w+\.get", re.I
)
_WAITS_IN = ("threading.py", "queue.py", "queues.py", "selectors.py", "connection.py", "_base.py")
# Of the threads that are busy while the model is idle, the first in this order is to blame.
_BLAME = (("own", True), ("own", False), ("load", True), ("load", False), ("camera", True),
          ("camera", False), ("sleep", True), ("sleep", False))  # fmt: skip

Lines = tuple[Place, ...]


@dataclass
class LineTime:
    """Seconds that threads spent on a line: in the steady state by activity, and outside it."""

    steady: Counter[str]
    once: float = 0.0


class Attribution:
    """A recording, cut into start-up, a steady state and the end.

    The steady state runs from the start of one inference to the start of the last. Its time is
    shared out between the model, a camera and the `blamed` stacks, so that those add up.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording, self.sources = recording, Sources()
        self.stacks = {n: self._by_statement(s) for n, s in recording.stacks.items()}
        counts = Counter(call.model for call in recording.calls)
        # A second model usually runs on what the first has found, so the first counts the frames.
        self.model = next((m for m in counts if counts[m] >= MIN_CALLS), next(iter(counts), None))
        self.calls = [call for call in recording.calls if call.model == self.model]
        self.steady, self.frames, self.begin, self.finish = self._steady_state()
        self.seconds = self.finish - self.begin
        self.lines: dict[Place, LineTime] = defaultdict(lambda: LineTime(Counter()))
        self.blamed: dict[tuple[Lines, str], float] = defaultdict(float)
        self.outside: dict[tuple[Lines, str], float] = defaultdict(float)  # Paid once.
        self.totals: dict[str, float] = defaultdict(float)
        self.sample_count, self._cores = 0, cpu.usable_cores()
        self._on_cpu = recording.models.get(self.model or "", {}).get("device") == "CPU"
        self._share_out()

    def _by_statement(self, stack: Stack) -> Stack:
        places = (Place(at.file, self.sources[at.file].first_line(at.line)) for at in stack.places)
        return stack._replace(places=tuple(places))

    def _steady_state(self) -> tuple[list[Call], int, float, float]:
        """Calls from another line before the loop, such as a warm-up, are start-up."""
        calls, rounds = self.calls, self.recording.rounds
        if len(calls) >= MIN_CALLS:
            sites = Counter(self.stacks[call.stack].places for call in calls)
            own = [c for c in calls if sites[self.stacks[c.stack].places] * 3 > max(sites.values())]
            last_site = self.stacks[own[-1].stack].places
            own = [c for c in own if self.stacks[c.stack].places == last_site]
            own = own if len(own) >= MIN_CALLS else calls
            first = own[min(max(1, own[0].lanes), len(own) - 2)]
            steady = [call for call in calls if first.start <= call.start < own[-1].start]
            return steady, sum(call.frames for call in steady), first.start, own[-1].start
        if len(rounds) >= MIN_CALLS:
            return [], len(rounds) - 2, rounds[1], rounds[-1]
        return [], 0, self.recording.end, self.recording.end

    def _activity(self, stack: Stack, doing: str | None) -> str:
        if doing:
            return doing
        if stack.importing:
            return "import"
        code = self.statement(stack.places[-1])
        if stack.inside and os.path.basename(stack.inside[0]) in _WAITS_IN:
            return "idle"
        if SLEEP.search(code):
            return "sleep"
        return "idle" if not stack.inside and _WAITS.search(code) else "own"

    def statement(self, place: Place) -> str:
        return self.sources[place.file].statement(place.line)

    def _in_flight(self, times: np.ndarray) -> np.ndarray:
        """The share of the device's lanes that asynchronous requests hold at each time."""
        calls = [call for call in self.recording.calls if call.lanes]
        if not calls:
            return np.zeros(len(times))
        starts, ends = (
            np.sort([call.start for call in calls]),
            np.sort([call.end for call in calls]),
        )
        count = np.searchsorted(starts, times) - np.searchsorted(ends, times)
        return np.minimum(1, count / max(call.lanes for call in calls))

    def _share_out(self) -> None:
        samples, feeders = self.recording.samples, {call.thread for call in self.calls}
        times = np.array([time for time, _ in samples])
        weights = np.diff(times, prepend=self.recording.start)
        known: dict[tuple[int, str | None], str] = {}
        for (time, threads), weight, busy in zip(
            samples, weights, self._in_flight(times), strict=True
        ):
            rows = []
            for thread, number, doing in threads:
                if (stack := self.stacks.get(number)) and stack.places:
                    if (number, doing) not in known:
                        known[number, doing] = self._activity(stack, doing)
                    rows.append((stack.places, known[number, doing], thread in feeders))
            steady = self.begin < time <= self.finish
            for places, activity, _ in rows:
                if steady:
                    self.lines[places[-1]].steady[activity] += weight
                elif activity != "idle":
                    self.lines[places[-1]].once += weight
            if any(doing == "infer" for *_, doing in threads):
                busy = 1.0
            self.sample_count += steady
            self._blame(rows, steady, float(weight), float(busy), time <= self.begin)

    def _blame(
        self,
        rows: list[tuple[Lines, str, bool]],
        steady: bool,
        weight: float,
        busy: float,
        early: bool,
    ) -> None:
        if not steady:
            for name in {"import", "load"} & {activity for _, activity, _ in rows} if early else ():
                self.totals[name] += weight
            own = [row for row in rows if row[1] in ("own", "sleep")]
            for places, activity, _ in own:
                self.outside[places, activity] += weight * (1 - busy) / len(own)
            return
        # A model on the CPU loses the cores that other threads are working on.
        working = sum(activity == "own" for _, activity, _ in rows) if self._on_cpu else 0
        busy = min(busy, 1 - working / max(self._cores, working + 1))
        guilty = next(filter(None, ([r for r in rows if r[1:] == kind] for kind in _BLAME)), [])
        waits = not guilty and any(activity == "wait" for _, activity, _ in rows)
        self.totals["model"] += weight * (1 if waits else busy)
        self.totals["steady"] += weight
        for places, activity, _ in guilty:
            share = weight * (1 - busy) / len(guilty)
            if activity == "camera":
                self.totals["camera"] += share
            else:
                self.blamed[places, activity] += share

    def share(self, seconds: float) -> float:
        """Of the steady state."""
        return seconds / self.totals["steady"] if self.totals["steady"] else 0.0
