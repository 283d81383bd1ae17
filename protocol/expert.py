"""The interface between the engine and an expert, which is a model of the next word."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.errors import ProtocolError
from foreword.protocol.messages import Floats, Forget, Ids, Probs, Scores, Text, TrainBatch, no_tags
from foreword.protocol.spec import ExpertSpec, Outputs
from foreword.protocol.trees import Tree

_SCRATCH = -(2**62)
_LARGEST_LOG = 600.0
"""Keeps the ratio of two probabilities well within a float64."""


@dataclass(frozen=True)
class ExpertContext:
    """What a factory is told about the model that its expert joins."""

    name: str
    known: int
    """How many ids the vocabulary has, `UNKNOWN` and `LINE_END` included."""
    words: Sequence[str] = ()
    """The known words by id. Only an expert that `needs_text` gets them."""
    seed: int = 0
    device: str = "cpu"
    """`cpu`, `cuda`, or `auto` for a GPU if there is one."""
    pretokenized: bool = False
    in_worker: bool = False
    """Whether the process is its own. Numerical libraries are then limited to one thread."""
    fixed: bool = False
    """Whether the ids are a fixed alphabet, in which 0 and 1 are tokens like any other."""
    widths: Callable[[], Ids] | None = None
    """In the coordinator: returns each word's length, as `Alphabet.widths` describes it."""


@dataclass(frozen=True)
class TokenBatch:
    """The next tokens of one or more streams: `lengths[i]` of them from `streams[i]`, in turn."""

    streams: NDArray[np.int64]
    lengths: Ids
    ids: Ids
    tags: Ids = field(default_factory=no_tags)
    """Each token's part of speech, if a neural expert of the model uses them."""
    text: Text = field(default_factory=Text)
    """Empty unless the expert `needs_text`."""
    remember: bool = False
    """Whether tokens that are not learnt should still enter their own stream's caches."""

    @classmethod
    def of(
        cls, stream: int, ids: Ids, tags: Ids | None = None, text: Text | None = None
    ) -> "TokenBatch":
        """Make a batch of one stream."""
        streams, lengths = np.array([stream], np.int64), np.array([len(ids)], np.int32)
        return cls(streams, lengths, ids, no_tags() if tags is None else tags, text or Text())

    def runs(self) -> list[tuple[int, slice]]:
        """List each stream with its part of the batch. A stream may come more than once."""
        edges = pairwise([0, *accumulate(self.lengths.tolist())])
        return list(zip(self.streams.tolist(), (slice(*each) for each in edges), strict=True))

    def spelt(self, logs: Probs) -> Probs:
        """Turn natural log probabilities of the tokens' whole text into one column of `Scores`.

        The engine multiplies every expert's score for an unknown word by the probability of its
        spelling. An expert that `spells` has paid for that already, so it is divided out here.
        """
        return np.exp(np.clip(logs - self.text.spelling, -_LARGEST_LOG, _LARGEST_LOG))[:, None]


class Outlook(Protocol):
    """An expert's prediction, in a form that is weighed without writing out each column."""

    @property
    def signals(self) -> Floats: ...

    def add_to(self, weights: Probs, mixture: Probs) -> None:
        """Add the weighted sum of its columns to `mixture`, which is by id."""


class Prediction(NamedTuple):
    """The scores of some context, and the outlook after it."""

    context: Scores | None
    outlook: Outlook


