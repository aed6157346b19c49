"""The PyTorch adapter, for the CPU and CUDA.

On CUDA each stream of perfkit's is a CUDA stream, and the buffers on the host are pinned, so that
one request's copies overlap with another's compute. A call returns only when its stream is done.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from perfkit.config import Config
from perfkit.engine.errors import DeviceError, ModelError, short_message
from perfkit.engine.tensors import Array, PixelInput, Port
from perfkit.machine import cpu
from perfkit.machine.monitor import Accelerator
from perfkit.models import torch_module
from perfkit.models.model import Model
from perfkit.results.profile import Layer
from perfkit.results.run import Run
from perfkit.runtimes import codegen, threaded
from perfkit.runtimes.base import Runtime, Session, Timer
from perfkit.runtimes.device import Device, Devices

_ADVICE = "CUDA takes an NVIDIA driver, and a CUDA build of PyTorch from pytorch.org."
_TYPES = {"f16": "float16", "bf16": "bfloat16"}


class Torch(Runtime):
    def devices(self) -> Devices:
        cores = cpu.cores()
        version = f"PyTorch {torch.__version__}"
        found = [threaded.describe("torch", "CPU", version, ("f32", "bf16"), cores)]
        for index in range(torch.cuda.device_count()):
            precisions = ("f32", "f16", "bf16") if _is_ampere_or_later(index) else ("f32", "f16")
            name = torch.cuda.get_device_name(index)
            found.append(threaded.describe("torch", f"CUDA:{index}", name, precisions, cores))
        return Devices(tuple(found), ())

    def _pick(self, config: Config) -> Device:
        return threaded.pick(config, self.devices().present, _ADVICE)

    def check(self, config: Config) -> None:
        self._pick(config)

    def read(self, model: Model, pixels: Sequence[PixelInput], config: Config) -> Any:
        if not torch_module.holds_one(model.path):
            raise ModelError(
                f"PyTorch cannot read {model.source}. Pass a torch.nn.Module or an exported "
                "program to load_model, or choose another runtime."
            )
        return torch_module.load(model.path)

    def compile(
        self,
        graph: Any,
        model: Model,
        pixels: Sequence[PixelInput],
        config: Config,
        layers: bool,
        timed: Timer,
    ) -> Session:
        device = self._pick(config)
        try:
            with timed():
                return _Session(graph, model, pixels, config, device)
        except RuntimeError as error:
            raise DeviceError(
                f"PyTorch could not put {model.name} on {device.name}: {short_message(error)}. "
                "Try a smaller batch, or the CPU."
            ) from error

    def code(self, model: Model, pixels: Sequence[PixelInput], run: Run) -> str:
        where = (run.obtained.device or "CPU").lower()
        kind = _TYPES.get(run.config.precision or "")
        cast = f", torch.autocast({where.partition(':')[0]!r}, torch.{kind})" if kind else ""
        loaded = f"torch.load({codegen.path(model)}, weights_only=False)"
        if model.path.suffix == torch_module.EXPORTED:
            loaded = f"torch.export.load(open({codegen.path(model)}, 'rb')).module()"
        no_tf32 = "torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False"
        lines = [
            "import torch",
            f"module = {loaded}.to({where!r})  # Or your own.",
            *([no_tf32] if where != "cpu" and run.config.precision == "f32" else []),
            "def make_stream():",
            f"    torch.set_num_threads({codegen.threads(run) or 1})",
            "    def infer():",
            f"        with torch.inference_mode(){cast}:",
            f"            result = module(*(torch.from_numpy(x).to({where!r}) for x in inputs))",
            *(["        torch.cuda.synchronize()"] if where != "cpu" else []),
            "        return result",
            "    return infer",
        ]
        return codegen.pooled(model, run, lines)


class _Session(threaded.PooledSession):
    def __init__(
        self,
        module: Any,
        model: Model,
        pixels: Sequence[PixelInput],
        config: Config,
        device: Device,
    ) -> None:
        self._where = where = torch.device(device.name.lower())
        self._cuda = where.type == "cuda"
        layout = threaded.Layout.of(config, not self._cuda, cpu.cores())
        super().__init__(threaded.taken_as(model, pixels), layout, device)
        self._module = torch_module.to_device(module, where)
        self._threads_before = torch.get_num_threads()
        self.facts["precision"] = config.precision or "f32"
        self._tf32_before = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
        if self._cuda and config.precision == "f32":
            _allow_tf32(False, False)
        elif self._cuda and not config.precision and any(self._tf32_before):
            self.facts["precision"] = "tf32" if _is_ampere_or_later(where) else "f32"
        self._cast = getattr(torch, _TYPES.get(config.precision or "", "float32"))
        self._streams = [torch.cuda.Stream(where) for _ in range(layout.streams) if self._cuda]
        self._pinned: dict[int, list[Any]] = {}
        self._pixels = {
            model.inputs.index(p.port): (
                p,
                torch.tensor(p.mean).to(where),
                torch.tensor(p.scale).to(where),
            )
            for p in pixels
        }
        if self._cuda:  # The weights went up on the default stream.
            torch.cuda.synchronize(where)

    def accelerators(self) -> list[Accelerator]:
        if not self._cuda:
            return []
        gpu = torch.cuda.get_device_properties(self._where)
        known = hasattr(gpu, "pci_bus_id")  # From PyTorch 2.8 on.
        pci = f"{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0" if known else None
        return [Accelerator("CUDA", pci)]

    def allocate(self, ports: Sequence[Port]) -> list[Array]:
        arrays = super().allocate(ports)
        return [torch.from_numpy(a).pin_memory().numpy() for a in arrays] if self._cuda else arrays

    @contextlib.contextmanager
    def _on(self, stream: int) -> Iterator[None]:
        if self.layout.threads and torch.get_num_threads() != self.layout.threads:
            torch.set_num_threads(self.layout.threads)
        with torch.inference_mode():
            if not self._cuda:
                yield
                return
            with torch.cuda.stream(self._streams[stream]):
                yield
            self._streams[stream].synchronize()

    def _upload(self, values: Sequence[Array]) -> list[Any]:
        return [torch.from_numpy(value).to(self._where, non_blocking=True) for value in values]

    def _compute(self, tensors: list[Any]) -> list[Any]:
        tensors = list(tensors)
        for index, (pixel, mean, scale) in self._pixels.items():
            values = tensors[index]
            if pixel.limits:
                values = ((values - mean) / scale + 0.5).floor().clamp(*pixel.limits)
                values = values.byte() if pixel.port.dtype == "u8" else values.char()
            elif pixel.port.dtype != "u8":
                values = (values - mean) / scale
            values = values.half() if pixel.port.dtype == "f16" else values
            tensors[index] = values.permute(0, 3, 1, 2) if pixel.port.layout == "NCHW" else values
        cast = contextlib.nullcontext()
        if self._cast != torch.float32:
            cast = torch.autocast(self._where.type, self._cast)
        with cast:
            results = torch_module.tensors_in(self._module(*tensors))
        return [r.float() if r.dtype == torch.bfloat16 else r for r in results]

    def _download(self, request: int, results: list[Any]) -> list[Array]:
        if self._cuda:
            if [t.shape for t in self._pinned.get(request, ())] != [r.shape for r in results]:
                self._pinned[request] = [
                    torch.empty_like(r, device="cpu", pin_memory=True) for r in results
                ]
            pairs = zip(self._pinned[request], results, strict=True)
            results = [host.copy_(result, non_blocking=True) for host, result in pairs]
        return [result.numpy() for result in results]

    def run(self, stream: int, request: int, values: Sequence[Array]) -> Sequence[Array]:
        with self._on(stream):
            return self._download(request, self._compute(self._upload(values)))

    def steps(self) -> Sequence[Callable[[], object]]:
        """Each waits for the device, so that no step is charged for the one before it."""
        values, held = [buffer.copy() for buffer in self.inputs(0)], {}

        def copy_in() -> None:
            self.fill(0, values)
            with self._on(0):
                held["inputs"] = self._upload(self.inputs(0))

        def compute() -> None:
            with self._on(0):
                held["results"] = self._compute(held["inputs"])

        def copy_out() -> object:
            with self._on(0):
                self._results[0] = self._download(0, held["results"])
            return self.outputs(0)

        copy_in()
        return copy_in, compute, copy_out

    def layers(self, passes: int) -> list[Layer]:
        """PyTorch has no fixed graph, so each kind of operator stands as one layer."""
        with torch.profiler.profile() as profile:
            for _ in range(passes):
                self.infer()
        clock = "self_device_time_total" if self._cuda else "self_cpu_time_total"
        layers = []
        for op in profile.key_averages():
            if op.key.startswith("aten::") and getattr(op, clock):
                ms = getattr(op, clock) / passes / 1e3
                layers.append(Layer(op.key, op.key.removeprefix("aten::"), ms, self.device.name))
        return layers

    def close(self) -> None:
        super().close()
        torch.set_num_threads(self._threads_before)
        if self._cuda:
            _allow_tf32(*self._tf32_before)
        self._module, self._pinned = None, {}


def _is_ampere_or_later(device: Any) -> bool:
    return torch.cuda.get_device_capability(device)[0] >= 8


def _allow_tf32(convolutions: bool, products: bool) -> None:
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = convolutions, products


RUNTIME = Torch()
