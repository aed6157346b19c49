"""Run chapters, check their lessons, and store their outputs: `run_chapters.py [NUMBER...]`."""

import base64
import re
import sys
import tempfile
import time
from pathlib import Path

import cv2
import nbclient
import nbformat
import numpy as np

from perfkit.redact import scrub
from perfkit.widgets.snapshot import COPY
from tests.course.lessons import lesson_of

ROOT = Path(__file__).resolve().parents[1]
CHAPTERS = sorted(ROOT.glob("notebooks/*.ipynb"))
MAX_PNG = 200_000  # Characters.


def execute(path, folder, check="pass"):
    """The notebook after a run in `folder`, without what needs a kernel or names this machine.

    `check` is code that must run without an error after its last cell.
    """
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    resources = {"metadata": {"path": str(folder)}}
    options = {"record_timing": False, "coalesce_streams": True}
    nbclient.NotebookClient(notebook, timeout=300, resources=resources, **options).execute()
    notebook.cells.pop()
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(filter(_keep_still, cell.outputs))
    folders = "|".join(re.escape(Path(each).as_posix()) for each in (folder, ROOT))
    text = re.sub(rf"({folders})/?", "", nbformat.writes(notebook))
    return nbformat.reads(scrub(text), as_version=4)


def _keep_still(output):
    """Whether it is more than a widget's live view, its script, or a progress bar that is over."""
    output.get("metadata", {}).pop(COPY, None)
    if "application/vnd.jupyter.widget-view+json" in output.get("data", ()):
        return False
    return "data" not in output or bool(output["data"].get("text/plain", "").strip())


def shrink_photos(notebook):
    """A figure with photographs in it takes far less space as JPEG."""
    for cell in notebook.cells:
        for data in (output.get("data", {}) for output in cell.get("outputs", ())):
            if len(data.get("image/png", "")) > MAX_PNG:
                picture = cv2.imdecode(
                    np.frombuffer(base64.b64decode(data.pop("image/png")), "u1"), 1
                )
                data["image/jpeg"] = base64.b64encode(cv2.imencode(".jpg", picture)[1]).decode()
                data.pop("image/svg+xml", None)
    return notebook


def main(numbers):
    for path in CHAPTERS:
        if not numbers or int(path.name[:2]) in numbers:
            start = time.monotonic()
            with tempfile.TemporaryDirectory() as folder:
                nbformat.write(shrink_photos(execute(path, folder, lesson_of(path))), path)
            size = path.stat().st_size / 1000
            print(f"{path.name}: {time.monotonic() - start:.0f} s, {size:.0f} kB", flush=True)


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]])
