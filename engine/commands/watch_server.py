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
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import msgpack
import zmq

from foreword.engine.commands.options import Arguments
from foreword.engine.logwatch.reports import REPORTS
from foreword.engine.logwatch.view import View
from foreword.engine.text.reader import printable
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.connection import Connection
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
    name: str,
    args: Arguments,
    meanwhile: Callable[[], None] = lambda: None,
    missed: Callable[[], Iterable[dict[str, Any]]] = tuple,
) -> Iterator[dict[str, Any]]:
    """Yield what a server's socket `name` publishes. `--connect` is that socket, or its `--bind`.

    Once the server has answered, it is awaited for ever, unless `--timeout` was given.
    `meanwhile` is called about once a second, and `missed` at each connection through `--bind`.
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
                yield from missed() if target != args.connect else ()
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


class _Missed:
    """Asks a server for the alerts that it has kept, from the last that was seen."""

    def __init__(self, args: Arguments) -> None:
        self._args, self._seen = args, deque[int](maxlen=2 * _RECOUNTED)
        self._after: int | None = 0 if args.recent else None

    def __call__(self) -> Iterator[dict[str, Any]]:
        args = self._args
        keys = client_keys(args.key, args.server_key)
        with closing(Connection(args.connect, args.timeout, keys)) as connection:
            while True:
                reply = connection.send("alerts", seq=self._after or 1).result()
                if self._after is None or not reply["alerts"]:
                    self._after = max(self._after or 0, reply["latest"])
                    return
                self._after = reply["alerts"][-1]["seq"]
                yield from reply["alerts"]

    def is_repeat(self, event: dict[str, Any]) -> bool:
        if (seq := event.get("seq")) is None or seq in self._seen:
            return seq is not None
        self._seen.append(seq)
        self._after = max(self._after or 0, seq)
        return False


def show_alerts(args: Arguments, view: View) -> None:
    wanted, missed = {*(args.only or REPORTS)}, _Missed(args)
    shown = deque[str](maxlen=_RECOUNTED)
    try:
        for event in _messages("alerts", args, view.outbox.retry, missed):
            if "source" not in event:
                raise InputError(f"{args.connect}: is not a server's --bind or --alerts socket")
            event.pop("v", None)
            if missed.is_repeat(event) or event["id"] in (args.mute or ()):
                continue
            parts = event, *event.get("also", ())
            if any(each.get("report") in wanted for each in parts):
                shown.append(event["id"])
            elif event["shown"] or event["id"] not in shown:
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
