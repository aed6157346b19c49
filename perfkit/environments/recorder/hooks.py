"""Wrapping a library's functions, to know what each thread is doing and to record each inference.

A hook passes arguments and results through untouched, and a fault in a hook never reaches the
script.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import gc
import hashlib
import itertools
import os
import sys
import time
import types
from collections.abc import Mapping
from threading import get_ident
from typing import Any, Callable

from .stacks import HERE, Stacks, outwards

REPLAYS, REPLAY_S = 5, 2.0
MOST_BYTES, MOST_CALLS = 256 * 2**20, 3000  # Of the answers that a process keeps.
UNNAMED = "(unnamed)"
Around = Callable[[Any, Any, Any], Any]  # Of the function, its arguments and its keywords.


class Model:
    """One model. `facts` has its runtime and name, and what is known of the rest.

    That is its `file`, `device`, `hint`, `precision`, `shape` and `lanes`, the device that was
    `asked` for, and the lines that it was `asked_at`.
    """

    def __init__(self, runtime: str, file: str | None = None, name: str = UNNAMED, **facts: Any):
        name = os.path.basename(file) if file else name
        self.facts = {"runtime": runtime, "name": name, "file": file, **facts}
        self.key = ""
        self.told_by: object = None
        self.synchronize: Callable[[], object] | None = None
        self.inputs: Any = None  # For a runtime that is given them before the call.

    def update(self, **facts: Any) -> None:
        self.facts, self.told_by = {**self.facts, **facts}, None


class Inference:
    """One call of a model. `lanes` is 0 if it blocks. The rest is as in perfkit's `Call`."""

    def __init__(self, model: Model, stack: int, shape: Any, answer: Any, lanes: int) -> None:
        self.model, self.stack, self.thread = model, stack, get_ident()
        self.shape, self.answer, self.lanes = shape, answer, lanes
        self.start = time.perf_counter()
        self.end: float | None = None


class Answers:
    """Keeps what the models answered, so that two scripts can be held against each other."""

    def __init__(self, folder: str) -> None:
        self._folder, self._bytes, self._numbers = folder, 0, itertools.count()

    def save(self, outputs: Any) -> str | None:
        """The name of a new .npz file, or `None` if there is no room or nothing to save."""
        number = next(self._numbers)
        if self._bytes < MOST_BYTES and number < MOST_CALLS:
            with contextlib.suppress(Exception):
                arrays = _arrays(outputs)
                self._bytes += sum(each.nbytes for each in arrays)
                path = os.path.join(self._folder, f"{os.getpid()}-{number}.npz")
                sys.modules["numpy"].savez(path, *arrays)
                return path
        return None


class _Function:
    """A hook for a module's native function, which likewise binds no `self` and can be pickled."""

    def __init__(self, original: Any, around: Around, module: str) -> None:
        functools.update_wrapper(self, original)
        self.__module__, self._original, self._around = module, original, around

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._around(self._original, args, keywords)

    def __reduce__(self) -> str:
        return self._original.__name__


