"""A cluster beside one server: what each learns from the same text, and what that costs.

`quality` deals TRAIN's lines to four servers, and then scores TEST on one of them as it learns.
`speed` races two servers against one, with a model that has no workers. Processor seconds are those
of all the processes but the clients', Ray's included.
"""

import argparse
import math
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from foreword import Client
from foreword.engine.text.reader import Source
from foreword.protocol.api import Reply
from tools.support.server import Server
from tools.support.timing import ratios, show

PHRASE = "quillons of zarathin glow"


@dataclass
class Run:
    stats: Reply
    seconds: float
    processor_seconds: float
    perplexity: float = math.nan
    spread_seconds: float = math.nan
    """Until a phrase that was fed to one stream was predicted on all."""


def processor_seconds(server: Server) -> float:
    total, first = 0.0, psutil.Process(server.process.pid)
    for process in first, *first.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def run(lines: list[str], servers: int, streams: int, test: str, *flags: str) -> Run:
    """Have `serve`, or a cluster, learn the lines and then any `test`."""
    flags = "--pretokenized", *flags, *(("--servers", str(servers)) if servers > 1 else ())
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder, "state"), *flags) as server,
        Client(server.endpoints["bind"], timeout=120) as client,
        ThreadPoolExecutor(streams) as threads,
    ):
        names = [f"s{n}" for n in range(streams)]
        texts = ["".join(lines[n::streams]) for n in range(streams)]
        began, spent = time.perf_counter(), processor_seconds(server)
        [*threads.map(lambda name, text: client.feed(text, stream=name), names, texts)]
        for name in names:  # So that every server's workers have caught up.
            client.score("the", stream=name)
        taken = time.perf_counter() - began, processor_seconds(server) - spent
        result = Run(client.stats(), *taken)
        if test:
            logprobs = client.feed(test, stream="test", scores=True)["scores"]["logprobs"]
            result.perplexity = math.exp(-statistics.fmean(logprobs))
            result.spread_seconds = spread(client, names)
        server.stop()
    return result


def spread(client: Client, names: list[str]) -> float:
    client.feed(f"{PHRASE}\n" * 3, stream=names[0])
    began, (start, _, last) = time.perf_counter(), PHRASE.rpartition(" ")
    for name in names:
        while client.predict(start, stream=name, k=1)["predictions"][0]["token"] != last:
            if time.perf_counter() > began + 30:
                return math.inf
    return time.perf_counter() - began


def quality(lines: list[str], test: str) -> None:
    runs = {
        "Four servers": run(lines, 4, 4, test),
        "One server": run(lines, 1, 1, test),
        "One, on every fourth line": run(lines[::4], 1, 1, test),
    }
    rows = [
        [
            name,
            f"{each.perplexity:.1f}",
            f"{each.stats['tokens'] / each.processor_seconds:,.0f}",
            f"{each.stats['tokens'] / each.seconds:,.0f}",
        ]
        for name, each in runs.items()
    ]
    show("The default model.", ["", "Perplexity", "Tokens per processor second", "Tokens/s"], rows)
    four = runs["Four servers"]
    for kind, size in four.stats["exchanged"].items():
        print(f"{kind} exchanged: {size / four.stats['tokens']:,.1f} bytes a token")
    print(f"a phrase was predicted on all after {four.spread_seconds:.2f} s")


def speed(lines: list[str], experts: str, turns: int) -> None:
    runs = [[run(lines, n, 4, "", "--experts", experts) for n in (2, 1)] for _ in range(turns)]
    two, one = ([e.stats["tokens"] / e.seconds for e in side] for side in zip(*runs, strict=True))
    row = [experts, *(f"{statistics.median(each):,.0f}" for each in (two, one)), ratios(two, one)]
    show("Tokens a second.", ["Experts", "Two servers", "One", "Ratio"], [row])
    for name, side in zip(("two servers", "one"), zip(*runs, strict=True), strict=True):
        cores = statistics.median(each.processor_seconds / each.seconds for each in side)
        print(f"{name} kept {cores:.2f} cores busy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", metavar="TRAIN")
    parser.add_argument("test", metavar="TEST")
    parser.add_argument("--only", choices=("quality", "speed"))
    parser.add_argument("--experts", default="kn,counts,cache", help="for the race")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    lines = "".join(Source(args.train)).splitlines(keepends=True)
    if args.only != "speed":
        quality(lines, "".join(Source(args.test)))
    if args.only != "quality":
        speed(lines, args.experts, args.turns)


if __name__ == "__main__":
    main()
