"""A run's configuration as a program that needs only OpenVINO and numpy."""

import pprint
from collections.abc import Sequence
from typing import Any

import openvino as ov

from perfkit import artifacts
from perfkit.engine.tensors import PixelInput
from perfkit.models import ir
from perfkit.models.model import Model
from perfkit.results.run import Run
from perfkit.runtimes import codegen
from perfkit.runtimes.openvino import preprocess

_MEASURE = """
# One entry for each input. Put your own data here.
inputs = [np.ones(port.shape, port.element_type.to_dtype()) for port in compiled.inputs]
results = {{}}


def keep(request, index):  # Requests finish in any order, and their tensors are reused.
    results[index] = [tensor.data.copy() for tensor in request.output_tensors]


queue = ov.AsyncInferQueue(compiled, {requests})
queue.set_callback(keep)
for count in ({requests}, {count}):  # The first pass is warm-up.
    start = time.perf_counter()
    for index in range(count):
        queue.start_async(inputs, index % {requests})
    queue.wait_all()
print(f"{{{frames} / (time.perf_counter() - start):.1f}} FPS")
"""


def program(
    model: Model, pixels: Sequence[PixelInput], run: Run, properties: dict[str, Any], on_cpu: bool
) -> str:
    model = model._as_file()
    if "restated" in model._metadata:  # The file itself would run into a fault of OpenVINO's.
        key, save = (model.hash, model.inputs), model.save
        folder = artifacts.cached("restated", key, lambda to: save(to / "model.xml", fp16=False))
        model = model._stored_at(folder / "model.xml")
    lines = ["import time", "from pathlib import Path", "", "import numpy as np"]
    lines += ["import openvino as ov", "", "core = ov.Core()"]
    lines.append(f"model = core.read_model({codegen.path(model)})")
    if ir.ports(ir.read(model.path).inputs, "input") != model.inputs:
        lines.append(f"model.reshape({ {i: list(p.dims) for i, p in enumerate(model.inputs)} })")
    if pixels:
        lines += ["", *_preprocessing(model, pixels, on_cpu)]
    got = run.obtained
    settings = pprint.pformat(properties, width=80, sort_dicts=False).replace("\n", "\n" + " " * 11)
    lines += ["", f"settings = {settings}"]
    lines += _cache_lines(run)
    lines.append(f"compiled = core.compile_model(model, {got.device!r}, settings)")
    count = got.requests * codegen.calls(run, got.requests)
    frames = "count" if got.batch == 1 else f"{got.batch} * count"
    return "\n".join([*lines, _MEASURE.format(requests=got.requests, count=count, frames=frames)])


def _cache_lines(run: Run) -> list[str]:
    """The cache, only where perfkit has seen it give the outputs of a fresh compile."""
    if run.obtained.cache_check == "failed":
        return ["# Do not set CACHE_DIR: from OpenVINO's cache, this model gives other outputs."]
    if run.obtained.cache_check != "passed":
        return []
    return [
        "# With this build, the cached model was checked against a fresh compile.",
        f"if ov.get_version() == {ov.get_version()!r}:",
        "    settings['CACHE_DIR'] = 'model_cache'  # Empty it when the weights change.",
    ]


def _preprocessing(model: Model, pixels: Sequence[PixelInput], on_cpu: bool) -> list[str]:
    lines = ["steps = ov.preprocess.PrePostProcessor(model)"]
    if model.task and model.task.color.isalpha():
        order = model.task.color.upper()
        lines.insert(
            0, f"# The model will take {order} pixels as uint8 [batch, height, width, channels]."
        )
    for pixel in pixels:
        lines += preprocess.source(f"steps.input({model.inputs.index(pixel.port)})", pixel, on_cpu)
    return [*lines, "model = steps.build()"]