class Hooks:
    """The events so far. `doing` has each thread's hooked call: its activity, caller and model."""

    def __init__(self, script: str, kept: Answers | None) -> None:
        self.events: collections.deque[Any] = collections.deque()
        self.doing: dict[int, tuple[str, Any, Model | None]] = {}
        self.stacks = Stacks(script, self.tell)
        self.answers = kept
        self.position: dict[int, Any] = {}  # By thread: the frame that it read last.
        self.tagged: dict[int, Model] = {}  # By id, since native objects take no attribute.
        self.capturing = False  # A CUDA graph, during which nothing may wait for the device.
        self.pause = 0.0, 0.0  # The part of a wait for a key in which no window is painted.
        self._said: set[Any] = set()
        self._loaded: set[Any] = set()

    def forget(self) -> None:
        for kept in (self.events, self.doing, self.stacks.known, self._said):
            kept.clear()
        self._process, self._calls = object(), 0
        self.first_call: float | None = None  # When it ended.
        self._only_call: Callable[[], object] | None = None

    def tell(self, *event: Any) -> None:
        self.events.append(event)

    def tell_now(self, kind: str, *values: Any) -> None:
        self.tell(kind, time.perf_counter(), *values)

    def tell_once(self, kind: str, *values: Any) -> None:
        """Tell of the line that this thread is on."""
        event = (kind, self.stacks.number(sys._getframe()), *values)
        if event not in self._said:
            self._said.add(event)
            self.tell(*event)

    def user_asked(self, runtime: str, device: str, how: str) -> None:
        """Tell of it only if one of the user's lines made the hooked call, and not a library."""
        files = (frame.f_code.co_filename for frame in outwards(sys._getframe(1)))
        if self.stacks.is_own(next(file for file in files if not file.startswith(HERE))):
            self.tell_once("asked", runtime, device, how)

    def place(self) -> tuple[str, int] | None:
        """The user's line that this thread is on."""
        frame = next(self.stacks.own_frames(sys._getframe(1)), None)
        return frame and (os.path.abspath(frame.f_code.co_filename), frame.f_lineno)

    def wrap(self, owner: Any, names: str, around: Around, unless: Any = bool) -> None:
        """Have `around` stand in for each of these that `owner` has, `unless` that call is true."""

        def wrapped(original: Any) -> Any:
            if isinstance(owner, types.ModuleType) and not hasattr(original, "__code__"):
                return _Function(original, around, owner.__name__)

            @functools.wraps(original)
            def hook(*args: Any, **keywords: Any) -> Any:
                if unless():
                    return original(*args, **keywords)
                return around(original, args, keywords)

            vars(hook)["autograph_info__"] = None  # TensorFlow then leaves it alone.
            return hook

        if owner is None:  # This version of the library lacks the class.
            return
        for name in names.split():
            original = getattr(owner, name, None)
            # A library may be imported under two names, and a class may inherit a hook.
            kinds = getattr(original, "_perfkit_hooks", ())
            if original is None or around.__code__ in kinds:
                continue
            hook = wrapped(original)
            hook._perfkit_hooks = (*kinds, around.__code__)
            if isinstance(vars(owner).get(name), (staticmethod, classmethod)):
                hook = staticmethod(hook)
            try:
                setattr(owner, name, hook)
            except TypeError:  # In most builds of OpenCV from source, classes are immutable.
                gc.get_referents(vars(owner))[0][name] = hook
                ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))

    def during(
        self, activity: str, call: Any, args: Any, keywords: Any, model: Model | None = None
    ) -> Any:
        """Make the call as this activity, unless it is part of another."""
        thread = get_ident()
        if thread in self.doing or not activity:
            return call(*args, **keywords)
        self.doing[thread] = activity, sys._getframe(1), model
        try:
            return call(*args, **keywords)
        finally:
            self.doing.pop(thread, None)

    def mark(self, owner: Any, names: str, activity: str | Callable[..., str]) -> None:
        """Have these calls count as an activity, which may depend on their arguments."""

        def around(call: Any, args: Any, keywords: Any) -> Any:
            name = activity if isinstance(activity, str) else ""
            if callable(activity):
                with contextlib.suppress(Exception):
                    name = activity(*args, **keywords)
            return self.during(name, call, args, keywords)

        self.wrap(owner, names, around)

    def after(
        self, owner: Any, names: str, note: Callable[..., object], loads: bool = False
    ) -> None:
        """Give `note` the result and the arguments of each call."""

        def around(call: Any, args: Any, keywords: Any) -> Any:
            activity = self.loading(call, args, keywords) if loads else ""
            result = self.during(activity, call, args, keywords)
            with contextlib.suppress(Exception):
                note(result, *args, **keywords)
            return result

        self.wrap(owner, names, around)

    def loads(self, owner: Any, names: str, note: Callable[..., object] | None = None) -> None:
        self.after(owner, names, note or (lambda *_, **__: None), loads=True)

    def loading(self, call: Any, args: Any, keywords: Any) -> str:
        """`load`, or `reload` if this function was given the same names before."""
        given = (*args, *keywords.values())
        key = (call.__name__, *(str(a) for a in given if isinstance(a, (str, int, os.PathLike))))
        again = key in self._loaded
        self._loaded.add(key)
        return "reload" if again else "load"

    def asks(self, owner: Any, names: str, runtime: str, device: Callable[..., Any]) -> None:
        """These calls ask for a device. If one fails, the script may go on without that."""

        def around(call: Any, args: Any, keywords: Any) -> Any:
            try:
                return call(*args, **keywords)
            except Exception:
                with contextlib.suppress(Exception):
                    self.tell_once("asked", runtime, device(*args, **keywords), "failed")
                raise

        self.wrap(owner, names, around)

    def captures(self, owner: Any, begin: str, end: str) -> None:
        self.after(owner, begin, lambda *_, **__: setattr(self, "capturing", True))
        self.after(owner, end, lambda *_, **__: setattr(self, "capturing", False))

    def blocking(
        self,
        owner: Any,
        names: str,
        describe: Callable[..., Model | None] | None = None,
        outputs: Callable[..., Any] | None = None,
        replay: bool = True,
    ) -> None:
        """Record these methods as inference."""
        self.wrap(owner, names, self.inference(describe or self.model_of, outputs, replay))

    def inference(
        self,
        describe: Callable[..., Model | None],
        outputs: Callable[..., Any] | None = None,
        replay: bool = True,
    ) -> Around:
        """`describe` gives the object's model, or `None`. `outputs` reads results that it keeps."""

        def around(call: Any, args: Any, keywords: Any) -> Any:
            thread, model = get_ident(), None
            outer = self.doing.get(thread)
            if not outer or (outer[2] and outer[2].facts.get("wraps")):
                with contextlib.suppress(Exception):
                    model = describe(args[0] if args else None)
            if model and outer and outer[2]:
                self._take_the_place_of(outer[2], model)
            if not model or outer:
                return call(*args, **keywords)
            event = self.begin(model, [model.inputs, *args[1:], *keywords.values()])
            model.inputs = None
            result = self.during("infer", self._finished, (model, call, args, keywords), {}, model)
            self.end(event, lambda: outputs(args[0]) if outputs else result)
            first = replay and self._calls == 1
            self._only_call = functools.partial(call, *args, **keywords) if first else None
            return result

        return around

    def _take_the_place_of(self, wrapper: Model, model: Model) -> None:
        """A library such as Ultralytics only passes the call on, to the runtime that counts."""
        known = {name: value for name, value in model.facts.items() if value}
        if not model.facts["file"]:
            del known["name"]
        wrapper.update(**known, wraps=False)
        wrapper.synchronize = model.synchronize

    @staticmethod
    def _finished(model: Model, call: Any, args: Any, keywords: Any) -> Any:
        result = call(*args, **keywords)
        if model.synchronize:  # Or the next line that needs the result would get the time.
            model.synchronize()
        return result

    def model_of(self, thing: Any) -> Model | None:
        return self.tagged.get(id(thing))

    def tag(self, thing: Any, model: Model | None) -> None:
        if model:
            self.tagged[id(thing)] = model

    def inherit(self, made: Any, maker: Any, *_: Any, **__: Any) -> None:
        """A note for a method that makes an object of the same model, such as a request."""
        self.tag(made, self.model_of(maker))

    def begin(self, model: Model, inputs: Any, lanes: int = 0) -> Inference:
        facts, thread = model.facts, get_ident()
        if not model.key:  # Two without a file are told apart by the line that first calls them.
            which = facts["file"] or (facts["name"], self.place())
            model.key = f"{facts['runtime']} {which} {facts.get('asked')}"
        self._calls += 1
        self._only_call = None
        stack, shape = self.stacks.number(sys._getframe()), _shape_of(inputs) or facts.get("shape")
        answer = self.answers and [self.position.get(thread), _digest(inputs)]
        return Inference(model, stack, shape, answer, lanes)

    def end(self, event: Inference, outputs: Callable[[], Any] | None = None) -> None:
        event.end = event.end or time.perf_counter()
        self.first_call = self.first_call or event.end
        model, answer = event.model, None
        if model.told_by is not self._process:
            model.told_by = self._process
            self.tell("model", model.key, model.facts)
        if self.answers and outputs:
            with contextlib.suppress(Exception):
                file = self.answers.save(outputs())
                answer = file and [*event.answer, file]
        when_and_where = event.start, event.end, event.thread, event.stack
        self.tell("call", model.key, *when_and_where, event.shape, event.lanes, answer)

    def replay(self) -> None:
        """Once a script that inferred only once has ended, time that call again."""
        call = self._only_call
        times: list[float] = []
        self.doing[get_ident()] = "infer", None, None
        with contextlib.suppress(Exception):
            while call and len(times) < REPLAYS and sum(times) < REPLAY_S:
                start = time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
        self.tell("replay", times)


