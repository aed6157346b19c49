"""Run chapters, and store their outputs as they are committed: `run_chapters.py [NUMBER...]`."""

import re
import sys
import tempfile
import time
from pathlib import Path

import nbclient
import nbformat

from perfkit.reporting.redact import scrub

CHAPTERS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))


def execute(path, folder):
    """The notebook after a run in `folder`, without what needs a kernel or names this machine."""
    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": str(folder)}}
    options = {"record_timing": False, "coalesce_streams": True}
    nbclient.NotebookClient(notebook, timeout=300, resources=resources, **options).execute()
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # stderr holds progress bars, and warnings that each result repeats in its notes.
            cell.outputs = [o for o in cell.outputs if o.get("name") != "stderr" and _keep_still(o)]
    text = re.sub(rf"{re.escape(Path(folder).as_posix())}/?", "", nbformat.writes(notebook))
    return nbformat.reads(scrub(text), as_version=4)


def _keep_still(output):
    """Drop a widget's live view. Is there anything left to show, such as a table or a picture?"""
    data = output.get("data", {})
    was_widget = data.pop("application/vnd.jupyter.widget-view+json", None)
    blank = "text/html" in data and not data.get("text/plain", "").strip()
    return not blank and (not was_widget or len(data) > 1)


def main(numbers):
    for path in CHAPTERS:
        if not numbers or int(path.name[:2]) in numbers:
            start = time.monotonic()
            with tempfile.TemporaryDirectory() as folder:
                nbformat.write(execute(path, folder), path)
            size = path.stat().st_size / 1000
            print(f"{path.name}: {time.monotonic() - start:.0f} s, {size:.0f} kB", flush=True)


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]])
