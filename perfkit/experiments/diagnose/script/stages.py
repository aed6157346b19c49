"""What a script can spend its time on, and the remedy where one is known."""

import re
import sys
from dataclasses import dataclass

from perfkit.experiments.diagnose.finding import MIN_COST
from perfkit.experiments.diagnose.script.recording import Stack

ORDINARY = 0.25  # Every program has such lines, so they have to take more to be named.


@dataclass(frozen=True)
class Stage:
    """A kind of work. It is a finding once it takes the share `least`, or never if that is None."""

    name: str
    advice: str = ""
    least: float | None = MIN_COST


MODEL = Stage("the model", least=None)
CAMERA = Stage("waiting for a camera or a stream", least=None)
USER = Stage("waiting for a key", least=None)
NOBODY = Stage("not accounted for", least=None)
IMPORTS = Stage("imports", least=None)
LOADING = Stage("loading and opening", least=None)
SEEK = Stage(
    "seeking",
    "Each seek decodes again from the last key frame. Remove it, and read the frames in order. "
    "To skip a frame, call grab().",
)
REOPEN = Stage(
    "opening in the loop",
    "This opens or compiles the same thing again and again. Do it once, before the loop.",
)
FULL_FRAME = Stage(
    "arithmetic before resizing",
    "This works on every pixel, and the resize then throws most of them away. Resize first, while "
    "the frame is still uint8, and then compute in float32.",
)
PYTHON_LOOP = Stage(
    "a Python loop",
    "Python goes through these items one at a time. Where you can, have NumPy work on the whole "
    "array. If most items are dropped, select first, as in rows[rows[:, 4] > 0.5], and loop over "
    "what is left.",
)
LOSSLESS = Stage(
    "a lossless write",
    "Saving without loss is slow. Write JPEG or one video, or save only the frames that matter.",
)
PAUSE = Stage(
    "a pause",
    "Remove the pause. A window needs only waitKey(1). To keep a steady rate, wait only for what "
    "is left of the frame's time.",
)
WINDOW = Stage(
    "showing the window",
    "Show a smaller picture, or only every few frames. imshow hands the picture over and waitKey "
    "paints it. Only on Windows does pollKey() in its place gain much, up to 15 ms.",
)
COPY = Stage(
    "copying to or from the device",
    "Copy less: send uint8 and convert on the device, and fetch only the outputs that are used. "
    "Copies from pinned memory are quicker.",
)
DECODE = Stage(
    "decoding",
    "Use a smaller source or a hardware decoder. If a core is free, read the frames ahead on a "
    "thread of their own.",
    ORDINARY,
)
ENCODE = Stage(
    "encoding",
    "Write a smaller picture, fewer frames or a quicker codec. If a core is free, write on a "
    "thread of its own.",
    ORDINARY,
)
AROUND_MODEL = Stage(
    "the library around the model",
    "This is the library's own preparing, decoding and drawing. Turn off what you do not need.",
    ORDINARY,
)
AROUND_KERAS = Stage(
    AROUND_MODEL.name,
    "Keras' predict() builds a data pipeline on each call. In a loop, call predict_on_batch().",
)
_DO_LESS = "Do it on less data or on fewer frames, or move what does not change out of the loop."
SLOW_LINE = Stage("a slow line", _DO_LESS, ORDINARY)
SLOW_FUNCTION = Stage("a slow function", _DO_LESS, ORDINARY)
GENERAL = (DECODE, ENCODE, AROUND_MODEL, SLOW_LINE, SLOW_FUNCTION)

OF_ACTIVITY = {
    "camera": CAMERA,
    "user": USER,
    "nobody": NOBODY,
    "import": IMPORTS,
    "load": LOADING,
    "reload": REOPEN,
    "seek": SEEK,
    "lossless": LOSSLESS,
    "sleep": PAUSE,
    "window": WINDOW,
    "copy": COPY,
    "decode": DECODE,
    "encode": ENCODE,
}
# Calls without a hook, by the function that was called or the innermost one that it reached.
_OF_FUNCTION = {
    r"numpy\..*\bsavez?(_compressed|txt)?": LOSSLESS,
    r"PIL\.ImageFile\.load|av\..*\bdecode": DECODE,
    r"av\..*\b(encode|mux)": ENCODE,
    r"builtins\.input": USER,
}
ARITHMETIC = ("", "operator", "numpy")
ARRAYS = (*ARITHMETIC, "cv2", "torch", "torchvision", "tensorflow", "scipy", "skimage", "PIL")
_PLAIN = re.compile(r"builtins\.(?!print|open)")


def library_of(stack: Stack) -> str:
    """The package that a line has called. It is empty for plain Python, and if it is not known."""
    if _PLAIN.match(stack.call):
        return ""
    return stack.call.removeprefix("builtins.").partition(".")[0].lstrip("_")


def is_known(library: str) -> bool:
    """Whether it is an array library, or a part of Python."""
    return library in (*ARRAYS, "print", "open") or library in sys.stdlib_module_names


def stage_of_function(stack: Stack) -> Stage | None:
    for pattern, stage in _OF_FUNCTION.items():
        if any(re.fullmatch(pattern, name) for name in (stack.call, *stack.inside)):
            return stage
    return None


def stage_of_library(library: str, waits: bool) -> Stage:
    """Of a line that is no known fault. What another library does is not guessed."""
    if waits and library in ARITHMETIC:
        return Stage("a call that waits", least=ORDINARY)
    if library in ARRAYS:
        return SLOW_LINE
    return Stage(f"a call into {library}", least=ORDINARY)
