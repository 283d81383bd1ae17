"""`foreword watch` with a server: its alerts, or the lines that it learns, coloured by surprise."""

import json
import logging
import math
import os
import sys
import time
from bisect import bisect
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgpack
import zmq

from foreword.engine.commands.options import Arguments
from foreword.engine.logwatch.reports import REPORTS
from foreword.engine.logwatch.view import View
from foreword.engine.text.reader import printable
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.discovery import discover
from foreword.protocol.errors import ForewordError, InputError, Unreachable
from foreword.protocol.keys import client_keys
from foreword.protocol.sockets import Link

LONGEST = 2000
"""Tokens after which a line is shown without waiting for its end."""
STREAMS = 10_000  # Streams whose unfinished lines are kept.
_RECOUNTED = 1000  # The latest alerts whose later counts are still shown.
_RETRY = 5.0
"""Seconds to wait on an endpoint that the server gave, before asking the server for it again."""
_EDGES = 2, 6, 10, 16
_STYLES = "2", "0", "33", "31", "1;97;41"
"""Dim, plain, yellow, red and white on red, with `_EDGES` bits between them."""

log = logging.getLogger("foreword")


@dataclass
class Line:
    """One line of a stream, with each token's surprise in bits."""

    stream: str
    position: int
    tokens: list[str] = field(default_factory=list)
    bits: list[float] = field(default_factory=list)

    @property
    def mean(self) -> float:
        return sum(self.bits) / len(self.bits)


def lines(events: Iterable[dict[str, Any]]) -> Iterator[Line]:
    unfinished: OrderedDict[str, Line] = OrderedDict()
    for event in events:
        name, start, ends = event["stream"], event["position"], set(event["line_ends"])
        line = unfinished.pop(name, None) or Line(name, start)
        if (gap := start - line.position - len(line.tokens)) != 0:
            if gap > 0:
                log.warning(f"missed {gap:,} tokens of stream {name}")
            if line.tokens:
                yield line
            line = Line(name, start)
        for i, (token, bits) in enumerate(zip(event["tokens"], event["bits"], strict=True)):
            separator = event["separator"] if line.tokens else ""
            line.tokens.append("\n" if i in ends else f"{separator}{token}")
            line.bits.append(bits)
            if i in ends or len(line.tokens) == LONGEST:
                yield line
                line = Line(name, start + i + 1)
        unfinished[name] = line
        if len(unfinished) > STREAMS:
            unfinished.popitem(last=False)


def _messages(
    name: str, args: Arguments, meanwhile: Callable[[], None] = lambda: None
) -> Iterator[dict[str, Any]]:
    """Yield what a server's socket `name` publishes. `--connect` is that socket, or its `--bind`.

    Once the server has answered, it is awaited for ever, unless `--timeout` was given.
    `meanwhile` is called about once a second.
    """
    keys, target = client_keys(args.key, args.server_key), args.connect
    topic = b"" if args.stream is None else os.fsencode(args.stream) + b"\0"
    deadline, patience = time.monotonic() + args.timeout, args.timeout
    while time.monotonic() < deadline:
        with Link(zmq.SUB, target, keys) as link:
            link.socket.subscribe(topic)
            messages: list[list[bytes]] = []
            retry = deadline if target == args.connect else min(time.monotonic() + _RETRY, deadline)
            while not (link.greeted or link.ended) and time.monotonic() < retry:
                meanwhile()
                messages += link.wait(0.1)
            if link.greeted:
                log.info(f"watching {target}")
                while messages or not link.ended:
                    yield from (msgpack.unpackb(message[-1]) for message in messages)
                    meanwhile()
                    messages = link.wait(1)
                log.info("the server has gone; waiting for it")
                patience = args.timeout if "--timeout" in args.given else math.inf
                target, deadline = args.connect, time.monotonic() + patience
            elif link.ended and target == args.connect:
                time.sleep(0.1)  # A request socket hangs up on a subscriber: ask it instead.
                try:
                    target = discover(name, args.connect, args.timeout, keys)
                except Unreachable:
                    if patience < math.inf:
                        raise
            elif time.monotonic() < deadline:
                target = args.connect
    raise Unreachable(
        f"{target}: no answer for {args.timeout:g} seconds; is 'foreword serve' running there?"
    )


def show_alerts(args: Arguments, view: View) -> None:
    wanted, shown = args.only or REPORTS, deque[tuple[str, int]](maxlen=_RECOUNTED)
    try:
        for event in _messages("alerts", args, view.outbox.retry):
            if "source" not in event:
                raise InputError(f"{args.connect}: is not a server's --bind or --alerts socket")
            del event["v"]
            place = event["source"], event["line"]
            if event.get("report") in wanted:
                shown.append(place)
            elif event["shown"] or place not in shown:
                continue
            view.emit(event)
            sys.stdout.flush()
            if view.outbox.full:
                raise ForewordError("--exec: keeps failing, so watching stops")
    finally:
        if count := len(view.outbox.waiting):
            log.warning(f"--exec: alerts not delivered: {count:,}")


def show_lines(args: Arguments, colour: bool) -> None:
    for line in lines(_messages("events", args)):
        if line.mean <= args.above:
            continue
        if args.json:
            text = "".join(line.tokens).removesuffix("\n")
            print(json.dumps(vars(line) | {"text": text, "bits_per_word": line.mean}), flush=True)
        else:
            implied = line.stream in (args.stream, DEFAULT_STREAM)
            name = "" if implied else f"[{printable(line.stream)}] "
            print(f"{line.mean:5.1f}  {name}{_render(line, colour)}", flush=True)


def _render(line: Line, colour: bool) -> str:
    words = [printable(token.removesuffix("\n").expandtabs(4)) for token in line.tokens]
    if not colour:
        return "".join(words)
    styles = (_STYLES[bisect(_EDGES, bits)] for bits in line.bits)
    return "".join(
        f"\x1b[{style}m{word}\x1b[0m" for style, word in zip(styles, words, strict=True) if word
    )
