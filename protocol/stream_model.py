"""A shorter way to write an expert, which the n-gram models use: the streams are kept for it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from foreword.protocol.expert import Expert, TokenBatch
from foreword.protocol.messages import Close, Copy, Forget, Ids, Read, Request, Scores
from foreword.protocol.trees import Tree

State = TypeVar("State")
Runs = Sequence[tuple[State, slice]]
"""Streams' states, each with its part of a batch. The parts follow on and cover the batch."""


class StreamModel(Protocol[State]):
    """An `Expert` that is handed each stream's `State`, which is a dataclass of arrays."""

    def start(self) -> State:
        """Return the state of a stream that has read nothing."""

    def read(self, runs: Runs[State], ids: Ids, learn: bool) -> Scores:
        """Do as `Expert.score`, and advance the states."""

    def predict(self, state: State, ids: Ids) -> Scores:
        """Do as `Expert.predict_after`. This may change `state`, which is a copy."""

    def forget(self, states: Sequence[State], request: Forget) -> None:
        """Do as `Expert.forget`, given every stream's state."""

    def save(self, states: Sequence[State]) -> Tree:
        """Return a copy of the weights and of `states`, the same for every device."""

    def load(self, tree: Tree) -> list[State]:
        """Become the model that was saved, and return its states."""


def copied(state: State) -> State:
    return type(state)(*(array.copy() for array in vars(state).values()))


class States(defaultdict[int, State]):
    """The states of the streams, by number. A stream starts when it is first used."""

    def runs(self, batch: TokenBatch | Read) -> Runs[State]:
        """Pair each run of a batch with its stream's state."""
        runs, start = [], 0
        for stream, length in zip(batch.streams.tolist(), batch.lengths.tolist(), strict=True):
            runs.append((self[stream], slice(start, start + length)))
            start += length
        return runs

    def spare(self, stream: int) -> State:
        """Return a copy of a stream's state, without starting the stream."""
        assert self.default_factory
        return copied(self[stream]) if stream in self else self.default_factory()

    def change(self, request: Request) -> None:
        """Carry out a `Copy` or a `Close`, and ignore any other request."""
        if isinstance(request, Copy) and request.source in self:
            self[request.target] = copied(self[request.source])
        elif isinstance(request, Copy | Close):
            self.pop(request.target if isinstance(request, Copy) else request.stream, None)


class StreamExpert(Expert):
    """Makes an `Expert` of a `StreamModel`."""

    def __init__(self, model: StreamModel[Any]) -> None:
        self.model, self.states = model, States[Any](model.start)

    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        return self.model.read(self.states.runs(batch), batch.ids, learn)

    def predict(self, stream: int) -> Scores:
        return self.predict_after(TokenBatch.of(stream, np.empty(0, np.int32)))

    def predict_after(self, context: TokenBatch) -> Scores:
        return self.model.predict(self.states.spare(int(context.streams[0])), context.ids)

    def copy_stream(self, source: int, target: int) -> None:
        self.states.change(Copy(source, target))

    def close_stream(self, stream: int) -> None:
        self.states.pop(stream, None)

    def forget(self, request: Forget) -> None:
        self.model.forget(list(self.states.values()), request)

    def save(self) -> Tree:
        return self.model.save(list(self.states.values())) | {"streams": list(self.states)}

    def load(self, tree: Tree) -> None:
        self.states.update(zip(tree["streams"], self.model.load(tree), strict=True))
