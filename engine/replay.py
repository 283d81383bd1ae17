"""`foreword replay`: stream files through the engine and keep the score."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

from tqdm import tqdm

from foreword.engine.coordinator import Engine, Scored
from foreword.engine.interrupts import Interrupts
from foreword.engine.plot import Curves
from foreword.engine.reader import Source, printable
from foreword.engine.report import score_lines
from foreword.engine.settings import Settings
from foreword.engine.tally import Tally
from foreword.engine.tokenise import new_tokeniser
from foreword.protocol.errors import InputError

MESSAGE = 4096
"""Characters in a message: enough to hide the cost of sending, few enough to stop at once."""

_progress = partial(tqdm, leave=False, disable=None)  # Only on a terminal.


@dataclass(frozen=True)
class Job:
    settings: Settings
    device: str
    train: Sequence[Source]
    files: Sequence[Source]
    frozen: bool
    scores: str | None
    plot: str | None


@contextmanager
def _naming(path: str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


@contextmanager
def _created(path: str) -> Iterator[BinaryIO]:
    with _naming(path):
        file = open(path, "wb")  # noqa: SIM115
    try:
        yield file
    finally:
        with _naming(path):
            file.close()


class Replay:
    """All the files are one stream: the training text, then the scored text."""

    def __init__(self, job: Job, interrupts: Interrupts) -> None:
        self._job, self._interrupts = job, interrupts
        experts = job.settings.experts
        self._trained, self._scored, self._curves = Tally(experts), Tally(experts), Curves(experts)
        self._tokeniser = new_tokeniser(job.settings.pretokenized)
        self._scores: BinaryIO | None = None
        self._seconds = 0.0

    def run(self) -> dict[str, Any]:
        """The figures, as `--json` prints them. If interrupted, those of the text so far."""
        job, device, finished = self._job, None, False
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            with _progress(bar_format="starting (the first run compiles its kernels)"):
                engine = Engine(job.settings, job.device, waiting=self._interrupts.check)
                stack.enter_context(engine)
            device = engine.device
            if job.scores:
                self._scores = stack.enter_context(_created(job.scores))
            for source in job.train:
                self._read(engine, source, self._trained, learn=True)
            for source in job.files:
                self._read(engine, source, self._scored, learn=not job.frozen)
            finished = True
        tokens = self._trained.tokens + self._scored.tokens
        return self._scored.figures() | {
            "tokens_per_second": tokens / self._seconds if self._seconds else None,
            "train": self._trained.figures() if job.train else None,
            "device": device,
            "interrupted": not finished,
        }

    def draw(self) -> None:
        """Write the plot, if one was asked for and there is anything to show."""
        if self._job.plot and self._trained.tokens + self._scored.tokens:
            with _naming(self._job.plot):
                self._curves.draw(self._job.plot, self._trained.tokens)

    def _read(self, engine: Engine, source: Source, tally: Tally, learn: bool) -> None:
        started, blocks = time.perf_counter() - self._seconds, iter(source)
        name = printable(os.path.basename(source.name))
        with _progress(desc=name, total=source.size, unit="B", unit_scale=True) as bar:
            while True:
                with self._interrupts.allowed():
                    block = next(blocks, "")
                if not block:
                    return
                # The pipeline drains after each block, so nothing is in flight while a pipe waits.
                starts = range(0, len(block), MESSAGE)
                messages = (self._tokeniser.feed(block[i : i + MESSAGE]) for i in starts)
                step = (source.position - bar.n) / len(starts)
                for scored in engine.read(messages, learn):
                    self._record(scored, tally)
                    self._seconds = time.perf_counter() - started
                    bar.update(step)
                    self._interrupts.check()

    def _record(self, scored: Scored, tally: Tally) -> None:
        tally.add(scored)
        if self._job.plot:
            self._curves.add(scored)
        if self._scores and tally is self._scored:
            lines = score_lines(scored, self._tokeniser.show(scored.tokens.words), tally.experts)
            with _naming(self._job.scores):
                self._scores.write("".join(lines).encode())
                self._scores.flush()
