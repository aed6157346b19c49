"""Does drawing disturb the explorer's figure?

The explorer runs a video in a real JupyterLab, with Chromium on the same cores showing its
progress and preview. It takes turns with the same run in a worker that nobody watches.
"""

import re
import sys
import tempfile

import harness

import perfkit as pk
from perfkit.worker import Worker

sys.path.insert(0, str(harness.HERE.parent))
from scripts import lab_driver


def main():
    options = harness.arguments(__doc__, rounds=16, frames=400)
    cell = f"import perfkit as pk\npk.explore({options.model!r}, {options.video!r}, device='CPU')"
    with (
        tempfile.TemporaryDirectory() as folder,
        lab_driver.jupyterlab(folder) as server,
        lab_driver.chromium() as browser,
        Worker() as worker,
    ):
        page = lab_driver.run_cells(browser, server, folder, cell)
        page.get_by_label("Frames").fill(str(options.frames))
        button = (
            page.locator(".perfkit-explorer").get_by_role("button", name="Run", exact=True).first
        )
        # An observer waits without polling, which would itself take a share of the cores.
        result = """status => new Promise(done => new MutationObserver(() => {
            if (/^Run \\d/.test(status.textContent)) done(status.textContent)
        }).observe(status, {childList: true, subtree: true}))"""

        def watched():
            button.click()
            words = page.locator(".perfkit-status").evaluate(result)
            page.wait_for_timeout(1500)  # The plots are drawn once the run is over.
            return float(re.search(r": ([\d,.]+) FPS", words)[1].replace(",", ""))

        def unwatched():
            settings = {"device": "CPU", "max_frames": options.frames, "model_only": False}
            return worker.call(pk.run_video, options.video, options.model, **settings).fps

        watched(), unwatched()
        fps = harness.interleave({"watched": watched, "unwatched": unwatched}, options.rounds)
    harness.ratio("in the explorer / with nothing drawn", *fps.values(), target=0.95)


if __name__ == "__main__":
    main()