class Expert(ABC):
    """A model of the next word. Its weights are shared, and each stream has a context of its own.

    Words get their ids in order of first sight. An id that is not yet known is scored as `UNKNOWN`;
    if it is learnt, it is the next id in line, and is known from then on. A stream starts when its
    number is first used. One with a negative number is temporary, and `save` should leave it out.
    """

    device = "cpu"
    """Where it runs, for reports."""

    @abstractmethod
    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        """Score each token given those before it, and only then, if `learn`, learn from it.

        The streams move on either way. How a text is cut into batches must not matter.
        """

    @abstractmethod
    def predict(self, stream: int) -> Scores:
        """Return a row of `probs` for each known id, and one row of `signals`. Change nothing.

        Each column sums to 1, has no zero, and holds what `score` would give that id next.
        """

    @abstractmethod
    def copy_stream(self, source: int, target: int) -> None:
        """Give `target` a copy of the context of `source`, which may not have started."""

    @abstractmethod
    def close_stream(self, stream: int) -> None:
        """Drop a stream's context, if it has one."""

    @abstractmethod
    def forget(self, request: Forget) -> None:
        """Renumber the words and fade the counts, for `--memory` and `--half-life`."""

    @abstractmethod
    def save(self) -> Tree:
        """Return a copy of the weights and the streams, as plain values and numpy arrays."""

    @abstractmethod
    def load(self, tree: Tree) -> None:
        """Become the expert that was saved. This is called at most once, before anything else."""

    def count_only(self, batch: TokenBatch) -> None:
        """Learn the text of `foreword train`, whose scores nobody needs."""
        self.score(batch, learn=True)

    def train_batch(self, request: TrainBatch) -> None:  # noqa: B027
        """Take steps of a training pass. Only the built-in neural experts get any."""

    def predict_after(self, context: TokenBatch) -> Scores:
        """Return the scores of `context` and then the prediction after it. Change nothing."""
        self.copy_stream(int(context.streams[0]), _SCRATCH)
        scratch = replace(context, streams=np.array([_SCRATCH], np.int64))
        parts = [self.score(scratch, learn=False)] if len(context.ids) else []
        parts.append(self.predict(_SCRATCH))
        self.close_stream(_SCRATCH)
        return joined(parts)


class BuiltInExpert(Expert):
    """Adds what the engine asks only of its own experts, so that others may use these names."""

    order = 0
    """The length of its longest n-grams, if it has any."""

    @property
    def counts(self) -> NDArray[np.integer] | None:
        """How often each id has come, if it keeps count."""
        return None

    def limit(self, memory: int, half_life: int, free: int) -> None:
        """Keep within the model's budget from now on. The first `free` ids are outside it."""

    def matches(self, ids: Ids) -> Sequence[int]:
        """Return the length of the longest n-gram that it has for each id, at least 1."""
        return [1] * len(ids)

    def overhear(self, batch: TokenBatch) -> None:
        """Learn what is cheap to learn from text that another server has learnt in full."""
        self.score(batch, learn=True)

    def share(self) -> Tree:
        """Return the weights that servers average, as `weights` describes them, if it has any."""
        return {}

    def shift(self, change: Tree) -> None:
        """Add a shift to those weights."""

    def forecast(self, stream: int, ids: Ids) -> Prediction | None:
        """Do as `predict_after` in a quicker form, or return None if there is none."""
        return None


def joined(parts: Sequence[Scores]) -> Scores:
    """Stack the rows of several `Scores`."""
    if len(parts) == 1:
        return parts[0]
    probs, signals = zip(*((each.probs, each.signals) for each in parts), strict=True)
    return Scores(np.concatenate(probs), np.concatenate(signals))


def renumbered(old: Ids, ids: Ids) -> Ids:
    """Translate old ids by the `ids` of a `Forget`. A value that stands for no word stays."""
    known = (old >= 0) & (old < len(ids))
    new = old.copy()
    new[known] = ids[old[known]]
    return new


def check_scores(
    scores: Scores, spec: ExpertSpec, outputs: Outputs, tokens: int, known: int = 0
) -> None:
    """Raise `ProtocolError` unless these could be the scores of so many tokens.

    With `known`, a prediction over that many ids must follow them.
    """
    probs = tokens + known, outputs.width
    signals = tokens + bool(known), len(outputs.signals)
    if (scores.probs.shape, scores.signals.shape) != (probs, signals):
        raise ProtocolError(f"its scores are of the wrong shape: expected {probs} and {signals}")
    within = (scores.probs > 0) & (scores.probs < (np.inf if spec.spells else 2))
    if not (within.all() and np.isfinite(scores.signals).all()):
        raise ProtocolError("its scores are not probabilities above 0, with finite signals")
