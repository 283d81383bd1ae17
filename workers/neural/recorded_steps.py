"""Scores each piece of a batch in one launch. The last piece's launch also learns the batch."""

from functools import partial

import numpy as np

from foreword.protocol.messages import Ids, Probs
from foreword.protocol.trees import Tree
from foreword.workers.devices.base import Array, Recorder
from foreword.workers.neural.net import Net
from foreword.workers.neural.whole_step import WholeStep
from foreword.workers.stream_table import RowRuns


class RecordedSteps:
    """`Steps` for a device that records them.

    Reading has three forms, whatever the streams and messages: a whole batch, a batch's last piece,
    and any other piece. The recordings refer to the `WholeStep` and never to this, so that their
    memory is freed as soon as the expert is dropped.
    """

    def __init__(self, net: Net, recorder: Recorder) -> None:
        self._net, self._recorder, self._step = net, recorder, WholeStep(net)
        self.waiting = 0
        self._grams: list[Ids] = []
        self._capacity = 0
        """How many streams the states' array held when the steps were recorded."""

    def score(self, runs: RowRuns, grams: Ids, learn: bool) -> Array:
        net, step = self._net, self._step
        if (capacity := len(net.states.running(runs).states)) != self._capacity:
            self._recorder.forget()
            self._capacity = capacity
        step.give_piece(runs, grams, self.waiting)
        if learn:
            self._grams.append(grams)
            self.waiting += len(grams)
        if last := self.waiting == net.schedule.batch and net.prior.has_choice:
            step.give_batch(np.concatenate(self._grams), net.pace)
        form = last and len(grams) == self.waiting, last
        return self._recorder.run(("read", *form), partial(step.read, *form))[: len(grams)]

    def finish_batch(self) -> None:
        if not self._net.prior.has_choice:  # Or else the last launch has done this too.
            self._net.promote_and_move()
        self._grams, self.waiting = [], 0
        self._net.update_prior()

    def train(self, ids: Ids, tags: Ids, rate: float, dropout: float, gate: bool) -> None:
        grams, context = self._net.earlier(ids, tags)
        self._step.give_batch(grams, rate, context)
        form = "train", context.shape, dropout, gate
        self._recorder.run(form, partial(self._step.train, dropout, gate))

    def refresh(self, touched: Ids | None = None, counts: Probs | None = None) -> None:
        self._net.update_prior(counts)
        self._net.model.refresh(self._net.model.settings.slots, None)

    def save(self) -> Tree:
        net, step, pending = self._net, self._step, []
        if self.waiting:
            inputs, *lessons = (each.rows[: self.waiting] for each in step.kept)
            pending.append([net.device.download(inputs), np.concatenate(self._grams)])
            step.split.hand_over(lessons)
        tree = {"pending": pending, "split": net.split and net.split.save()}
        step.split.take_back()
        return tree

    def load(self, tree: Tree) -> None:
        net, step = self._net, self._step
        self._recorder.forget()
        self._grams = [grams for _, grams in tree["pending"]]
        self.waiting = sum(map(len, self._grams))
        if net.split:
            net.split.load(tree["split"])
        inputs = [net.device.upload(each) for each, _ in tree["pending"]]
        for kept, pieces in zip(step.kept, [inputs, *step.split.take_back()], strict=True):
            kept.load(pieces)
