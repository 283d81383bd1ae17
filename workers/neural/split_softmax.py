"""A cheaper exact normaliser: one softmax over the commonest slots, and another over the rest.

A small gate says how likely the tail is beside the head. So every token needs the head's logits,
and only a token of the tail needs the others. The tail may be split again in the same way. The
model still learns as if its softmax were one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from foreword.protocol.messages import Floats, Ids, Probs
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE
from foreword.workers.devices.base import Array
from foreword.workers.kernels.tiles import WIDTH, exp, full, load, store, sub
from foreword.workers.neural.base import Model, Weights
from foreword.workers.neural.prior import Prior

RATE = 0.02
_LEAST = -60.0


class Softmax(NamedTuple):
    """What the mixer and the echo are told of one distribution over slots."""

    top: float
    """The highest probability in the head."""
    entropy: float
    log_total: float


class Split(NamedTuple):
    """The result of scoring some tokens with a split softmax."""

    summary: Array
    """As `softmax_summary` gives, with the tail's entropy and total taken to be as expected."""
    log_tail: Array
    """The log probability of the whole tail."""
    features: Array
    """The inputs of the gate."""
    in_tail: Array
    """1 for each token that fell in the tail."""
    inner: "Split | None"
    """The result for the tokens of the tail, if the tail is split too."""