def file_among(*values: Any, **keywords: Any) -> str | None:
    """The largest of the files that these arguments name, which is the one with the weights."""
    names = (each for each in (*values, *keywords.values()) if isinstance(each, (str, os.PathLike)))
    found = [os.path.abspath(name) for name in names if os.path.exists(name)]
    found = [path for path in found if not path.endswith(".bin")] or found
    return max(found, key=os.path.getsize, default=None)


def _shape_of(value: Any) -> list[int]:
    """That of the array with the most dimensions, in whatever holds arrays."""
    if isinstance(value, (dict, list, tuple)):
        parts = list(value.values() if isinstance(value, dict) else value[:8])
        return max(map(_shape_of, parts), key=len, default=[])
    with contextlib.suppress(Exception):
        if isinstance(value.shape, (tuple, list)) or "Shape" in type(value.shape).__name__:
            return [int(size) for size in value.shape]
    return []


def _digest(inputs: Any) -> str | None:
    """A hash of the values, which is the same in every runtime."""
    with contextlib.suppress(Exception):
        values = [each.astype("float32").tobytes() for each in _arrays(inputs) if each.ndim > 1]
        return hashlib.sha256(b"".join(values)).hexdigest() if values else None
    return None


def _arrays(value: Any) -> list[Any]:
    """The numbers in whatever a runtime takes or gives. What holds none in a known way raises."""
    numpy = sys.modules["numpy"]
    if value is None or isinstance(value, str):
        return []
    if hasattr(value, "ListFields"):  # MediaPipe's solutions give protocol buffers.
        value = [each for _, each in value.ListFields()]
    elif hasattr(value, "__dataclass_fields__"):
        value = vars(value)
    elif isinstance(value, type):  # Or a class of named tuples, with the results set on it.
        value = [getattr(value, name) for name in value._fields]  # type: ignore[attr-defined]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)) or "Repeated" in type(value).__name__:
        parts = [array for each in value for array in _arrays(each)]
        if len(parts) > 1 and all(each.ndim < 2 for each in parts):
            return [numpy.concatenate([each.ravel() for each in parts])]
        return parts
    if hasattr(value, "detach") and hasattr(value, "float"):
        value = value.detach().float().cpu()
    if type(value).__module__.startswith("openvino"):
        value = value.data
    array = numpy.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(type(value))
    return [array]
