"""A cheaper exact normaliser: one softmax over the commonest slots, and another over the rest.

A small gate says how likely the tail is beside the head. So every token needs the head's logits,
and only a token of the tail needs the others. The model still learns as if its softmax were one.
"""

from typing import NamedTuple

import numpy as np

from foreword.protocol.messages import Floats, Ids, Probs
from foreword.protocol.trees import Tree
from foreword.workers.devices.base import Array
from foreword.workers.neural.base import Model, Weights

RATE = 0.02
_LEAST = -60.0


class Split(NamedTuple):
    """The result for some tokens."""

    summary: Array
    """As `softmax_summary` gives, with the tail's entropy and total taken to be as expected."""
    log_tail: Array
    """The log probability of the whole tail."""
    features: Array
    """What the gate read."""


class SplitSoftmax:
    """The head is the first `head` slots. `refresh` must come first, and after any change."""

    def __init__(self, model: Model, head: int) -> None:
        self._model, self._device, self.head = model, model.device, head
        self._gate = Weights(self._device, np.zeros((model.query_width + 3, 1)), RATE)
        self._pending: list[tuple[Array, Array]] = []

    def refresh(self, prior: Floats, bias: Array) -> None:
        self._bias = bias
        shares = np.exp(prior[self.head :].astype(np.float64))
        if total := shares.sum():
            self._log_share = np.float32(np.log(total))
            self._entropy = np.float32(np.log(total) - shares @ prior[self.head :] / total)

    def _summary(self, query: Array, rows: slice, targets: Ids) -> Array:
        logits, placed = self._model.logits_of(query, rows), self._device.upload(targets)
        return self._device.softmax_summary(logits, self._bias[rows], placed)

    def score(self, query: Array, slots: Ids, of_tail: bool = True) -> Split:
        """Score tokens. Without `of_tail`, only as far as the gate needs in order to learn."""
        device, xp, head = self._device, self._device.xp, self.head
        summary = self._summary(query, slice(0, head), np.minimum(slots, head - 1))
        ones = xp.ones((len(slots), 1), np.float32)
        features = xp.concatenate([query, summary[:, 3:], summary[:, 2:3] / 2 - 2, ones], axis=1)
        odds = device.product(features, self._gate.values)[:, 0] + self._log_share - summary[:, 3]
        odds = xp.clip(odds, _LEAST, -_LEAST)
        log_head = -xp.log(1 + xp.exp(odds))
        log_tail = odds + log_head
        logs = summary[:, 0] + log_head
        if of_tail and len(far := np.flatnonzero(slots >= head).astype(np.int32)):
            placed = device.upload(far)
            tail = self._summary(query[placed], slice(head, len(self._bias)), slots[far] - head)
            logs[placed] = tail[:, 0] + log_tail[placed]
        entropy = xp.exp(log_head) * (summary[:, 2] - log_head)
        entropy += xp.exp(log_tail) * (self._entropy - log_tail)
        columns = logs, summary[:, 1] + log_head, entropy, summary[:, 3] - log_head
        return Split(
            xp.concatenate([each[:, None] for each in columns], axis=1), log_tail, features
        )

    def distribution(self, logs: Floats, log_tail: float) -> Probs:
        """Turn all slots' logits, less the summary's log total, into log probabilities."""
        whole = logs.astype(np.float64)
        tail = whole[self.head :]
        tail -= tail.max()
        tail += log_tail - np.log(np.exp(tail).sum())
        return whole

    def remember(self, split: Split, slots: Ids) -> None:
        """Keep scored tokens for the next `learn`."""
        came = self._device.upload((slots >= self.head).astype(np.float32))
        self._pending.append((split.features, self._device.xp.exp(split.log_tail) - came))

    def learn(self, pace: float) -> None:
        if self._pending:
            features, errors = map(self._device.xp.concatenate, zip(*self._pending, strict=True))
            self._gate.step(features.T @ errors[:, None], pace)
            self._pending.clear()

    def save(self) -> Tree:
        pending = [[*map(self._device.download, each)] for each in self._pending]
        return {"gate": self._gate.save(), "pending": pending}

    def load(self, tree: Tree) -> None:
        self._gate.load(tree["gate"])
        upload = self._device.upload
        self._pending = [(upload(features), upload(errors)) for features, errors in tree["pending"]]
