"""Every check. A new one is a `Check` beside its rules, and a line here."""

from perfkit.engine.errors import ConfigError, did_you_mean
from perfkit.experiments.diagnose.checks import drift, latency, startup, system, utilization
from perfkit.experiments.diagnose.finding import SLOW_LINE

CHECKS = {
    check.cause: check
    for check in (
        startup.WARMUP,
        startup.COLD_COMPILE,
        utilization.STARVED,
        utilization.SERIAL,
        latency.IDLE,
        drift.DRIFT,
        latency.TRANSFER,
        utilization.DEVICE,
        system.FALLBACK,
        system.CONTENTION,
        latency.RESHAPE,
    )
}


def check_cause(cause: object) -> str:
    name = str(cause).strip().lower().replace("_", "-")
    if name not in (causes := [*CHECKS, SLOW_LINE]):
        raise ConfigError(
            f"There is no cause {cause!r}.{did_you_mean(name, causes)} "
            f"Expected one of {', '.join(causes)}."
        )
    return name
