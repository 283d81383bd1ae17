"""What every expert promises, and the host that keeps one's streams."""

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from foreword.protocol.messages import (
    Close,
    Copy,
    CountOnly,
    Done,
    Forget,
    Ids,
    Predict,
    Read,
    Request,
    Save,
    Scores,
    TrainBatch,
)
from foreword.protocol.trees import Tree

State = TypeVar("State")
Runs = Sequence[tuple[State, slice]]
"""Streams' states, each with its part of a message. The parts follow on and cover the message."""
Reply = Scores | Done | Tree


class Expert(Protocol[State]):
    """A model of the next id. Weights are shared; a `State`, a dataclass of arrays, is a stream's.

    Ids are given out in order of first sight. The id just past the known ones is a new word: it is
    scored as `UNKNOWN`, and known once it has been learnt.
    """

    def start(self) -> State:
        """The state of a stream that has read nothing."""

    def read(self, runs: Runs[State], ids: Ids, learn: bool) -> Scores:
        """Score each id given those before it, and only then, if `learn`, learn from it.

        Advances the states. The result does not depend on how the ids are split over calls.
        """

    def predict(self, state: State, ids: Ids) -> Scores:
        """What `read` gives `ids` unlearnt, and then what it would give each known id.

        Each column of that second part sums to 1. Changes nothing but `state`.
        """

    def forget(self, states: Sequence[State], request: Forget) -> None:
        """`states` are all that there are. Afterwards the known ids are the new ones."""

    def save(self, states: Sequence[State]) -> Tree:
        """A copy of all that has been learnt, and of `states`, the same for every device."""

    def load(self, tree: Tree) -> list[State]:
        """Become the expert that was saved. Returns its states."""


@runtime_checkable
class Trainable(Expert[State], Protocol[State]):
    """A neural expert. It may look at the tags of earlier tokens, and can be trained in passes."""

    def read(self, runs: Runs[State], ids: Ids, learn: bool, tags: Ids | None = None) -> Scores: ...

    def predict(self, state: State, ids: Ids, tags: Ids | None = None) -> Scores: ...

    def count_only(self, state: State, ids: Ids, tags: Ids) -> None: ...

    def train_batch(self, request: TrainBatch) -> None: ...


def joined(parts: Sequence[Scores]) -> Scores:
    if len(parts) == 1:
        return parts[0]
    probs, signals = zip(*((each.probs, each.signals) for each in parts), strict=True)
    return Scores(np.concatenate(probs), np.concatenate(signals))


def renumbered(old: Ids, ids: Ids) -> Ids:
    """By the `ids` of a `Forget`. What stands for no word stays as it is."""
    known = (old >= 0) & (old < len(ids))
    new = old.copy()
    new[known] = ids[old[known]]
    return new


class States(defaultdict[int, State]):
    """The states of the streams, by number. A stream starts when it is first used."""

    def runs(self, request: Read) -> Runs[State]:
        parts = (slice(*each) for each in pairwise([0, *accumulate(request.lengths.tolist())]))
        return list(zip(map(self.__getitem__, request.streams.tolist()), parts, strict=True))

    def spare(self, stream: int) -> State:
        """A copy, which leaves a stream that has not started as it is."""
        assert self.default_factory
        return copied(self[stream]) if stream in self else self.default_factory()

    def change(self, request: Request) -> None:
        """Carry out a `Copy` or a `Close`."""
        if isinstance(request, Copy) and request.source in self:
            self[request.target] = copied(self[request.source])
        elif isinstance(request, Copy | Close):
            self.pop(request.target if isinstance(request, Copy) else request.stream, None)


def copied(state: State) -> State:
    return type(state)(*(array.copy() for array in vars(state).values()))


class Host(Protocol):
    """An expert in this process or behind a socket."""

    replies: deque[Reply]
    """One for each request, in order. The caller takes them away."""

    @property
    def absent(self) -> bool:
        """Whether its replies will be too late to wait for."""

    def submit(self, request: Request) -> None: ...


class LocalHost:
    """Runs an expert in this process, from the start or from its reply to `Save`."""

    absent = False

    def __init__(self, expert: Expert[Any], saved: Tree | None = None) -> None:
        self._expert, self._states = expert, States[Any](expert.start)
        self._neural = expert if isinstance(expert, Trainable) else None
        self.replies: deque[Reply] = deque()
        if saved:
            self._states.update(zip(saved["streams"], expert.load(saved), strict=True))

    def save(self) -> Tree:
        return self._expert.save(list(self._states.values())) | {"streams": list(self._states)}

    def submit(self, request: Request) -> None:
        self.replies.append(self._answer(request))

    def _answer(self, request: Request) -> Reply:
        expert, neural, states = self._expert, self._neural, self._states
        if isinstance(request, Read):
            asked = states.runs(request), request.ids, request.learn
            return neural.read(*asked, request.tags) if neural else expert.read(*asked)
        if isinstance(request, Predict):
            after = states.spare(request.stream), request.ids
            return neural.predict(*after, request.tags) if neural else expert.predict(*after)
        if isinstance(request, Save):
            return self.save()
        if isinstance(request, CountOnly) and neural:
            neural.count_only(states[request.stream], request.ids, request.tags)
        elif isinstance(request, CountOnly):
            expert.read([(states[request.stream], slice(None))], request.ids, learn=True)
        elif isinstance(request, TrainBatch) and neural:
            neural.train_batch(request)
        elif isinstance(request, Forget):
            expert.forget(list(states.values()), request)
        else:
            states.change(request)
        return Done()
