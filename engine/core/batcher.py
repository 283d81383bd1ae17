"""Gathering the words of several streams into one batch, and handing each its scores."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import cast

import numpy as np

from foreword.engine.alphabets.base import Symbols
from foreword.engine.core.scored import Scored
from foreword.engine.text.spans import Spans
from foreword.protocol.messages import Ids

OnScored = Callable[[Scored], None]


class Keep(IntEnum):
    """How much is kept of the tokens that are read."""

    CONTEXT = 0
    """The stream moves on."""
    STREAM = 1
    """They also enter the stream's own caches."""
    ALL = 2
    """The model also learns from them."""
    COUNTS = 3
    """Another server has scored and learnt them, so here they are only counted."""


@dataclass
class Batch:
    """Runs of words, one after another, that are all to be kept and spelt alike."""

    keep: Keep = Keep.ALL
    spelt: bool = True
    runs: list[Symbols] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    """The words with the spaces before them, if an expert needs that."""
    tags: list[Ids] = field(default_factory=list)
    streams: list[int] = field(default_factory=list)
    edges: list[int] = field(default_factory=lambda: [0])
    """Where each run starts, and where the last ends."""
    callbacks: list[OnScored] = field(default_factory=list)

    def add(
        self, stream: int, words: Symbols, written: list[str], tags: Ids, done: OnScored
    ) -> None:
        self.runs.append(words)
        self.written += written
        self.tags.append(tags)
        self.streams.append(stream)
        self.edges.append(self.edges[-1] + len(words))
        self.callbacks.append(done)

    def words(self) -> Symbols:
        """Return all the runs joined. `Spans` alone make no strings."""
        if len(self.runs) == 1:
            return self.runs[0]
        if isinstance(self.runs[0], np.ndarray):
            return np.concatenate(self.runs)
        if all(isinstance(run, Spans) for run in self.runs):
            return Spans.joined(cast(list[Spans], self.runs))
        return [word for run in self.runs for word in run]

    def deliver(self, scored: Scored) -> None:
        """Pass each run's part of the batch's scores to its callback."""
        for done, start, stop in zip(self.callbacks, self.edges, self.edges[1:], strict=False):
            done(scored[start:stop])
