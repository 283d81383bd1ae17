"""Timing commands, and showing figures with their spread, for the benchmarks."""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foreword.engine.alphabets.vocabulary import Vocabulary
from foreword.engine.text.reader import Source
from foreword.engine.text.tokenise import SplitTokeniser
from foreword.protocol.messages import Ids
from tools.support.server import ENVIRONMENT, FOREWORD


@dataclass(frozen=True)
class Inputs:
    """Plain copies of the texts, in `folder`, which is scratch."""

    folder: Path
    train: Path
    test: Path
    raw: Path | None
    long: Path | None
    kenlm: Path | None
    repeats: int
    plot: str | None


@dataclass(frozen=True)
class Run:
    seconds: float
    """Of the whole command."""
    memory: int
    """The peak of the summed resident sizes of its processes."""
    output: str

    @property
    def figures(self) -> Any:
        return json.loads(self.output)


def measure(command: Sequence[object], stdin: Path | str = os.devnull) -> Run:
    import psutil

    def resident() -> int:
        try:
            return sum(each.memory_info().rss for each in [process, *process.children()])
        except psutil.NoSuchProcess:
            return 0

    with open(stdin, "rb") as text, tempfile.TemporaryFile("w+") as out:
        started, peak, words = time.perf_counter(), 0, list(map(str, command))
        process = psutil.Popen(words, stdin=text, stdout=out, stderr=out, env=ENVIRONMENT)
        while process.poll() is None:
            peak = max(peak, resident())
            time.sleep(0.02 if time.perf_counter() - started < 10 else 0.1)
        seconds = time.perf_counter() - started
        out.seek(0)
        if process.returncode:
            sys.exit(f"bench: {' '.join(words)} failed:\n{out.read()}")
        return Run(seconds, peak, out.read())


def replay(flags: str, *more: object) -> Run:
    return measure([*FOREWORD, "replay", "--json", "--device", "cpu", *flags.split(), *more])


def tokens_in(*files: Path) -> int:
    """Words and line ends."""
    return sum(len(line.split()) + 1 for file in files for line in file.read_bytes().splitlines())


def word_ids(*files: Path) -> list[Ids]:
    """Number the words of each file, with one vocabulary for all."""
    vocabulary, tokeniser = Vocabulary(), SplitTokeniser()
    texts = (tokeniser.feed("".join(Source(str(file)))) for file in files)
    return [vocabulary.encode(each.words, learn=True).ids for each in texts]


def rate(work: Callable[[], object], amount: float, seconds: float) -> float:
    """Of `amount` per call, over as many calls as take that long."""
    started, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() < started + seconds:
        work()
        calls += 1
    return calls * amount / (time.perf_counter() - started)


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    """The median and the range."""
    middle = format(statistics.median(values), form)
    return f"{middle} ({min(values):{form}} to {max(values):{form}})" if values[1:] else middle


def ratios(ours: Sequence[float], theirs: Sequence[float], form: str = ".2f") -> str:
    """Turn by turn, since a machine's speed drifts."""
    return spread([a / b for a, b in zip(ours, theirs, strict=False)], form)


def show(title: str, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown."""
    lines = [f"| {' | '.join(row)} |" for row in [heads, *rows]]
    print(f"\n{title}\n", lines[0], "|---" * len(heads) + "|", *lines[1:], sep="\n", flush=True)


def left_out(what: str, why: str) -> None:
    print(f"left out: {what}: {why}", file=sys.stderr)
