"""Hooks for PyTorch. They stay out of compiled code, and out of the capture of a CUDA graph."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import weakref
from typing import Any

from . import tensorrt
from .hooks import Hooks, Model
from .stacks import outwards, variable


def hook(hooks: Hooks, torch: Any) -> None:
    _Torch(hooks, torch).install()


class _Torch:
    def __init__(self, hooks: Hooks, torch: Any) -> None:
        self.hooks, self.torch, self.Module = hooks, torch, torch.nn.Module
        self.plain_call = self.Module.__call__
        self.is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
        self.models: Any = weakref.WeakKeyDictionary()  # By module: its model, and its state.
        self.roots: Any = weakref.WeakKeyDictionary()
        self.has_compiled = False
        self.wait_for_cuda = functools.partial(self.synchronize, torch.device("cuda"))
        self.unhooked, self.lock = 0, threading.Lock()
        # A module's code is the user's, and might do anything, so it is never replayed.
        self.infer = hooks.inference(self.describe, replay=False)

    def install(self) -> None:
        hooks, torch = self.hooks, self.torch
        hooks.wrap(self.Module, "__call__", self.call, unless=self.is_compiling)
        self.hooked_call = self.Module.__call__
        hooks.wrap(torch, "compile", self.compile)
        hooks.wrap(torch._C.ScriptMethod, "__call__", self.script_method())
        hooks.loads(torch, "load")
        hooks.loads(torch.jit, "load trace script")
        hooks.loads(torch.hub, "load")
        hooks.loads(self.Module, "load_state_dict")
        hooks.asks(self.Module, "cuda", "torch", lambda *_, **__: "CUDA")
        hooks.asks(self.Module, "to", "torch", lambda _, device, **__: str(device).upper())
        hooks.wrap(torch.cuda, "is_available", self.look_for_cuda, self.is_compiling)
        graph = torch.cuda.CUDAGraph
        hooks.captures(graph, "capture_begin", "capture_end")
        replayed = Model("torch", None, "CUDAGraph", device="CUDA")
        replayed.synchronize = self.wait_for_cuda
        hooks.blocking(graph, "replay", lambda _: replayed, replay=False)
        if "tensorrt" in sys.modules:
            tensorrt.hook_torch(hooks, torch)

    def look_for_cuda(self, call: Any, args: Any, keywords: Any) -> Any:
        self.hooks.user_asked("torch", "CUDA", "looked")
        return call(*args, **keywords)

    def call(self, call: Any, args: Any, keywords: Any) -> Any:
        if threading.get_ident() not in self.hooks.doing and args[0] not in self.models:
            with contextlib.suppress(Exception):
                self.look_for_a_parent(args[0])
        if self.has_compiled:
            call = functools.partial(self.without_hook, call)
        return self.infer(call, args, keywords)

    def without_hook(self, call: Any, *args: Any, **keywords: Any) -> Any:
        """Dynamo would trace the hook, and compile it once more for each kind of module."""
        with self.lock:
            self.unhooked += 1
            self.Module.__call__ = self.plain_call
        try:
            return call(*args, **keywords)
        finally:
            with self.lock:
                self.unhooked -= 1
                if not self.unhooked:
                    self.Module.__call__ = self.hooked_call

    def compile(self, call: Any, args: Any, keywords: Any) -> Any:
        """The modules in a compiled function are never called, so the function is the model."""
        self.has_compiled = True
        compiled = call(*args, **keywords)
        if isinstance(compiled, self.Module) or not hasattr(compiled, "_torchdynamo_orig_callable"):
            return compiled
        model = Model("torch", None, getattr(compiled, "__name__", "compiled"))
        if self.torch.cuda.is_initialized():
            model.synchronize = self.wait_for_cuda
        infer = self.hooks.inference(
            lambda _: None if self.hooks.capturing else model, replay=False
        )

        @functools.wraps(compiled)
        def hook(*args: Any, **keywords: Any) -> Any:
            if self.is_compiling():
                return compiled(*args, **keywords)
            return infer(self.without_hook, (compiled, *args), keywords)

        return hook

    def script_method(self) -> Any:
        """A TorchScript module's `forward` has no Python in it."""
        named = functools.lru_cache(maxsize=64)(functools.partial(Model, "torch", None))

        def describe(method: Any) -> Model:
            model = named(method.owner._type().name())
            if self.torch.cuda.is_initialized():
                model.synchronize = self.wait_for_cuda
            return model

        return self.hooks.inference(describe, replay=False)

    def look_for_a_parent(self, module: Any) -> None:
        """`model.forward(x)` passes by the hook, which then first sees one of the layers."""
        found = None
        for frame in outwards(sys._getframe(1)):
            if frame.f_code.co_argcount:
                owner = variable(frame, frame.f_code.co_varnames[0])
                is_module = issubclass(type(owner), self.Module) and owner is not module
                if is_module and any(each is module for each in owner.modules()):
                    self.roots[module] = weakref.ref(owner)
                    found = (owner, frame) if frame.f_code.co_name.startswith("forward") else found
        if found:
            owner, frame = found
            self.hooks.wrap(type(owner), frame.f_code.co_name, self.call, self.is_compiling)
            self.join_in(owner, frame)

    def join_in(self, module: Any, frame: Any) -> None:
        """Time the rest of a call that is already running. Later ones go through a hook."""
        model, thread = self.describe(module), threading.get_ident()
        if not model or sys.getprofile():
            return
        inputs = [variable(frame, name) for name in frame.f_code.co_varnames[1:2]]
        event = self.hooks.begin(model, inputs)
        event.stack = self.hooks.stacks.number(frame.f_back)
        self.hooks.doing[thread] = "infer", frame.f_back, model

        def until_it_returns(current: Any, what: str, result: Any) -> None:
            if current is frame and what == "return":
                sys.setprofile(None)
                del self.hooks.doing[thread]
                self.hooks.end(event, lambda: result)

        sys.setprofile(until_it_returns)

    def describe(self, module: Any) -> Model | None:
        """A module without weights, such as a transform, is no model."""
        torch = self.torch
        if torch.jit.is_tracing() or self.hooks.capturing:
            return None
        if module not in self.models:
            self.models[module] = self.new_model(module)
        if not self.models[module]:
            return None
        model, state = self.models[module]
        weights = next(module.parameters(), None)
        lowered = torch.is_autocast_enabled() or torch._C._is_any_autocast_enabled()
        if weights is not None and state != [weights.device, weights.dtype, lowered]:
            state[:] = weights.device, weights.dtype, lowered
            precision = "autocast" if lowered else str(weights.dtype)[6:].replace("float", "f")
            model.update(device=str(weights.device).upper(), precision=precision)
            if any(".quantized" in type(each).__module__ for each in module.modules()):
                model.update(precision="int8")
            model.synchronize = None
            if weights.device.type in ("cuda", "xpu", "mps"):
                model.synchronize = functools.partial(self.synchronize, weights.device)
        return model

    def new_model(self, module: Any) -> tuple[Model, list[Any]] | None:
        """The parts of a module that one of its own methods calls are all one model."""
        if not module.state_dict() and not isinstance(module, self.torch.jit.ScriptModule):
            return None
        root = self.roots[module]() if module in self.roots else None
        if root is not None:
            return self.models.setdefault(root, self.models.get(root) or self.new_model(root))
        inner = getattr(module, "_orig_mod", module)
        return Model("torch", None, getattr(inner, "original_name", type(inner).__name__)), []

    def synchronize(self, device: Any) -> None:
        if device.type == "mps":
            self.torch.mps.synchronize()
        elif not self.hooks.capturing:
            getattr(self.torch, device.type).synchronize(device)
