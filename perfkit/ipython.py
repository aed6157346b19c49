"""What perfkit adds to a notebook's kernel."""

import inspect
import re
import sys
from typing import Any

from perfkit import settings

_OPEN_CALL = re.compile(r"([\w.]+)\((?:(?:[^()]|\([^()]*\))*,)?\s*(\w*)$")


def shell() -> Any:
    """The running IPython shell, or `None` in a script."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def install() -> None:
    if running := shell():
        from IPython.core.completer import context_matcher

        running.Completer.custom_matchers.append(context_matcher()(_complete_settings))


def _complete_settings(context: Any) -> dict[str, Any]:
    """Offer the keywords behind `**settings`, which IPython's own completer cannot see."""
    from IPython.core.completer import SimpleCompletion

    lines = context.full_text.split("\n")[: context.cursor_line]
    names = []
    if call := _OPEN_CALL.search("\n".join([*lines[-20:], context.text_until_cursor])):
        first, *rest = call[1].split(".")
        function = shell().user_ns.get(first)
        for name in rest:
            function = getattr(function, name, None) if inspect.ismodule(function) else None
        names = [name for name in settings.keywords_of(function) if name.startswith(call[2])]
    return {"completions": [SimpleCompletion(f"{name}=", type="param") for name in names]}
