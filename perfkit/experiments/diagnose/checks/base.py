"""`Check`: a cause, and how to look for it in each kind of subject."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from perfkit.errors import PerfkitError
from perfkit.experiments.diagnose.finding import Finding, unchecked
from perfkit.experiments.diagnose.subjects import Subject


@dataclass(frozen=True)
class Check:
    """A cause of slowness. `rules` has a function for each class of subject that can show it.

    A rule looks for the cause, and tries its remedy if the subject can be run again. It gives
    `None` if this subject lacks the data. An `urgent` check is made before the others.
    """

    cause: str
    rules: Mapping[type[Subject], Callable[[Any], Finding | None]]
    urgent: bool = False

    def __call__(self, subject: Subject) -> Finding:
        rule = next((self.rules[kind] for kind in type(subject).mro() if kind in self.rules), None)
        try:
            return (rule(subject) if rule else None) or unchecked(self.cause, subject.why_unchecked)
        except PerfkitError as error:
            return unchecked(self.cause, str(error))
