"""`foreword cluster`: has Ray run the servers and the averager, and routes requests to them."""

import math
import os
import sys
from concurrent.futures import Future
from contextlib import ExitStack, redirect_stdout, suppress
from functools import partial
from typing import Any

from msgspec.msgpack import decode, encode

from foreword import __version__
from foreword.engine.cluster.averager import Averager
from foreword.engine.cluster.downlinks import Downlinks
from foreword.engine.cluster.layout import lay_out
from foreword.engine.cluster.member import run_member
from foreword.engine.cluster.messages import Plan
from foreword.engine.cluster.outbox import Outbox
from foreword.engine.cluster.placement import MAX_SERVERS
from foreword.engine.cluster.router import Router
from foreword.engine.server.front import Front
from foreword.engine.server.serve import Announce, Options
from foreword.engine.server.service import StopNow
from foreword.protocol.errors import OUT_OF_MEMORY, ForewordError, InputError
from foreword.workers.ray_session import gpu_share, ray_session

_LASTING = {"max_restarts": -1, "max_task_retries": -1}
"""Ray replaces a lost actor, and sends it the calls that were not answered."""


class Server:
    """The Ray actor that holds one server."""

    def __init__(self) -> None:
        self._outbox = Outbox()

    def run(self, plan: bytes, number: int, servers: list[Any], averager: Any) -> str:
        """Serve until told to stop. Return why it gave up, if it did."""
        import ray

        def fetch(other: int, have: int, safe: int) -> bytes:
            return bytes(ray.get(servers[other - 1].fetch.remote(number, have, safe)))

        def exchange(*arguments: Any) -> bytes:
            return bytes(ray.get(averager.exchange.remote(number, *arguments)))

        try:
            self._link = run_member(decode(plan, type=Plan), number, self._outbox, fetch, exchange)
        except ForewordError as error:
            return str(error)
        except MemoryError:
            return OUT_OF_MEMORY
        return ""

    def fetch(self, server: int, have: int, safe: int) -> bytes:
        return self._outbox.fetch(server, have, safe)


def run_cluster(options: Options, count: int, address: str | None, announce: Announce) -> None:
    """Run `count` servers until SIGTERM or Ctrl-C, on the Ray cluster at `address` or a new one."""
    if count > MAX_SERVERS:
        raise InputError(f"--servers: a cluster has at most {MAX_SERVERS}")
    with ExitStack() as stack, suppress(StopNow):
        front, stdout = Front(options.sockets, stack), sys.stdout
        with front.starting():
            lay_out(options, count, 1 if address else count, partial(_check_signals, front), stack)
            ray = stack.enter_context(ray_session(address, log_to_driver=False))
            host = ray.util.get_node_ip_address() if address else None
            links = Downlinks(count, front, host, stack)
            runs = _start(ray, options, links, stack)
            (router := Router(options, front, links, partial(_check_runs, runs))).start()
        with redirect_stdout(stdout):
            announce(front.endpoints)
        router.run()


def _start(ray: Any, options: Options, links: Downlinks, stack: ExitStack) -> list[Future[str]]:
    count = len(links.servers)
    plan = Plan(
        release=__version__,
        state=os.fsencode(options.state.absolute()),
        servers=count,
        device=options.device,
        worker_timeout=options.worker_timeout,
        snapshot_every=options.snapshot_every,
        alerts=bool(options.sockets.alerts),
        router=links.endpoint,
        router_key=links.key,
    )
    # They ask for little, so that all still have a place when most of the nodes are lost.
    cores = min(math.floor(25 * ray.cluster_resources().get("CPU", 0) / count) / 100, 1)
    server = ray.remote(
        num_cpus=cores,
        num_gpus=gpu_share(ray, options.device, count),
        scheduling_strategy="SPREAD",
        max_concurrency=2 * count + 2,
        **_LASTING,
    )(Server)
    servers = [server.remote() for _ in range(count)]
    averager = ray.remote(num_cpus=0, **_LASTING)(Averager).remote() if count > 1 else None
    for actor in filter(None, (*servers, averager)):
        stack.callback(ray.kill, actor)
    return [
        each.run.remote(encode(plan), number, servers, averager).future()
        for number, each in enumerate(servers, 1)
    ]


def _check_signals(front: Front) -> None:
    if front.signals:
        raise StopNow


def _check_runs(runs: list[Future[str]]) -> None:
    for number, run in enumerate(runs, 1):
        if run.done() and (problem := run.result()):
            raise ForewordError(f"server {number}: {problem}")
