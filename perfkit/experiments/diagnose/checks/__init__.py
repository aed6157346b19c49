"""Every check. A new one is a name in `CAUSES`, and an entry in its module's `CHECKS`."""

from perfkit.engine.errors import PerfkitError
from perfkit.experiments.diagnose.checks import drift, latency, pair, startup, system, utilization
from perfkit.experiments.diagnose.diagnosis import Finding, unchecked
from perfkit.experiments.diagnose.subjects import Subject

CHECKS = drift.CHECKS | latency.CHECKS | startup.CHECKS | system.CHECKS | utilization.CHECKS
CHECKS |= pair.CHECKS


def check(cause: str, subject: Subject) -> Finding:
    rules, finding = CHECKS[cause], None
    kind = next((kind for kind in type(subject).mro() if kind in rules), None)
    try:
        if kind:
            finding = rules[kind](subject)
    except PerfkitError as error:
        return unchecked(cause, str(error))
    return finding or unchecked(cause, subject.why_unchecked)
