"""A real JupyterLab, started as `perfkit lab` starts it, for a browser to drive."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def chromium():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        yield browser
        browser.close()


@contextlib.contextmanager
def jupyterlab(folder, perfkit=(sys.executable, "-m", "perfkit")):
    """Yield what the server says of itself: `url`, `token`, `hostname` and so on."""
    state = Path(folder, ".state")
    names = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    env = {**os.environ, **{name: str(state / name) for name in names}}
    env.pop("MPLBACKEND", None)
    port = f"--port={20_000 + secrets.randbelow(10_000)}"
    command = [*perfkit, "lab", folder, "--no-browser", port]
    news = state / "JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab/apputils-extension"
    news.mkdir(parents=True)
    (news / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    with (state / "log").open("w") as log:
        server = psutil.Popen(command, env=env, cwd=folder, stdout=log, stderr=subprocess.STDOUT)
    try:
        while not any(state.glob("*/jpserver-*-open.html")):  # It is written after the facts.
            assert server.poll() is None, (state / "log").read_text()
            time.sleep(0.1)
        facts = json.loads(next(state.glob("*/jpserver-*.json")).read_text())
        while not _listens(facts["port"]):  # It announces itself a moment early.
            assert server.poll() is None, (state / "log").read_text()
            time.sleep(0.1)
        yield facts
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [*server.children(recursive=True), server]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


def _listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("localhost", port), 1):
        return True
    return False


def run_cells(browser, server, folder, *cells, name="try.ipynb"):
    """Open a new notebook with these cells, run the first, and return the page."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), Path(folder, name))
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.set_default_timeout(90_000)
    open_notebook(page, server, name)
    run_cell(page, 0)
    return page


def open_notebook(page, server, name, workspace="default"):
    page.goto(
        f"{server['url']}lab/workspaces/{workspace}/tree/{name}?token={server['token']}&reset"
    )
    page.get_by_text("| Idle").wait_for()


def menu(page, heading, *items):
    page.get_by_role("menuitem", name=heading, exact=True).click()
    for item in items:
        page.locator(".lm-Menu-itemLabel").get_by_text(item, exact=True).click()


def save(page):
    with page.expect_response(lambda r: r.request.method == "PUT" and "/contents/" in r.url):
        menu(page, "File", "Save Notebook")


def run_cell(page, index):
    page.locator(".jp-Notebook:visible .jp-Cell .cm-content").nth(index).click()
    page.keyboard.press("Control+Enter")
