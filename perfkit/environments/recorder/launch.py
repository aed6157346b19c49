"""Running the job's script as Python itself would, or calling one of its functions in a loop."""

from __future__ import annotations

import builtins
import signal
import sys
import types

from . import sampler
from .stacks import HERE

_replaced: list[object] = []  # What was __main__ is still running, so it must stay alive.


def main() -> None:
    recorder = sampler.running[0]
    job = recorder.job
    module = types.ModuleType("diagnosed" if job["function"] else "__main__")
    vars(module).update(__file__=job["file"], __builtins__=builtins)
    sys.argv = [job["file"], *job["args"]]
    sys.path.insert(0, job["path"])
    _replaced.append(sys.modules["__main__"])
    sys.modules[module.__name__] = module
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        with open(job["file"], "rb") as file:
            code = compile(file.read(), job["file"], "exec", dont_inherit=True)
        exec(code, vars(module))
        while job["function"]:
            recorder.hooks.tell_now("round")
            getattr(module, job["function"])()
    except KeyboardInterrupt:
        recorder.end("interrupted")
    except SystemExit as error:
        if error.code:
            recorder.end("error", f"sys.exit({error.code!r})")
        raise
    except BaseException as error:
        recorder.end("error", f"{type(error).__name__}: {error}")
        trace = _without_the_recorder(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)


def _without_the_recorder(trace: types.TracebackType | None) -> types.TracebackType | None:
    kept = []
    while trace:
        if not trace.tb_frame.f_code.co_filename.startswith(HERE):
            kept.append(trace)
        trace = trace.tb_next
    for step in reversed(kept):
        trace = types.TracebackType(trace, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return trace