class SplitSoftmax:
    """A softmax over the slots from `first` on, whose parts end at `edges`.

    `refresh` must come first, and after any change to the prior.
    """

    def __init__(self, model: Model, edges: Sequence[int], first: int = 0) -> None:
        self._model, self._device, self.first, self.head = model, model.device, first, edges[0]
        self.inputs = model.query_width + 3
        """How many numbers the gate reads."""
        self._gate = Weights(self._device, np.zeros((self.inputs, 1)), RATE)
        self.pending: list[tuple[Array, Array]] = []
        """The gate's inputs and errors, for the next `learn`."""
        self._inner = SplitSoftmax(model, edges[1:], self.head) if edges[1:] else None

    @property
    def levels(self) -> "list[SplitSoftmax]":
        """This split, then that of its tail, and so on."""
        return [self, *(self._inner.levels if self._inner else ())]

    @property
    def edges(self) -> list[int]:
        """The edges that have slots beyond them so far."""
        if self._size <= self.head:
            return []
        return [self.head, *(self._inner.edges if self._inner else ())]

    def refresh(self, prior: Prior) -> None:
        self._size = len(prior.logs)
        if self._size > self.head:
            self.log_share, self.entropy = map(np.float32, prior.tail(self.head))
        if self._inner:
            self._inner.refresh(prior)

    def _summary(self, query: Array, bias: Array, rows: slice, targets: Ids) -> Array:
        logits, placed = (
            self._model.logits_of(query, rows),
            self._device.upload(targets - rows.start),
        )
        return self._device.softmax_summary(logits, bias[rows], placed)

    def gated(
        self, query: Array, own: Array, log_share: Array, tail_entropy: Array
    ) -> tuple[Array, Array, Array]:
        """Return the first three fields of a `Split`, as if every token fell in the head.

        `own` is the summary of the head alone, and the last two describe the tail in the prior.
        """
        device, xp = self._device, self._device.xp
        ones = xp.ones((len(own), 1), np.float32)
        features = xp.concatenate([query, own[:, 3:], own[:, 2:3] / 2 - 2, ones], axis=1)
        odds = device.product(features, self._gate.values)[:, 0] + log_share - own[:, 3]
        odds = xp.clip(odds, _LEAST, -_LEAST)
        log_head = -xp.log(1 + xp.exp(odds))
        log_tail = odds + log_head
        entropy = xp.exp(log_head) * (own[:, 2] - log_head)
        entropy += xp.exp(log_tail) * (tail_entropy - log_tail)
        columns = own[:, 0] + log_head, own[:, 1] + log_head, entropy, own[:, 3] - log_head
        return xp.concatenate([each[:, None] for each in columns], axis=1), log_tail, features

    def score(self, query: Array, bias: Array, slots: Ids, of_tail: bool = True) -> Split:
        """Score tokens. Without `of_tail`, only as far as the gate needs in order to learn."""
        device, head = self._device, self.head
        own = self._summary(query, bias, slice(self.first, head), np.minimum(slots, head - 1))
        summary, log_tail, features = self.gated(query, own, self.log_share, self.entropy)
        far, inner = np.flatnonzero(slots >= head).astype(np.int32), None
        logs, placed = summary[:, 0], device.upload(far)
        if len(far) and self._inner and self._inner.edges:
            inner = self._inner.score(query[placed], bias, slots[far], of_tail)
            logs[placed] = inner.summary[:, 0] + log_tail[placed]
        elif len(far) and of_tail:
            tail = self._summary(query[placed], bias, slice(head, self._size), slots[far])
            logs[placed] = tail[:, 0] + log_tail[placed]
        in_tail = device.upload((slots >= head).astype(np.float32))
        return Split(summary, log_tail, features, in_tail, inner)

    def distribution(self, query: Floats, logits: Floats, out: Probs, share: float = 1) -> Softmax:
        """Fill its slots of `out` with `share` times one query's softmax, as `score` would give it.

        The arguments are on the host. `logits` are those of all slots, with their biases.
        """
        own = slice(self.first, self.head)
        head, gate = softmax(logits[own], out[own]), self._device.download(self._gate.values)[:, 0]
        by_total, by_entropy, bias = gate[-3:].tolist()
        odds = float(query.dot(gate[:-3])) + by_entropy * (head.entropy / 2 - 2) + bias
        odds += float(self.log_share) + (by_total - 1) * head.log_total
        odds = min(max(odds, _LEAST), -_LEAST)
        log_head = -math.log1p(math.exp(odds))
        of_head, of_tail = math.exp(log_head), math.exp(odds + log_head)
        out[own] *= share * of_head
        if self._inner and self._inner.edges:
            self._inner.distribution(query, logits, out, share * of_tail)
        else:
            softmax(logits[self.head :], out[self.head :], share * of_tail)
        entropy = of_head * head.entropy + of_tail * (float(self.entropy) - odds) - log_head
        return Softmax(head.top * of_head, entropy, head.log_total - log_head)

    def remember(self, split: Split) -> None:
        """Keep scored tokens for the next `learn`."""
        errors = self._device.xp.exp(split.log_tail) - split.in_tail
        self.pending.append((split.features, errors))
        if self._inner and split.inner:
            self._inner.remember(split.inner)

    def learn(self, pace: Array | float) -> None:
        if self.pending:
            features, errors = map(self._device.xp.concatenate, zip(*self.pending, strict=True))
            self._gate.step(self._device.matmul(features.T, errors[:, None]), pace)
            self.pending.clear()
        if self._inner:
            self._inner.learn(pace)

    def save(self) -> Tree:
        pending = [[*map(self._device.download, each)] for each in self.pending]
        inner = self._inner and self._inner.save()
        return {"gate": self._gate.save(), "pending": pending, "inner": inner}

    def load(self, tree: Tree) -> None:
        self._gate.load(tree["gate"])
        upload = self._device.upload
        self.pending = [(upload(features), upload(errors)) for features, errors in tree["pending"]]
        if self._inner:
            self._inner.load(tree["inner"])


def softmax(logits: Floats, out: Probs, share: float = 1.0) -> Softmax:
    """Fill `out` with `share` times the softmax of one row of logits on the host. None is 0."""
    return Softmax(*_softmax(logits, out, share))


@numba.njit(cache=CACHE, fastmath=True)
def _softmax(logits: Floats, out: Probs, share: float) -> tuple[float, float, float]:
    terms, top = np.full(len(logits) + WIDTH, np.float32(-1e30)), np.float32(-1e30)
    for i in range(len(logits)):
        terms[i], top = logits[i], max(top, logits[i])
    for i in range(0, len(logits), WIDTH):
        store(terms, i, exp(sub(load(terms, i), full(top))))
    total = moment = 0.0
    for i in range(len(logits)):
        total, moment = total + terms[i], moment + terms[i] * (logits[i] - top)
    for i in range(len(logits)):
        out[i] = terms[i] * (share / total)
    return 1 / total, np.log(total) - moment / total, top + np.log(total)
