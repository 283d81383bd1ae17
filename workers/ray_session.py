"""Connects to a Ray cluster, or starts one on this machine that nobody else can use."""

import logging
import math
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

from foreword.protocol.errors import DeviceError, ForewordError, InputError, Unreachable

_PRIVATE = {"RAY_AUTH_MODE": "token", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Every call to Ray needs a token, and its ports are on loopback. The name misleads."""


@contextmanager
def ray_session(address: str | None, **options: Any) -> Iterator[Any]:
    """Yield the `ray` module once it is connected. Its failures become a `ForewordError`.

    Meanwhile what is printed goes to standard error, since Ray prints a report of each failure.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with ExitStack() as stack:
        if address is None:
            os.environ.update(_PRIVATE, RAY_AUTH_TOKEN=secrets.token_hex(), RAY_worker_niceness="0")
            folder = tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)
            inner = os.path.join(stack.enter_context(folder), "r")  # Ray opens its own to everyone.
            options |= {"_temp_dir": inner, "include_dashboard": False}
        try:
            import ray  # It reads the environment now.
        except ImportError:
            raise InputError("this needs Ray: install Foreword's 'ray' extra") from None
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.callback(ray.shutdown)
        on_term = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address or "local", logging_level=logging.ERROR, **options)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            failed = f"--ray {address}" if address else "Ray could not be started"
            raise Unreachable(f"{failed}: {error}") from None
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_term)  # Ray's own handler prints a stack and exits.
        try:
            yield ray
        except ray.exceptions.RayError as error:
            raise ForewordError(f"a task on Ray failed: {str(error).splitlines()[-1]}") from None


def gpu_share(ray: Any, device: str, tasks: int) -> float:
    """Return the part of a card that each of so many tasks can have."""
    cards = 0 if device == "cpu" else ray.cluster_resources().get("GPU", 0)
    if device == "cuda" and not cards:
        raise DeviceError("--device cuda needs a GPU, and the Ray cluster has none")
    return 10_000 // math.ceil(tasks / cards) / 10_000 if cards else 0  # Ray's unit is 1/10,000.
