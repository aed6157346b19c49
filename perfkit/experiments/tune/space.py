"""The candidates: first devices and precisions, then ways to share out a device, then batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from perfkit.config import Config
from perfkit.runtimes.device import Device, Devices

SEARCHED = ("device", "precision", "hint", "streams", "threads", "requests", "batch")
BATCHES = (2, 4, 8)


class Space:
    """The configs to search. `allowed` holds the values to which the user limited a setting."""

    def __init__(
        self,
        base: Config,
        allowed: Mapping[str, Sequence[Any]],
        devices: Devices,
        goal: str,
        cores: int,
    ) -> None:
        self._allowed, self._goal, self._cores = allowed, goal, cores
        self._devices = devices._supported
        fixed = {name: values[0] for name, values in allowed.items() if len(values) == 1}
        hint = "latency" if goal == "latency" else "throughput"
        self.default = base.replace(**{"hint": hint, **fixed})

    def _device(self, name: str | None) -> Device | None:
        return next((device for device in self._devices if device.answers_to(name)), None)

    def families(self, own_device: str, own_precision: str | None) -> Iterator[Config]:
        """Each device at each precision, except the pair that the default already is."""
        for name in self._allowed.get("device") or [device.name for device in self._devices]:
            device = self._device(name)
            offered = device.choices.get("precision", ()) if device else (None, "int8")
            for precision in self._allowed.get("precision") or offered or (None,):
                config = self.default.replace(device=name, precision=precision)
                same = device.answers_to(own_device) if device else name == self.default.device
                if not same or precision not in (None, own_precision):
                    yield config

    def layouts(self, family: Config, device_name: str) -> list[Config]:
        device = self._device(device_name)
        choices = device.choices if device else {}
        streams = choices.get("streams", ())
        changes: list[dict[str, Any]] = []
        if self._goal != "latency":
            changes.append({"hint": "latency"})
            # Doubling from a sixteenth of the most. Fewer streams than that are the latency hint.
            most = min(max(streams, default=0), self._cores)
            counts = sorted({most >> shift for shift in range(4)} - {0})
            changes += [{"streams": count, "requests": count} for count in counts]
            changes += [{"streams": count, "requests": 2 * count} for count in counts[-2:]]
            changes += [{"requests": count} for count in (1, 2, 4) if not streams]
        if "threads" in choices and self._goal != "throughput":
            # Fewer threads spare a small model their hand-overs, and leave cores to the codecs.
            counts = sorted({self._cores // 4, self._cores // 2, self._cores * 3 // 4} - {0})
            changes += [{"threads": count} for count in counts]
        changes = [change for change in changes if not change.keys() & self._allowed.keys()]
        for name in ("hint", "streams", "threads", "requests"):
            changes += [{name: value} for value in self._allowed.get(name, ())]
        return _others(family, changes)

    def batches(self, leader: Config) -> list[Config]:
        usual = () if self._goal == "latency" else BATCHES
        return _others(leader, [{"batch": size} for size in self._allowed.get("batch", usual)])


def _others(start: Config, changes: list[dict[str, Any]]) -> list[Config]:
    configs = dict.fromkeys(start.replace(**change) for change in changes)
    return [config for config in configs if config != start]
