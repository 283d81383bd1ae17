"""`foreword replay`: stream files through the engine and keep the score."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from foreword.engine.core.scored import Scored
from foreword.engine.evaluation.backends import Backend
from foreword.engine.evaluation.metrics import ScoreTotals
from foreword.engine.evaluation.plot import Curves
from foreword.engine.evaluation.report import score_lines
from foreword.engine.interrupts import Interrupts
from foreword.engine.progress import Bar
from foreword.engine.storage.files import naming, replacing, write_whole
from foreword.engine.text.reader import Source, printable
from foreword.engine.text.tokenise import Tokens
from foreword.protocol.errors import InputError
from foreword.protocol.lines import whole_lines

_progress = partial(Bar, leave=False, disable=None)  # Only on a terminal.


@dataclass(frozen=True)
class Job:
    """The files and options of one replay."""

    train: Sequence[Source]
    files: Sequence[Source]
    frozen: bool
    scores: str | None
    plot: str | None
    blocks: Callable[[Source], Iterator[str] | Iterator[Tokens]] = iter
    """Reads a file as text or as tokens."""


@contextmanager
def _scores_file(path: Path, live: bool) -> Iterator[BinaryIO]:
    """Open `--scores`. An older file stays until the run ends, unless this one is read `live`."""
    if path.is_file() and not live:
        with replacing(path) as file:
            yield file
        return
    if not path.exists() or path.is_file():
        write_whole(path, [])
    with naming(path, "written"), open(path, "ab") as file:
        yield file


def _take(sizes: deque[tuple[int, int]], tokens: int) -> int:
    """Take so many tokens from blocks of (tokens, bytes), and return their share of the bytes."""
    taken = 0
    while sizes and sizes[0][0] <= tokens:
        count, size = sizes.popleft()
        tokens, taken = tokens - count, taken + size
    if tokens:
        count, size = sizes[0]
        sizes[0] = count - tokens, size - size * tokens // count
        taken += size * tokens // count
    return taken


class Replay:
    """Runs a `Job`, reading its files as one stream: the training text, then the scored text."""

    def __init__(self, job: Job, interrupts: Interrupts) -> None:
        self._job, self._interrupts = job, interrupts
        self._scores: BinaryIO | None = None
        self._seconds = 0.0
        self._reset_totals(())

    def _reset_totals(self, experts: Sequence[str]) -> None:
        self._trained, self._scored = ScoreTotals(experts), ScoreTotals(experts)
        self._curves = Curves(experts)

    def run(self, open_backend: Callable[[Interrupts, ExitStack], Backend]) -> dict[str, Any]:
        """Replay the files and return the `--json` figures, which are partial if interrupted."""
        job, finished = self._job, False
        device = reason = None
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            backend = open_backend(self._interrupts, stack)
            device, reason = backend.device, backend.device_reason
            self._reset_totals(backend.experts)
            if job.scores:
                live = any(source.size is None for source in job.files)
                self._scores = stack.enter_context(_scores_file(Path(job.scores), live))
            with suppress(KeyboardInterrupt):
                for source in job.train:
                    self._read(backend, source, self._trained, learn=True)
                for source in job.files:
                    self._read(backend, source, self._scored, learn=not job.frozen)
                finished = True
            if not self._interrupts.forced:  # That may have come in the middle of a change.
                backend.finish()
        if finished and job.files and not self._scored.tokens:
            raise InputError(f"{job.files[0].name}: there are no tokens to score")
        tokens = self._trained.tokens + self._scored.tokens
        return self._scored.figures() | {
            "tokens_per_second": tokens / self._seconds if self._seconds else None,
            "train": self._trained.figures() if job.train else None,
            "device": device,
            "device_reason": reason,
            "interrupted": not finished,
        }

    def draw(self) -> None:
        """Write the plot, if one was asked for and there is anything to show."""
        if self._job.plot and self._trained.tokens + self._scored.tokens:
            self._curves.draw(self._job.plot, self._trained.tokens)

    def _read(self, backend: Backend, source: Source, totals: ScoreTotals, learn: bool) -> None:
        started = time.perf_counter() - self._seconds
        blocks: Iterator[Any] = self._job.blocks(source)
        if backend.by_line and self._job.blocks is iter:
            blocks = whole_lines(blocks)
        sizes = deque[tuple[int, int]]()  # Blocks of ids, whose size in bytes no model knows.
        name, position = printable(os.path.basename(source.name)), 0

        def on_scored(scored: Scored, size: int, shown: Callable[[], list[str]]) -> None:
            size = _take(sizes, len(scored.mixture)) if sizes else size
            self._record(scored, size, shown, totals)
            self._seconds = time.perf_counter() - started
            bar.update(min(size * stored_per_byte, source.position - bar.n))

        with _progress(desc=name, total=source.size, unit="B", unit_scale=True) as bar:
            try:
                for block in self._interrupts.awaited(blocks):
                    size = len(block.encode()) if isinstance(block, str) else block.size
                    stored_per_byte = (source.position - position) / max(size, 1)
                    if not isinstance(block, str) and isinstance(block.words, np.ndarray):
                        sizes.append((len(block.words), size))
                    position = source.position
                    backend.read(block, learn, on_scored)
                    if source.size is None:  # The next block may be long in coming.
                        backend.settle()
            except InputError:
                backend.settle()
                raise
            backend.settle()

    def _record(
        self, scored: Scored, size: int, shown: Callable[[], list[str]], totals: ScoreTotals
    ) -> None:
        totals.add(scored, size)
        if self._job.plot:
            self._curves.add(scored)
        if self._scores and totals is self._scored:
            self._scores.write("".join(score_lines(scored, shown(), totals.experts)).encode())
            self._scores.flush()
