"""A sweep on a real scheduler, whose workers are separate processes."""

import itertools
import json
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import perfkit as pk
from perfkit.cluster import client as clusters
from perfkit.engine.errors import installed
from perfkit.experiments import sweep as rounds
from scripts.loopback_cluster import LoopbackCluster
from tests import makers

QUICK = {"seconds": 0.1, "rounds": 2}


def test_one_table_by_machine_and_device_and_each_file_travels_once(
    cluster_of, spotter, clip, tmp_path, monkeypatch
):
    cluster, client = cluster_of("127.0.0.1", "127.0.0.1", "127.0.0.2 --name=<b>attic")
    sent, on = [], clusters.Cluster._on

    def watched(self, address, function, *args):
        if function.__name__ == "receive":
            sent.append((address.rpartition(":")[0], len(args[-1])))
        return on(self, address, function, *args)

    monkeypatch.setattr(clusters.Cluster, "_on", watched)
    monkeypatch.setattr(clusters, "CHUNK_BYTES", 1000)
    hints = ["latency", "throughput"]
    runs = pk.sweep(spotter, hint=hints, device="all", inputs=clip, client=client, **QUICK)
    rows = [(run.machine, run.config.device, run.obtained.hint, len(run.rounds)) for run in runs]
    assert rows == [(m, "CPU", hint, 2) for m in ("127.0.0.1", "<b>attic") for hint in hints]
    size = pk.load_model(spotter).size_bytes + clip.stat().st_size
    for host in ("tcp://127.0.0.1", "tcp://127.0.0.2"):
        assert sum(count for to, count in sent if to == host) == size
    page = pk.report(runs, tmp_path / "page.html").read_text()
    assert "Machine and versions: &lt;b&gt;attic" in page and "<b>attic" not in page
    assert pk.load_run(runs.save(tmp_path / "runs.json")) == runs

    sent.clear()  # The same content under another name, and then other weights under the same.
    renamed = pk.load_model(spotter).path.rename(tmp_path / "renamed.xml")
    weights = spotter.with_suffix(".bin").rename(tmp_path / "renamed.bin")
    assert all(run.fps for run in pk.sweep(renamed, client=cluster.address, **QUICK)) and not sent
    weights.write_bytes(weights.read_bytes() + b"\0")
    changed = pk.sweep(renamed, client=client, **QUICK)
    assert sent and {run.model_hash for run in changed} == {pk.load_model(renamed).hash}
    assert not [child for w in cluster.workers for child in psutil.Process(w.pid).children()]


def test_a_host_measures_one_thing_at_a_time_for_whichever_client(
    cluster_of, spotter, tmp_path, monkeypatch
):
    cluster, _ = cluster_of("127.0.0.1", "127.0.0.1")
    real, log = rounds.measure_row, tmp_path / "turns"

    def logged(*args, **keywords):
        start, run = time.time(), real(*args, **keywords)
        with log.open("a") as file:
            print(start, time.time(), file=file)
        return run

    monkeypatch.setattr(rounds, "measure_row", logged)
    with ThreadPoolExecutor(2) as pool:
        sweep = lambda _: pk.sweep(spotter, requests=[1, 2], client=cluster.address, **QUICK)  # noqa: E731
        assert all(run.fps for runs in pool.map(sweep, "ab") for run in runs)
    turns = sorted(tuple(map(float, line.split())) for line in log.read_text().splitlines())
    assert len(turns) == 8 and all(a[1] <= b[0] for a, b in itertools.pairwise(turns))


def test_a_lost_worker_is_replaced_and_a_lost_machine_costs_its_own_rows(
    cluster_of, spotter, tmp_path, monkeypatch
):
    cluster, client = cluster_of("127.0.0.1", "127.0.0.1", "127.0.0.2")
    real = rounds.measure_row

    def deadly(*args, **keywords):
        """The first call on each machine kills the Dask worker that it runs under."""
        if not (mark := tmp_path / os.path.basename(os.environ["PERFKIT_HOME"])).exists():
            mark.touch()
            psutil.Process().parent().kill()
            time.sleep(60)
        return real(*args, **keywords)

    monkeypatch.setattr(rounds, "measure_row", deadly)
    monkeypatch.setattr("perfkit.cluster.client.COMEBACK_S", 1)
    runs = pk.sweep(spotter, requests=[1, 2], client=client, **QUICK)
    assert [run.status for run in runs] == ["ok", "ok", "error", "error"]
    assert "left the cluster" in runs[2].error
    assert sum(worker.poll() is None for worker in cluster.workers) == 1


def test_ctrl_c_stops_the_machines(cluster_of, spotter):
    cluster, client = cluster_of("127.0.0.1")
    worker = psutil.Process(cluster.workers[0].pid)

    def interrupt(_):
        if worker.children():
            raise KeyboardInterrupt

    runs = pk.sweep(spotter, seconds=600, client=client, progress=interrupt)
    assert [run.status for run in runs] == ["interrupted"]
    assert not psutil.wait_procs(worker.children(), timeout=20)[1]


def test_what_is_wrong_with_a_cluster_is_named(cluster_of, spotter, tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_S", 0.5)
    cluster, client = cluster_of()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        nobody = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
    for given, message in ((client, "no workers"), (nobody, "Cannot reach"), (3, "Client")):
        with pytest.raises(pk.PerfkitError, match=message):
            pk.sweep(spotter, client=given)
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/perfkit.py").write_text(
        "raise ModuleNotFoundError('No module named perfkit')"
    )
    cluster.add_worker("127.0.0.1", env={"PYTHONPATH": str(tmp_path / "broken")})
    client.wait_for_workers(1, timeout=120)
    assert "cannot run perfkit" in pk.sweep(spotter, client=client)[0].error


def test_the_command_works_over_tls_as_the_manual_sets_it_up(spotter, tmp_path, need, monkeypatch):
    need(installed("distributed"), "the fleet extra")
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=fleet"]
    subprocess.run([*make, "-keyout", key, "-out", cert], check=True, capture_output=True)
    ends = {end: {"key": str(key), "cert": str(cert)} for end in ("scheduler", "worker", "client")}
    comm = {"require-encryption": True, "tls": {"ca-file": str(cert), **ends}}
    (tmp_path / "dask.yaml").write_text(json.dumps({"distributed": {"comm": comm}}))
    env = {"DASK_CONFIG": str(tmp_path / "dask.yaml")}
    with LoopbackCluster(tmp_path / "cluster", "tls", env) as cluster:
        cluster.add_worker("127.0.0.1")
        words = ["sweep", spotter, "--scheduler", cluster.address, "--seconds", 0.1, "--json"]
        monkeypatch.setattr(clusters, "CONNECT_S", 0.5)
        with pytest.raises(pk.PerfkitError, match="Cannot reach"):  # Without the certificate.
            pk.sweep(spotter, client=cluster.address)
        done = makers.cli(*words, "--report", tmp_path / "r.html", env=os.environ | env)
    (run,) = json.loads(done.stdout)["runs"]
    assert run["fps"] and run["machine"] == "127.0.0.1" and (tmp_path / "r.html").exists()
