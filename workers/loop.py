"""The worker's main loop: it connects to a coordinator and answers its requests."""

import json
import math
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

import zmq

from foreword import __version__
from foreword.protocol import trees
from foreword.protocol.discovery import discover
from foreword.protocol.errors import ForewordError, ProtocolError, Unreachable
from foreword.protocol.expert import ExpertContext, Prediction
from foreword.protocol.keys import Keys
from foreword.protocol.messages import (
    Failed,
    Hello,
    Message,
    Ping,
    Ready,
    Request,
    Setup,
    decode,
    encode,
    state_frame,
)
from foreword.protocol.sockets import Link
from foreword.workers import heap
from foreword.workers.devices.select import open_device
from foreword.workers.host import host_expert
from foreword.workers.neural.factory import MODELS, warm_up


def messages(link: Link, patience: float = math.inf) -> Iterator[Message]:
    """Yield messages until the link ends, or none if the first takes over `patience` seconds."""
    deadline = time.monotonic() + patience
    while not link.ended and time.monotonic() < deadline:
        for frames in link.wait(1):
            deadline = math.inf
            yield decode(frames[0])


def work(link: Link, device: str, setup: Setup, requests: Iterator[Message]) -> None:
    """Build the expert of a `Setup`, and answer requests until the connection ends."""
    heap.keep()
    saved = trees.unpack(setup.state) if setup.state else None
    model = setup.words, setup.vocabulary, setup.seed, device, setup.pretokenized
    context = ExpertContext(setup.expert, *model, in_worker=True, fixed=setup.fixed)
    host = host_expert(json.loads(setup.recipe), context, saved)
    link.send(encode(Ready(host.expert.device)))
    worked = True
    for request in requests:
        if not isinstance(request, Request):
            return
        if worked and isinstance(request, Ping):
            heap.trim()
        worked = not isinstance(request, Ping)
        host.submit(request)
        reply = host.replies.popleft()
        assert not isinstance(reply, Prediction)  # Only the coordinator's experts give one.
        link.send(state_frame(trees.pack(reply)) if isinstance(reply, dict) else encode(reply))


def join(
    endpoint: str,
    keys: Keys | None,
    expert: str,
    device: str,
    timeout: float,
    tell: Callable[[str], None],
) -> NoReturn:
    """Work for a server, across its restarts. Give up after `timeout` seconds without a place."""
    opened = open_device(device)
    for model in MODELS:
        warm_up(model, opened)
    deadline, target, reason = time.monotonic() + timeout, endpoint, ""
    while time.monotonic() < deadline:
        with Link(zmq.DEALER, target, keys) as link:
            link.send(encode(Hello(__version__, expert)))
            incoming = messages(link, min(timeout, 10))
            try:
                first = next(incoming, None)
            except ProtocolError:  # It answers as a `--bind` socket does.
                target = discover("workers", endpoint, timeout, keys)
                continue
            if isinstance(first, Setup):
                tell(f"running {first.expert} on {opened.name} for {target}")
                try:
                    work(link, device, first, incoming)
                except ForewordError as error:  # Such as an expert that is not installed here.
                    link.send(encode(Failed(str(error))))
                    raise
                tell("the server has gone, or has dropped this worker")
                deadline = time.monotonic() + timeout
            reason = first.reason if isinstance(first, Failed) else ""
        target = endpoint
        time.sleep(0.5)
    raise Unreachable(f"{endpoint}: {reason or f'no answer for {timeout:g} seconds'}")
