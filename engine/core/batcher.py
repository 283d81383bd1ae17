"""Gathering the words of several streams into one batch, and handing each its scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from foreword.engine.core.scored import Scored
from foreword.protocol.messages import Ids

OnScored = Callable[[Scored], None] | None


@dataclass
class Batch:
    """Runs of words, one after another, that are all to be learnt or all only scored."""

    learn: bool = True
    words: Sequence[str] = ()
    written: list[str] = field(default_factory=list)
    """The words with the spaces before them, if an expert needs that."""
    tags: list[Ids] = field(default_factory=list)
    streams: list[int] = field(default_factory=list)
    edges: list[int] = field(default_factory=lambda: [0])
    """Where each run starts in `words`, and where the last ends."""
    callbacks: list[OnScored] = field(default_factory=list)
    _joined: list[str] = field(default_factory=list)

    def add(
        self, stream: int, words: Sequence[str], written: list[str], tags: Ids, done: OnScored
    ) -> None:
        if not self.streams:
            self.words = words  # A run alone is not copied, and so `Spans` make no strings.
        else:
            self._joined = self._joined or [*self.words]
            self._joined += words
            self.words = self._joined
        self.written += written
        self.tags.append(tags)
        self.streams.append(stream)
        self.edges.append(len(self.words))
        self.callbacks.append(done)

    def deliver(self, scored: Scored) -> None:
        """Pass each run's part of the batch's scores to its callback."""
        for done, start, stop in zip(self.callbacks, self.edges, self.edges[1:], strict=False):
            if done:
                done(scored[start:stop])
