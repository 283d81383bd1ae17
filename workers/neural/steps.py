"""How a net scores the pieces of a batch and then learns it, and the way to do so on a CPU."""

from typing import Protocol

import numpy as np

from foreword.protocol.messages import Ids, Probs
from foreword.protocol.trees import Tree
from foreword.workers.devices.base import Array
from foreword.workers.neural import scoring
from foreword.workers.neural.net import Net
from foreword.workers.stream_table import RowRuns


class Steps(Protocol):
    """Scores and learns for a `Net`. Every kind draws the same random numbers, and saves alike."""

    waiting: int
    """How many tokens of the next batch have been scored."""

    def score(self, runs: RowRuns, grams: Ids, learn: bool) -> Array:
        """Summarise the first slot of each row. To `learn`, add them to the batch, which has room.

        The columns are those of `softmax_summary`, and then any of `echoes`.
        """

    def finish_batch(self) -> None:
        """See that a full batch has been learnt, with its rehearsals, and start the next."""

    def train(self, ids: Ids, tags: Ids, rate: float, dropout: float, gate: bool) -> None:
        """Learn earlier tokens, and first teach them to the split's `gate`. Needs a `refresh`."""

    def refresh(self, touched: Ids | None = None, counts: Probs | None = None) -> None:
        """Update the prior, and what depends on the layers and `touched` slots (all, if None)."""

    def save(self) -> Tree:
        """Return the waiting tokens as `pending`, and the `split`, which has its share of them."""

    def load(self, tree: Tree) -> None: ...


class PlainSteps:
    """`Steps` that run kernel by kernel, on only the slots that they need."""

    def __init__(self, net: Net) -> None:
        self._net, self.waiting = net, 0
        self._pending: list[tuple[Array, Ids]] = []

    def score(self, runs: RowRuns, grams: Ids, learn: bool) -> Array:
        net, slots = self._net, grams[:, 0].copy()
        inputs, targets = scoring.advance(net, runs, grams)
        summary, split = scoring.summarise(net, net.model.query(inputs), targets, runs, slots)
        if learn:
            self._pending.append((inputs, grams))
            self.waiting += len(grams)
            if net.split and split:
                net.split.remember(split)
        return summary

    def finish_batch(self) -> None:
        net, schedule, touched = self._net, self._net.schedule, [np.empty(0, np.int32)]
        decayed = False
        if net.prior.has_choice:
            inputs, pieces = zip(*self._pending, strict=True)
            new = np.concatenate(pieces), scoring.stacked(net.device, inputs)
            touched.append(net.trainer.step(*new, net.pace, schedule.dropout))
            for _ in range(schedule.rehearsals):
                old = self._recall(*net.sample(), schedule.dropout)
                touched.append(net.trainer.step(*old, net.pace, schedule.dropout))
            net.trainer.update_whiteners()
            decayed = net.decay()
        self._pending, self.waiting = [], 0
        if net.split:
            net.split.learn(net.pace)
        touched += net.promote_and_move()
        changed = touched[-1] if len(touched) < 3 else np.unique(np.concatenate(touched))
        self.refresh(None if decayed else changed)

    def train(self, ids: Ids, tags: Ids, rate: float, dropout: float, gate: bool) -> None:
        net = self._net
        if gate and net.split:
            self.refresh()
            grams, inputs = self._recall(ids, tags, 0)
            query = net.model.query(inputs)
            net.split.remember(net.split.score(query, net.bias, grams[:, 0], False))
            net.split.learn(rate)
        net.trainer.step(*self._recall(ids, tags, dropout), rate, dropout)
        net.trainer.update_whiteners()

    def _recall(self, ids: Ids, tags: Ids, dropout: float) -> tuple[Ids, Array]:
        """Return the grams and inputs of earlier tokens, each given with its context."""
        net = self._net
        grams, context = net.earlier(ids, tags)
        return grams, net.model.recall(net.device.upload(context), net.trainer.mask(dropout))

    def refresh(self, touched: Ids | None = None, counts: Probs | None = None) -> None:
        net = self._net
        net.update_prior(counts)
        placed = None if touched is None else net.device.upload(touched)
        net.model.refresh(net.shortlist.size, placed)

    def save(self) -> Tree:
        net = self._net
        pending = [[net.device.download(inputs), grams] for inputs, grams in self._pending]
        return {"pending": pending, "split": net.split and net.split.save()}

    def load(self, tree: Tree) -> None:
        net = self._net
        self._pending = [(net.device.upload(inputs), grams) for inputs, grams in tree["pending"]]
        self.waiting = sum(len(grams) for _, grams in self._pending)
        if net.split:
            net.split.load(tree["split"])
