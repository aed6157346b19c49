"""Every check. A new one is a `Check` beside its rules, and a line here."""

from perfkit.errors import ConfigError, did_you_mean
from perfkit.experiments.diagnose.checks import drift, latency, startup, system, utilization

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
    if name not in CHECKS:
        raise ConfigError(
            f"There is no cause {cause!r}.{did_you_mean(name, CHECKS)} "
            f"Expected one of {', '.join(CHECKS)}."
        )
    return name
