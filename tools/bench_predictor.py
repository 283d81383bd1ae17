"""A Predictor's latency on one core, its bits for each letter, and its start-up time and memory.

TEXT is typed with a throwaway profile that learns each line, once for each kind of call.
Start-up is a fresh process's import, open and first suggestion, from launch to exit.
"""

import argparse
import math
import os
import re
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from foreword import Predictor
from foreword.engine.text.reader import Source
from tools.support.server import ENVIRONMENT

Result = TypeVar("Result")

UNLISTED = 1e-9  # What a character is charged as, if it was given no probability.
START = "import sys, foreword; foreword.Predictor.open(sys.argv[1]).suggest('see you tomo')"


def start_up(state: str) -> tuple[float, float]:
    """Seconds, and the peak resident megabytes."""
    began, command = time.perf_counter(), [sys.executable, "-c", START, state]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, ENVIRONMENT), 0)
    if status:
        sys.exit("bench-predictor: the state did not open")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def typed(
    predictor: Predictor,
    call: Callable[[str], Result],
    lines: list[str],
    places: Callable[[str], Iterable[int]] = lambda line: range(len(line)),
) -> Iterator[Result]:
    """Make a call at some places in each line, yield its results, and then print its times."""
    seconds = []
    call("It first loads what it needs, as for a wrod")
    for line in lines:
        for at in places(line):
            began = time.perf_counter()
            result = call(line[:at])
            seconds.append(time.perf_counter() - began)
            yield result
        predictor.learn(line)
    predictor.delete_profile()
    median, high = 1000 * np.percentile(seconds, [50, 99])
    print(f"{call.__name__}: median {median:.2f} ms, p99 {high:.2f} ms")


def word_ends(line: str) -> Iterator[int]:
    return (each.end() for each in re.finditer(r"[\w']+", line))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state", metavar="STATE", help="a new folder gives the starter alone")
    parser.add_argument("text", metavar="TEXT", help="to type")
    parser.add_argument("--lines", type=int, metavar="N", help="default: all")
    parser.add_argument("--lower", action="store_true", help="type it in lower case")
    args = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    # First, since a child's peak memory counts its parent's.
    start_up(args.state)
    seconds, memory = zip(*(start_up(args.state) for _ in range(5)), strict=True)
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
    print(f"start-up {statistics.median(seconds):.2f} s ({spread}), peak {max(memory):.0f} MB")
    text = "".join(Source(args.text))
    lines = (text.lower() if args.lower else text).splitlines()[: args.lines]
    with Predictor.open(args.state, profile=f"bench-{os.getpid()}") as p:
        deque(typed(p, p.suggest, lines), maxlen=0)
        deque(typed(p, p.correct, lines, word_ends), maxlen=0)
        pairs = zip(typed(p, p.next_letters, lines), "".join(lines), strict=True)
        bits = [-math.log2(letters.get(came, UNLISTED)) for letters, came in pairs]
    print(f"next_letters: {statistics.mean(bits):.3f} bits a character")


if __name__ == "__main__":
    main()
