"""`export`: a folder with a program, its model, its labels and its requirements."""

import importlib.metadata
import tempfile
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from perfkit.bench.compiled import pixel_inputs
from perfkit.bench.session_check import open_checked
from perfkit.bench.workload import Workload
from perfkit.config import Config
from perfkit.engine import storage
from perfkit.engine.errors import ConfigError, FileError, short_message, warn
from perfkit.engine.frame import Frame
from perfkit.engine.predictor import split
from perfkit.engine.skipping import ADAPTIVE_STRIDE
from perfkit.footage import frames_from, sample_frame
from perfkit.models import inputs, recorded, trial
from perfkit.models.load import ModelLike, load_with_config
from perfkit.models.model import Model
from perfkit.program import source
from perfkit.runtimes.openvino import RUNTIME
from perfkit.settings import Settings, lists_settings
from perfkit.tasks import registry

FILES = ("model.bin", "model.xml", "labels.txt", "requirements.txt", "app.py")
_ALWAYS_LEFT_OUT = (
    "Sound, uneven frame times, and HDR. OpenCV reads the frames, with its own colour conversion.",
    "Dropping frames when a camera is faster than the model, and reconnecting.",
)


@lists_settings
def export(
    model: ModelLike,
    out: storage.PathLike,
    *,
    video: storage.PathLike | None = None,
    overwrite: bool = False,
    config: Config | None = None,
    **settings: Unpack[Settings],
) -> Path:
    """Write a program that runs a model over a video or a camera, and needs no perfkit.

    Args:
        model: Anything that `load_model` takes. Its task has to be a built-in one.
        out: The folder for `app.py`, the model, its labels and `requirements.txt`.
        video: Typical footage. INT8 is calibrated on it, and an open input size follows it.
        overwrite: Replace those files if they exist.
        config: Settings as one `Config`. Keywords override it.
        **settings: The fields of `Config`, and overrides of the task.

    Returns:
        The folder.

    Example:
        >>> folder = pk.export("model.xml", "my-app", stride=4)
        >>> "STRIDE = 4" in (folder / "app.py").read_text()
        True
    """
    loaded, asked = load_with_config(model, config, settings)
    if asked.runtime != "openvino":
        raise ConfigError(
            f"export writes an OpenVINO program, not one for {asked.runtime}. Leave runtime out."
        )
    folder = storage.absolute(out)
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{out} is a file; expected a folder.")
    for name in FILES:
        storage.check_output(folder / name, overwrite, keep=loaded.files)
    config, left_out = _carried(asked.replace(hint=asked.hint or "throughput"))
    size = inputs.frame_size(video) if video else None
    frames = frames_from(video, trial.OWN_FRAMES) if video else []
    region = config.region if frames else None
    loaded = loaded.fixed(config.replace(batch=None), size)
    loaded = loaded._tried_on(lambda: frames or [sample_frame()], region)
    task = loaded.require_task()
    if not registry.built_in(task):
        raise ConfigError(
            f"The task {task.name} is your own, so perfkit cannot write it out. Export with the "
            "nearest built-in task, and put your code into that program's decode()."
        )
    registry.check(config, task, loaded._stateful)
    for doubt in task._doubts:
        warn(doubt)
    _write(folder, Workload.of(loaded, config, video), frames, left_out, overwrite)
    return folder


def _carried(config: Config) -> tuple[Config, list[str]]:
    """The settings that the program has, and what it lacks of the others."""
    lacks = []
    if config.adaptive:
        config = config.replace(stride=config.stride or ADAPTIVE_STRIDE)
        lacks.append(
            f"Adaptive inference. Its stride is always {config.stride}, so it can miss more."
        )
    if config.track:
        lacks.append("Tracking.")
    if config.hwaccel:
        lacks.append("Decoding in hardware.")
    if lacks:
        warn(f"The program leaves out: {' '.join(lacks)}")
    if (config.stride or 1) > 1:
        lacks.append(
            "Predicting boxes for a camera. It waits for the next inferred frame, as for a file."
        )
    return config.replace(adaptive=False, track=False, hwaccel=False), [*lacks, *_ALWAYS_LEFT_OUT]


def _write(
    folder: Path, workload: Workload, frames: list[Frame], left_out: list[str], overwrite: bool
) -> None:
    model, task = workload.model, workload.model.require_task()
    checked = open_checked(model, workload.config, frames, later=lambda: frames)
    compiled = checked.compiled
    with compiled.session as session:
        outputs = task._real(split(session.outputs(0), compiled.batch)[0])  # type: ignore[attr-defined]
        run = compiled.run()
    caveats = [*task._doubts, *model.notes, *session.notes]
    config = checked.config.replace(device=run.obtained.device)
    if model._stateful:
        config = config.replace(requests=1)
    if run.obtained.cache_check != "passed" or model.quantized:
        left_out = [*left_out, "The compile cache, which can change a model's answers."]
    packages = ["av", "numpy", "opencv-python-headless"] + ["pillow"] * (task._resample is not None)
    texts = {
        "app.py": source.app(
            model, config, run, RUNTIME.properties(config), outputs, left_out, caveats
        ),
        "labels.txt": "".join(f"{' '.join(label.split())}\n" for label in task.labels),
        "requirements.txt": "\n".join(
            [*packages, f"openvino=={importlib.metadata.version('openvino')}\n"]
        ),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as drafts:
            ov.save_model(_taking_pixels(model, config), Path(drafts, "model.xml"), False)
            for name, text in texts.items():
                storage.write_text(Path(drafts, name), text, False)
            for name in FILES:
                storage.commit(Path(drafts, name), folder / name, overwrite)
    except (OSError, RuntimeError) as error:
        raise FileError(
            f"Cannot write {folder}: {short_message(error)}. Check the free space."
        ) from error


def _taking_pixels(model: Model, config: Config) -> ov.Model:
    """The graph with the pixels' scaling built in, and with quantised outputs as real values."""
    task: Any = model.require_task()
    steps = ov.preprocess.PrePostProcessor(RUNTIME.read(model, pixel_inputs(model), config))
    for index, levels in enumerate(task._output_levels):
        if levels:
            step, offset = map(np.float32, levels)

            def real(output: ov.Output, step: Any = step, offset: Any = offset) -> ov.Output:
                return ops.add(ops.multiply(ops.convert(output, np.float32), step), offset).output(
                    0
                )

            steps.output(index).tensor().set_element_type(ov.Type.f32)
            steps.output(index).postprocess().custom(real)
    graph = steps.build()
    facts = {
        k: v for k, v in model._recorded.items() if k not in ("output_levels", "size", "stride")
    }
    recorded.write(graph, task.replace(mean=0, scale=1), facts)
    return graph
