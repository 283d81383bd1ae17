"""`foreword watch`: the lines that a server is learning, coloured by surprise."""

import json
import logging
import math
import os
import sys
import time
from bisect import bisect
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgpack
import zmq

from foreword.engine.commands import options
from foreword.engine.commands.options import Arguments, NewCommand
from foreword.engine.text.reader import printable
from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.discovery import discover
from foreword.protocol.errors import InputError, Unreachable
from foreword.protocol.keys import Keys, client_keys
from foreword.protocol.sockets import Link

LONGEST = 2000
"""Tokens after which a line is shown without waiting for its end."""
STREAMS = 10_000
_EDGES = 2, 6, 10, 16
_STYLES = "2", "0", "33", "31", "1;97;41"
"""Dim, plain, yellow, red and white on red, with `_EDGES` bits between them."""

log = logging.getLogger("foreword")


def add(new: NewCommand) -> None:
    parser = new("watch", watch, "show lines as they are learnt, coloured by surprise")
    add = parser.add_argument
    add("--above", type=float, default=-1, metavar="BITS", help="only lines of more bits a token")
    add("--stream", metavar="NAME", help="default: all")
    add("--color", choices=("auto", "always", "never"), default="auto", help="default: auto")
    add("--json", action="store_true", help="print one JSON object per line")
    options.add_connection(parser)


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
            line.tokens.append("\n" if i in ends else separator + token)
            line.bits.append(bits)
            if i in ends or len(line.tokens) == LONGEST:
                yield line
                line = Line(name, start + i + 1)
        unfinished[name] = line
        if len(unfinished) > STREAMS:
            unfinished.popitem(last=False)


def _events(
    endpoint: str, stream: str | None, timeout: float, keys: Keys | None
) -> Iterator[dict[str, Any]]:
    """Yield a server's events. `endpoint` is its events socket, or a socket that can name it."""
    target, deadline = endpoint, time.monotonic() + timeout
    while time.monotonic() < deadline:
        with Link(zmq.SUB, target, keys) as link:
            link.socket.subscribe(b"" if stream is None else os.fsencode(stream) + b"\0")
            messages: list[list[bytes]] = []
            while not (link.greeted or link.ended) and time.monotonic() < deadline:
                messages += link.wait(0.1)
            if link.greeted:
                log.info(f"watching {target}")
                while messages or not link.ended:
                    yield from (msgpack.unpackb(message[-1]) for message in messages)
                    messages = link.wait(1)
                target, deadline = endpoint, time.monotonic() + timeout
            elif link.ended:
                time.sleep(0.1)  # A request socket hangs up on a subscriber: ask it instead.
                target = discover("events", endpoint, timeout, keys)
    raise Unreachable(
        f"{target}: no answer for {timeout:g} seconds; is 'foreword serve' running there?"
    )


def watch(args: Arguments) -> None:
    if math.isnan(args.above):
        raise InputError("--above must be a number of bits")
    terminal = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    colour = args.color == "always" or (args.color == "auto" and terminal)
    keys = client_keys(args.key, args.server_key)
    for line in lines(_events(args.connect, args.stream, args.timeout, keys)):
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
