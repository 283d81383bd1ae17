"""A Ray cluster of several nodes on this machine, which only this user can reach."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tools.support.server import ENVIRONMENT

_QUICK_TO_MISS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
NODE = {"num_cpus": 1, "object_store_memory": 200 << 20}


@contextmanager
def ray_nodes(workers: int) -> Iterator[Any]:
    """Yield Ray's own test `Cluster`, whose head has no cores. Ray must not be imported yet."""
    private = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    private |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    ENVIRONMENT.update(private)
    os.environ.update(ENVIRONMENT)
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["RAY_TMPDIR"] = ENVIRONMENT["RAY_TMPDIR"] = folder  # Its address goes there too.
        head = {"num_cpus": 0, "_system_config": _QUICK_TO_MISS}
        cluster = Cluster(True, head_node_args=NODE | head | {"include_dashboard": False})
        try:
            for _ in range(workers):
                cluster.add_node(**NODE)
            yield cluster
        finally:
            cluster.shutdown()
