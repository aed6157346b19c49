import contextlib
import sys

import pytest

from scripts.loopback_cluster import LoopbackCluster


@pytest.fixture
def cluster_of(tmp_path, need):
    """Start a worker on each of these hosts. Gives the cluster and a client."""
    need(sys.platform == "linux", "several loopback addresses")
    distributed = pytest.importorskip("distributed")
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
