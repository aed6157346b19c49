"""Picking values out of a log."""

import math
import re

NUMBER = r"(\d+(?:[.,]\d+)?(?:e[+-]?\d+)?)"
NO_RESULT = "The log has no result. It was cut short, or the run was killed."


def word(text: str, *patterns: str) -> str | None:
    """What the first pattern that matches captures."""
    matches = (re.search(pattern, text, re.MULTILINE | re.IGNORECASE) for pattern in patterns)
    return next((match[1].strip() for match in matches if match), None)


def number(text: str, *patterns: str) -> float | None:
    """As `word`, where `#` in a pattern stands for the number."""
    found = word(text, *(pattern.replace("#", NUMBER) for pattern in patterns))
    if found is None:
        return None
    value = float(found.replace(",", "."))
    if not math.isfinite(value):
        raise ValueError(f"{found[:20]} is no usable number")
    return value


def milliseconds(text: str, *patterns: str) -> float | None:
    """As `number`, for a time that is followed by `ms` or, for a fast model, by `us`."""
    for pattern in patterns:
        for unit, factor in (("ms", 1), ("[uµμ]s", 1e-3)):
            value = number(text, f"{pattern} ?{unit}")
            if value is not None:
                return value * factor
    return None


def count(text: str, *patterns: str) -> int | None:
    return int(number(text, *patterns) or 0) or None


def known(**values: float | None) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}
