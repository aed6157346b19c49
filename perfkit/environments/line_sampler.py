"""Run a script, and note the line that each of its threads is on, about 80 times a second.

    python line_sampler.py JOB.json

The job has the `script`, its `args`, the folder that it imports from (`path`), a `function` to
call in a loop, a limit in `seconds`, and the file for the `events`. Those are lines of JSON, and
are written as the script runs, so that a crash keeps them.
"""

from __future__ import annotations

import _thread
import atexit
import collections
import itertools
import json
import os
import signal
import site
import sys
import sysconfig
import threading
import time
import types
from typing import TYPE_CHECKING, Any

HERE = os.path.dirname(os.path.abspath(__file__))
if TYPE_CHECKING:
    from perfkit.environments import inference_hooks
else:
    sys.path.insert(0, HERE)
    import inference_hooks

INTERVAL_S = 0.0125  # On average. An even one could fall in step with the script's loop.
# The sampler needs the GIL. At Python's usual 5 ms, it would get it only once a run of plain
# Python had ended, and so would blame the call that follows.
SWITCH_S = 0.0005
WRITE_EVERY_S, GRACE_S = 0.25, 5.0


class Sampler:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.pid, self.main = job, os.getpid(), threading.get_ident()
        self.hooks = inference_hooks.Hooks(self.stack_of)
        self.file = open(job["events"], "w")  # noqa: SIM115 - open until the process ends
        self.over, self.writing = False, threading.Lock()
        self.stacks: dict[Any, int] = {}
        self.numbers = itertools.count()
        self.own = {job["script"]: True}
        folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
        folders += [site.getusersitepackages(), os.path.dirname(HERE)]
        self.libraries = tuple(os.path.normcase(os.path.join(each, "")) for each in folders)

    def is_own(self, file: str) -> bool:
        """Whether it is the user's file, and not a library's."""
        if file not in self.own:
            path = os.path.normcase(os.path.abspath(file))
            installed = "site-packages" in path or "dist-packages" in path
            own = not installed and not path.startswith(self.libraries) and path.endswith(".py")
            self.own[file] = own and os.path.isfile(path)
        return self.own[file]

    def stack_of(self, frame: Any) -> int:
        """A number for the user's lines on this stack, and the library call that they are in."""
        lines, inside, importing = [], None, False
        while frame is not None:
            code = frame.f_code
            if self.is_own(code.co_filename):
                lines.append((code.co_filename, frame.f_lineno or code.co_firstlineno))
            elif code.co_name == "_find_and_load":
                importing = importing or not lines
            elif not lines and inside is None and not code.co_filename.startswith(HERE):
                inside = code.co_filename, code.co_name
            frame = frame.f_back
        key = tuple(lines), None if importing else inside, importing
        if key not in self.stacks:
            self.stacks[key] = number = next(self.numbers)
            places = [(os.path.abspath(file), line) for file, line in reversed(lines)]
            self.hooks.events.append(["stack", number, places, *key[1:]])
        return self.stacks[key]

    def sample(self) -> None:
        me, doing, counted = threading.get_ident(), self.hooks.doing, 0.0
        last = written = time.perf_counter()
        importing: dict[int, bool] = {}
        for step in itertools.count():
            time.sleep(INTERVAL_S * (0.5 + step * 0.618034 % 1))
            now = time.perf_counter()
            if self.over:
                return
            threads = {
                thread: (self.stack_of(frame), doing.get(thread))
                for thread, frame in sys._current_frames().items()
                if thread != me
            }
            self.hooks.events.append(["sample", now, [(t, *at) for t, at in threads.items()]])
            stack, state = threads.get(self.main, (-1, None))
            if stack not in importing:
                importing.update({number: key[2] for key, number in list(self.stacks.items())})
            if self.hooks.calls or not (importing.get(stack) or state in ("load", "infer")):
                counted += now - last
            last = now
            if now > written + WRITE_EVERY_S:
                written = now
                self.write()
            if counted > (self.job["seconds"] or counted):
                self.stop()

    def stop(self) -> None:
        """End the script as Ctrl-C would, so that it can close its files."""
        self.end("limit")
        if sys.platform == "win32":
            _thread.interrupt_main()
        else:
            signal.pthread_kill(self.main, signal.SIGINT)
        time.sleep(GRACE_S)
        os._exit(0)

    def end(self, status: str, message: str = "") -> None:
        if not self.over:
            self.hooks.events.append(["end", time.perf_counter(), status, message])
            self.over = True
            self.write()

    def write(self) -> None:
        events = self.hooks.events
        if os.getpid() == self.pid:
            with self.writing:
                self.file.write(json.dumps([events.popleft() for _ in range(len(events))]) + "\n")
                self.file.flush()

    def at_exit(self) -> None:
        self.end("ok")
        self.hooks.replay()
        self.write()

    def run(self) -> None:
        job = self.job
        module = types.ModuleType("diagnosed" if job["function"] else "__main__")
        module.__file__, sys.argv = job["script"], [job["script"], *job["args"]]
        sys.path[:] = [job["path"], *(each for each in sys.path if each != HERE)]
        self.kept, sys.modules[module.__name__] = sys.modules["__main__"], module
        sys.meta_path.insert(0, self.hooks)
        sys.setswitchinterval(SWITCH_S)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        atexit.register(self.at_exit)  # After the script's own threads have ended.
        if sys.platform != "win32":
            nowhere: Any = collections.deque(maxlen=0)
            os.register_at_fork(after_in_child=lambda: setattr(self.hooks, "events", nowhere))
        self.hooks.events.append(["start", time.perf_counter()])
        _thread.start_new_thread(self.sample, ())  # threading.enumerate() does not list it.
        try:
            with open(job["script"], "rb") as file:
                code = compile(file.read(), job["script"], "exec", dont_inherit=True)
            exec(code, vars(module))
            while job["function"]:
                self.hooks.events.append(["round", time.perf_counter()])
                getattr(module, job["function"])()
        except KeyboardInterrupt:
            self.end("interrupted")
        except SystemExit as error:
            if error.code:
                self.end("error", f"sys.exit({error.code!r})")
            raise
        except BaseException as error:
            self.end("error", f"{type(error).__name__}: {error}")
            trace = error.__traceback__ and error.__traceback__.tb_next
            sys.excepthook(type(error), error.with_traceback(trace), trace)
            sys.exit(1)


if __name__ == "__main__":
    with open(sys.argv[1]) as given:
        sampler = Sampler(json.load(given))
    sampler.run()
