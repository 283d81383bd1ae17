"""Runs workers on a Ray cluster. Ray places and restarts them; their tokens travel over ZeroMQ."""

import logging
import math
import os
from collections.abc import Callable
from contextlib import closing

from foreword.protocol.connection import Connection
from foreword.protocol.errors import DeviceError, ForewordError, InputError, Unreachable
from foreword.protocol.keys import Keys
from foreword.workers import ONE_THREAD


def run_on_ray(
    address: str,
    endpoint: str,
    keys: Keys | None,
    expert: str,
    device: str,
    timeout: float,
    tell: Callable[[str], None],
) -> None:
    """Run a worker for `expert`, or for each of the server's experts, until one gives up."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray: install Foreword's 'ray' extra") from None
    with closing(Connection(endpoint, timeout, keys)) as connection:
        stats = connection.send("stats").result()
    if "workers" not in stats["endpoints"]:
        raise InputError(f"{endpoint}: this server was started without --workers")
    experts = [name for name in stats["workers"] if expert in ("", name)]
    if not experts:
        names = ", ".join(stats["workers"]) or "none"
        raise InputError(f"{endpoint}: its neural experts are: {names}")
    try:
        ray.init(address, logging_level=logging.ERROR, runtime_env={"env_vars": ONE_THREAD})
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise Unreachable(f"--ray {address}: {error}") from None
    try:
        cards = 0 if device == "cpu" else ray.cluster_resources().get("GPU", 0)
        if device == "cuda" and not cards:
            raise DeviceError(f"--device cuda needs a GPU, and the cluster at {address} has none")
        # Ray counts in ten-thousandths of a card.
        share = 10_000 // math.ceil(len(experts) / cards) / 10_000 if cards else 0
        task = ray.remote(num_cpus=1, num_gpus=share, max_retries=-1)(_work)
        tasks = [task.remote(endpoint, keys, name, device, timeout) for name in experts]
        tell(f"asked Ray for a core and {share:g} of a GPU for each of: {', '.join(experts)}")
        raise ForewordError(ray.get(ray.wait(tasks)[0][0]))
    except ray.exceptions.RayError as error:
        raise ForewordError(f"Ray could not run a worker: {str(error).splitlines()[-1]}") from None
    finally:
        ray.shutdown()


def _work(endpoint: str, keys: Keys | None, expert: str, device: str, timeout: float) -> str:
    """Run a worker, and return why it gave up. Ray reruns this if its process or node dies."""
    from foreword.workers.loop import join

    try:
        join(endpoint, keys, expert, device, timeout, print)
    except ForewordError as error:
        return f"the {expert} worker: {error}"
