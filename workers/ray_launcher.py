"""Runs workers on a Ray cluster. Ray places and restarts them; their tokens travel over ZeroMQ."""

from collections.abc import Callable
from contextlib import closing

from foreword.protocol.connection import Connection
from foreword.protocol.errors import ForewordError, InputError
from foreword.protocol.keys import Keys
from foreword.workers import ONE_THREAD
from foreword.workers.ray_session import gpu_share, ray_session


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
    with closing(Connection(endpoint, timeout, keys)) as connection:
        stats = connection.send("stats").result()
    if "workers" not in stats["endpoints"]:
        raise InputError(f"{endpoint}: this server was started without --workers")
    experts = [name for name in stats["workers"] if expert in ("", name)]
    if not experts:
        names = ", ".join(stats["workers"]) or "none"
        raise InputError(f"{endpoint}: its neural experts are: {names}")
    with ray_session(address, runtime_env={"env_vars": ONE_THREAD}) as ray:
        share = gpu_share(ray, device, len(experts))
        task = ray.remote(num_cpus=1, num_gpus=share, max_retries=-1)(_work)
        tasks = [task.remote(endpoint, keys, name, device, timeout) for name in experts]
        tell(f"asked Ray for a core and {share:g} of a GPU for each of: {', '.join(experts)}")
        raise ForewordError(ray.get(ray.wait(tasks)[0][0]))


def _work(endpoint: str, keys: Keys | None, expert: str, device: str, timeout: float) -> str:
    """Run a worker, and return why it gave up. Ray reruns this if its process or node dies."""
    from foreword.workers.loop import join

    try:
        join(endpoint, keys, expert, device, timeout, print)
    except ForewordError as error:
        return f"the {expert} worker: {error}"
