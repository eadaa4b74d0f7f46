"""A Ray cluster of several nodes on this machine, which talks to nothing but 127.0.0.1. For tests and benchmarks."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]


@contextlib.contextmanager
def loopback_cluster():
    """Gives a `ray.cluster_utils.Cluster` whose head does no work. Add to it with `add_node`."""
    with contextlib.ExitStack() as stack:
        environment = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Otherwise Ray finds its own address by a route to public DNS.
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),  # So that none is written to the home folder.
            "RAY_TMPDIR": stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)),
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
            "CUDA_VISIBLE_DEVICES": "",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        }
        stack.enter_context(mock.patch.dict(os.environ, environment))
        from ray.cluster_utils import Cluster

        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        # Even with the dashboard and usage statistics off, this server asks the clouds' metadata addresses who it is.
        stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        cluster = Cluster()
        stack.callback(cluster.shutdown)
        add_node(cluster, num_cpus=0, include_dashboard=False, no_monitor=True)
        yield cluster


def add_node(cluster, **options):
    small = {"object_store_memory": 80 << 20, "include_log_monitor": False}
    return cluster.add_node(node_ip_address="127.0.0.1", **small, **options)
