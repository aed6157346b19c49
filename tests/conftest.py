import contextlib
import http.server
import os
import shutil
import sys
import threading
from pathlib import Path

import filelock
import openvino as ov
import pytest

from perfkit.engine.errors import installed
from perfkit.models import catalog
from perfkit.paths import home
from scripts.loopback_cluster import LoopbackCluster
from tests import makers

SHARED = Path(__file__).parents[2] / "shared"
USERS_HOME, USERS_ENVIRONMENT = home(), dict(os.environ)

os.environ["MPLBACKEND"] = "agg"


def pytest_collection_modifyitems(items):
    """One worker starts on the longest tests, so that neither ends with one of them alone."""
    items.sort(key=lambda item: item.path.name not in ("test_install.py", "test_chapters.py"))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Each test starts with empty caches, and downloads nothing."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PERFKIT_HOME", str(folder))
    monkeypatch.setenv("PERFKIT_OFFLINE", "1")
    monkeypatch.delenv("PERFKIT_MODELS", raising=False)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def downloaded():
    """Fetch the two default models, which are all that the tests take from the network."""
    USERS_HOME.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(USERS_HOME / "tests.lock"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", USERS_ENVIRONMENT.copy())
        for name in (catalog.CLASSIFIER, catalog.DETECTOR):
            catalog.fetch(name)


@pytest.fixture
def catalog_home(downloaded, home, monkeypatch):
    """The user's own home, so that the default models are downloaded only once."""
    monkeypatch.setenv("PERFKIT_HOME", str(USERS_HOME))
    shelf = USERS_ENVIRONMENT.get("PERFKIT_MODELS")
    if not shelf and (SHARED / "fixtures").is_dir():
        shelf = SHARED / "fixtures" / "models"
    if shelf:
        monkeypatch.setenv("PERFKIT_MODELS", str(shelf))


@pytest.fixture
def shared():
    """A file of other people's, beside the checkout. If CI has that folder, it must be whole."""

    def path_of(name):
        if not (SHARED / name).exists():
            must = os.environ.get("CI") and SHARED.is_dir()
            (pytest.fail if must else pytest.skip)(f"needs {name}, which is not in the repository")
        return SHARED / name

    return path_of


@pytest.fixture
def fixtures(shared):
    return shared("fixtures")


@pytest.fixture
def spotter(tmp_path):
    ov.save_model(makers.spotter(), tmp_path / "spotter.xml", compress_to_fp16=False)
    return tmp_path / "spotter.xml"


@pytest.fixture
def clip(tmp_path):
    return makers.write_video(tmp_path / "clip.mp4", makers.moving(20))


@pytest.fixture
def server():
    """A local web server. `pages` maps a path to its body, or to a function of the handler."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            web.requests.append(self.path)
            page = web.pages.get(self.path.partition("?")[0])
            if callable(page):
                return page(self)
            self.send_response(404 if page is None else 200)
            self.send_header("Content-Length", str(len(page or b"")))
            self.send_header("ETag", '"tag"')
            self.send_header("X-Repo-Commit", "c" * 40)
            self.end_headers()
            return self.command == "GET" and self.wfile.write(page or b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    web = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    web.pages, web.requests, web.url = {}, [], f"http://127.0.0.1:{web.server_port}"
    threading.Thread(target=web.serve_forever, args=(0.02,), daemon=True).start()
    yield web
    web.shutdown()
    web.server_close()


@pytest.fixture
def need():
    """Skip where a package is missing, except in CI, which installs them all."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture
def browser(need):
    from scripts import lab_driver

    need(shutil.which("chromium"), "chromium on PATH")
    with lab_driver.chromium() as opened:
        yield opened


@pytest.fixture
def cluster_of(tmp_path, need):
    """Start a worker on each of these hosts. Gives the cluster and a client."""
    need(sys.platform == "linux", "several loopback addresses")
    need(installed("distributed"), "the fleet extra")
    import distributed

    with contextlib.ExitStack() as stack:

        def start(*hosts):
            cluster = stack.enter_context(LoopbackCluster(tmp_path / "cluster"))
            for host in hosts:
                cluster.add_worker(*host.split())
            client = stack.enter_context(distributed.Client(cluster.address, set_as_default=False))
            if hosts:
                client.wait_for_workers(len(hosts), timeout=120)
            return cluster, client

        yield start
