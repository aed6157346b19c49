"""A model: its files, its inputs and outputs, and its task."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import openvino as ov

from perfkit.config import Config
from perfkit.engine import storage, tables
from perfkit.engine.canvas import Canvas
from perfkit.engine.errors import ConfigError, FileError, ModelError, short_message, warn
from perfkit.engine.frame import Box, Frame
from perfkit.engine.predictor import split
from perfkit.engine.requests import ports_of
from perfkit.engine.settings import TaskSettings
from perfkit.engine.tables import Table, Tabular
from perfkit.engine.task import NMS_SETTINGS, Task, checked, fit, inputs_of, letterbox_size
from perfkit.engine.tensors import Array, Port, image_of
from perfkit.engine.whole_image import SuperResolution
from perfkit.footage import frame_of, sample_frame
from perfkit.models import files, ir, recorded, shapes, torch_module, trial
from perfkit.settings import Settings, lists_settings
from perfkit.tasks import registry
from perfkit.tasks.base import Fact
from perfkit.tasks.proof import Evidence


@dataclass(frozen=True, repr=False)
class Model(Tabular):
    """A model's files, ports and task, as `load_model` returns them.

    It is immutable and holds no weights, so it is cheap to pass around. `model(frame)` gives one
    frame's result.

    Attributes:
        name: What tables call it.
        source: A catalog name, an `hf:` reference, or the name of its file.
        files: The model's file, and those that hold its weights.
        inputs: A `Port` for each input.
        outputs: A `Port` for each output.
        parameters: The number of weights.
        size_bytes: The size of its files.
        batch: The batch size that was asked for, if any.
        notes: Warnings that every run of it repeats.
        then: The second model, if it has one.

    Example:
        >>> model = pk.load_model("model.xml")
        >>> len(model("video.mp4"))  # The boxes in its first frame.
        1
        >>> model.reshape(batch=4).save("batch-4.xml").name
        'batch-4.xml'
    """

    name: str
    source: str  # A catalog name, an hf: reference, or the name of a file without its folder.
    files: tuple[Path, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    parameters: int = field(compare=False)
    _metadata: Mapping[str, str] = field(compare=False)
    _recorded: Mapping[str, Fact] = field(default_factory=dict, compare=False)
    _task: Task | str | None = None
    _task_settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    _usual_size: tuple[int, int] | None = None
    batch: int | None = None  # As asked for in `reshape`.
    notes: tuple[str, ...] = field(default=(), compare=False)  # Every run of it repeats these.
    # Some of the user's frames, shrunk, to prove a guess on.
    _own_frames: tuple[Frame, ...] = field(default=(), compare=False)
    then: "Model | None" = None
    _original_hash: str | None = field(default=None, compare=False)  # If perfkit made this file.

    @property
    def path(self) -> Path:
        """The file to give OpenVINO. It does not hold a `reshape`; `save` writes one that does."""
        return self.files[0]

    @property
    def hash(self) -> str:
        """A SHA-256 of what all the model's files hold now."""
        return files.content_hash(self.files)

    @property
    def _content(self) -> str:
        """The hash of the user's own files, which an INT8 or a converted copy keeps."""
        return self._original_hash or self.hash

    @property
    def size_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    @property
    def quantized(self) -> bool:
        """Whether the graph computes in INT8."""
        return "quantized" in self._metadata

    @property
    def _stateful(self) -> bool:
        """Whether each inference leaves a state for the next."""
        return "stateful" in self._metadata

    @property
    def _image(self) -> Port:
        return image_of(self.inputs)

    @property
    def _has_one_image(self) -> bool:
        return sum(len(port.dims) == 4 for port in self.inputs) == 1 and bool(self._image.layout)

    @property
    def _takes_frames(self) -> bool:
        """Whether a frame is all that it needs. Only a task knows the values of further inputs."""
        return self._has_one_image and (len(self.inputs) == 1 or self.task is not None)

    @property
    def task(self) -> Task | None:
        """How frames become results, or `None` if perfkit cannot tell."""
        with contextlib.suppress(ModelError):
            return self.require_task()
        return None

    def require_task(self) -> Task:
        """The task, or an error that says why there is none and what to choose from."""
        return self._found_task

    @cached_property
    def _found_task(self) -> Task:
        if any(port.dynamic for port in self.inputs):
            return self.fixed(Config(), frame_size=(64, 64)).require_task()
        if not self._has_one_image:
            raise ModelError(
                f"{self.name} takes {', '.join(map(str, self.inputs))}; a video needs a model "
                "with one image input. It can still be benchmarked."
            )
        if len(self.inputs) > 1:  # Refuse inputs that get no value, before any is needed.
            feeder = self._task if isinstance(self._task, Task) else Task()
            inputs_of(feeder, feeder._view(sample_frame(), self._image), np.empty(0), self.inputs)
        task = registry.settle(
            self._image,
            self.outputs,
            self._recorded,
            self._task,
            self._task_settings,
            self._try_out,
            thorough=bool(self._own_frames),
        )
        for note in task._notes:
            warn(note)
        return task

    @property
    def _full_name(self) -> str:
        return f"{self.name}, then {self.then.name}" if self.then else self.name

    def _alone(self, subject: str = "") -> "Model":
        """Without its second model. With a `subject`, a warning says that it cannot apply there."""
        if not self.then:
            return self
        if subject:
            warn(f"The second model, {self.then.name}, cannot apply to {subject}, and is left out.")
        return self._followed_by(None)

    def _followed_by(self, second: "Model | None") -> "Model":
        paired = dataclasses.replace(self, then=second)
        if "_found_task" in vars(self):  # It is not looked for, or warned of, again.
            vars(paired)["_found_task"] = self._found_task
        return paired

    def _try_out(self, readings: trial.Readings) -> list[list[Evidence]] | None:
        file = self._as_file() if self._own_frames else self  # Converting a module takes long.
        if torch_module.holds_one(file.path):
            return None
        return trial.evidence(file.path, self.hash, self.inputs, self._own_frames, readings)

    def _tried_on(
        self, frames: Callable[[], Sequence[Frame]], region: Box | None = None
    ) -> "Model":
        """The model with the user's frames to prove its guesses on, if it has any to prove."""
        if self._own_frames or (self.task and not registry.needs_proof(self.task)):
            return self
        if not self._has_one_image:
            return self
        parts = (frame._in_region(region) for frame in frames())
        shrunk = tuple(part._within(max(self._image.dims)) for part in parts)
        return dataclasses.replace(self, _own_frames=shrunk)

    @lists_settings
    def __call__(self, frame: Any, **settings: Unpack[Settings]) -> Any:
        """Run the model on one frame. It is compiled at the first call, and kept for the next.

        Args:
            frame: A BGR array, a PIL image, or the path of an image. Or a list of them.
            **settings: The fields of `Config`, and overrides of the task.

        Returns:
            What the task makes of it, such as `Detections` or `Classes`. For a list, a list.
        """
        from perfkit.bench.single_frame import result_of

        return result_of(self, frame, settings)

    def prepare(self, frame: Any) -> list[Array]:
        """Make the inputs for one frame, to infer with your own OpenVINO code.

        Args:
            frame: A BGR array, a PIL image, or the path of an image.

        Returns:
            An array for each input of `to_openvino()`: resized, scaled and in its layout.
        """
        task = self._task_by_hand
        view, pixels = fit(task, frame_of(frame), self._image)
        values = inputs_of(task, view, pixels, self.inputs)
        return [
            task._pixel_input(port).apply(value)
            if port is self._image
            else np.broadcast_to(value, port.dims).copy()
            for port, value in zip(self.inputs, values, strict=True)
        ]

    def decode(self, outputs: Any, frame: Any) -> Any:
        """Turn the outputs of your own inference into a result.

        Args:
            outputs: What the compiled model returned, or a list of its output arrays.
            frame: The frame that was given to `prepare`.

        Returns:
            What `model(frame)` would, such as `Detections` in the frame's pixels.
        """
        task = self._task_by_hand
        arrays = list(outputs.values() if isinstance(outputs, Mapping) else outputs)
        if len(arrays) != len(self.outputs):
            raise ConfigError(f"Got {len(arrays)} outputs; {self.name} has {len(self.outputs)}.")
        first = split(arrays, self._image.dims[0])[0]
        return task.decode(first, task._view(frame_of(frame), self._image))

    def annotate(self, frame: Any, result: Any) -> Array:
        """Draw a result on a copy of its frame, as `run_video` does.

        Args:
            frame: A BGR array, a PIL image, or the path of an image.
            result: What the model or `decode` gave for it.

        Returns:
            A BGR array, with even sides.
        """
        task = self.require_task()
        picture = task.picture(frame_of(frame), result)
        canvas = Canvas(picture)
        canvas.show(picture)
        task.draw(canvas, result)
        return canvas.to_frame().to_bgr()

    @property
    def _task_by_hand(self) -> Task:
        if any(port.dynamic for port in self.inputs):
            raise ModelError(f"{self.name} leaves its size open. Use model.fixed() in its place.")
        task = self._alone("your own inference").require_task()
        for doubt in task._doubts:
            warn(doubt)
        return task

    @lists_settings
    def with_task(
        self, task: Task | type[Task] | str | None = None, **settings: Unpack[TaskSettings]
    ) -> "Model":
        """Choose another task, or override some of its settings.

        Args:
            task: A name, or a `Task` of your own. By default the task is kept.
            **settings: The new values.

        Returns:
            A new `Model`.
        """
        chosen = task() if isinstance(task, type) and issubclass(task, Task) else task
        kept = self._task_settings
        if isinstance(chosen, Task):
            kept = {}
        elif chosen is not None:
            chosen = registry.check_name(chosen)
        merged = {**kept, **checked(settings)}
        return dataclasses.replace(self, _task=chosen or self._task, _task_settings=merged)

    def reshape(self, shape: Any = None, *, batch: int | None = None) -> "Model":
        """Change the input shapes, the batch size, or both.

        Args:
            shape: Such as `(1, 3, 416, 416)`, or a dict of shapes by input name.
            batch: The number of frames in one inference.

        Returns:
            A new `Model`.
        """
        asked = Config(shape=shape, batch=batch)
        inputs = shapes.wanted(self.name, self.inputs, asked.shape, asked.batch)
        if inputs == self.inputs:
            return self
        if torch_module.holds_one(self.path):
            outputs = torch_module.outputs_of(self.path, inputs, self.name)
        else:
            graph = ir.read(self.path)
            try:
                ir.reshape(graph, inputs, self.name)
            except ModelError as error:
                if (
                    "size" not in self._recorded
                    or -1 in ports_of(ir.read(self.path).inputs, "")[0].dims[2:]
                ):
                    raise
                raise ModelError(
                    f"{self.name} was exported for one size and batch. For others, export it "
                    "again with dynamic=True."
                ) from error
            outputs = ports_of(graph.outputs, "output")
        return dataclasses.replace(self, inputs=inputs, outputs=outputs, batch=asked.batch)

    def fixed(
        self, config: Config | None = None, frame_size: tuple[int, int] | None = None
    ) -> "Model":
        """Settle every dimension, as a run does.

        Args:
            config: Its shape and batch are applied.
            frame_size: The width and height of the frames, for a model that leaves its own open.

        Returns:
            A `Model` with no dynamic dimension.
        """
        model = self.reshape(config.shape, batch=config.batch) if config else self
        if not any(port.dynamic for port in model.inputs):
            return model
        if "size" in self._recorded and (sized := model._at_size(*self._size_for(frame_size))):
            return sized
        size = frame_size or self._usual_size
        sized = model._at_size(*size) if size else None
        gives_images = sized and all(len(port.dims) == 4 for port in sized.outputs)
        if sized and (
            self._usual_size or (gives_images and isinstance(sized.task, SuperResolution))
        ):
            return sized
        example = model._at_size(224, 224)
        raise shapes.left_open(self.name, model.inputs, example.inputs if example else None)

    def _input_size(self, config: Config, frame_size: tuple[int, int]) -> tuple[int, int] | None:
        """The width and height that `fixed` would give its input, if they follow the frame's."""
        if config.shape or self._image.dims[1:].count(-1) < 2:
            return None
        return self._size_for(frame_size) if "size" in self._recorded else frame_size

    def _size_for(self, frame_size: tuple[int, int] | None) -> tuple[int, int]:
        """Its recorded size, without the padding that a letterbox would add to such frames."""
        width, height = self._recorded["size"].value
        if not frame_size or "stride" not in self._recorded or self._task_settings.get("resize"):
            return width, height
        return letterbox_size((width, height), self._recorded["stride"].value, frame_size)

    def _example(self) -> "Model":
        """At some ordinary size, for when any will do."""
        sized = self._at_size(224, 224)
        return sized or self.reshape({port.name: shapes.example_of(port) for port in self.inputs})

    def _at_size(self, width: int, height: int) -> "Model | None":
        """At this image size, in whichever layout the graph accepts."""
        dims = self._image.dims
        if len(dims) != 4:
            return None
        layouts = [(3, height, width), (height, width, 3), (1, height, width), (height, width, 1)]
        for shape in layouts:
            if all(old in (-1, new) for old, new in zip(dims[1:], shape, strict=True)):
                with contextlib.suppress(ModelError):
                    sized = self.reshape({self._image.name: (dims[0], *shape)})
                    return None if any(port.dynamic for port in sized.inputs) else sized
        return None

    def to_openvino(self) -> ov.Model:
        """A new `ov.Model` at this model's shapes, for your own OpenVINO code."""
        graph = ir.read(self._as_file().path)
        ir.reshape(graph, self.inputs, self.name)
        return graph

    def _as_file(self) -> "Model":
        """The model in a file that OpenVINO reads. Only a PyTorch module has to be converted."""
        if not torch_module.holds_one(self.path):
            return self
        return self._stored_at(torch_module.converted(self.path, self.inputs, self.name))

    def save(self, path: storage.PathLike, fp16: bool = True, overwrite: bool = False) -> Path:
        """Write the model as OpenVINO IR that carries its task.

        Args:
            path: A name that ends in .xml. The .bin goes beside it.
            fp16: Store the weights in half precision.
            overwrite: Replace an existing file.

        Returns:
            The path of the .xml.
        """
        if Path(path).suffix != ".xml":
            raise FileError(f"Cannot save IR as {path}: expected a name that ends in .xml.")
        xml = storage.check_output(path, overwrite, keep=self.files)
        weights = storage.check_output(xml.with_suffix(".bin"), overwrite, keep=self.files)
        graph = self._alone("a model's file").to_openvino()
        recorded.write(graph, self.task, self._recorded)
        try:
            xml.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".saving-", dir=xml.parent) as folder:
                ov.save_model(graph, Path(folder, "model.xml"), compress_to_fp16=fp16)
                storage.commit(Path(folder, "model.bin"), weights)
                storage.commit(Path(folder, "model.xml"), xml)
        except (OSError, RuntimeError) as error:
            raise FileError(
                f"Cannot write {xml}: {short_message(error)}. Check the free space."
            ) from error
        return xml

    def _stored_at(self, xml: Path) -> "Model":
        """The same model, read from an IR that perfkit made of it."""
        stored = xml, xml.with_suffix(".bin")
        return dataclasses.replace(self, files=stored, _original_hash=self._content)

    def summary(self) -> dict[str, Any]:
        """The facts as plain data, as `--json` prints them."""
        return {
            "name": self.name,
            "path": str(self.path),
            "hash": self.hash,
            "size_bytes": self.size_bytes,
            "parameters": self.parameters,
            "inputs": [dataclasses.asdict(port) for port in self.inputs],
            "outputs": [dataclasses.asdict(port) for port in self.outputs],
            "task": self.task and self.task.name,
            "settings": {
                name: {"value": v, "from": origin} for name, v, origin in self._settings()
            },
        }

    def _tables(self) -> list[Table]:
        rows: list[Sequence[Any]] = [("Input", port) for port in self.inputs]
        rows += [("Output", port) for port in self.outputs]
        millions = tables.number(self.parameters / 1e6)
        rows.append(("Size", f"{tables.size(self.size_bytes)}, {millions} million parameters"))
        rows.append(("Files", [file.name for file in self.files]))
        rows += [("Then, on each box", self.then.name)] if self.then else []
        try:
            task = self.require_task()
        except ModelError as error:
            rows.append(("Task", "None. " + str(error).partition("\n")[0]))
            if self._has_one_image and not self._own_frames:
                rows.append(
                    ("So far", "It was tried on the sample clip. A run tries your frames too.")
                )
            return [Table(self.name, rows)]
        settings = [(name, _shown(name, value), origin) for name, value, origin in self._settings()]
        header = ("Setting", "Value", "From")
        notes = (*task._notes, *task._doubts)
        if task._doubts and registry.needs_proof(task) and not self._own_frames:
            notes += ("So far it was tried on the sample clip. A run tries it on your frames too.",)
        return [Table(self.name, rows), Table("How it is read", settings, header, notes)]

    def _settings(self) -> list[tuple[str, Any, str]]:
        """The task and each of its settings, with where it came from."""
        if not (task := self.task):
            return []
        values = {"task": task.name, **{name: getattr(task, name) for name in task._setting_names}}
        if values.get("nms_iou") is None and not values.get("agnostic_nms"):
            values = {name: value for name, value in values.items() if name not in NMS_SETTINGS}
        rows = [(name, value, task._origins[name]) for name, value in values.items()]
        if "size" in self._recorded and any(port.dynamic for port in self.inputs):
            rows.append(("size", *self._recorded["size"]))
        return rows


def _shown(name: str, value: Any) -> str:
    if name == "labels":
        return tables.some_of([label.partition(",")[0] for label in value], 2) or "numbers"
    if isinstance(value, str | bool | None):
        return tables.cell(value)
    return (" × " if name == "size" else ", ").join(f"{each:g}" for each in np.atleast_1d(value))
