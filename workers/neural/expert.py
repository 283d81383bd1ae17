"""Runs a neural model as an expert: cuts messages into batches, predicts, saves and loads."""

import json
import math

import numpy as np

from foreword.protocol.expert import ExpertContext, TokenBatch, joined
from foreword.protocol.messages import UNKNOWN, Floats, Forget, Ids, Probs, Scores, TrainBatch
from foreword.protocol.trees import Tree
from foreword.workers.neural import context_cache, scoring, sharing
from foreword.workers.neural.base import Model
from foreword.workers.neural.net import Net
from foreword.workers.neural.recorded_steps import RecordedSteps
from foreword.workers.neural.rehearsal import NOWHERE
from foreword.workers.neural.settings import Schedule
from foreword.workers.neural.split_softmax import softmax
from foreword.workers.neural.steps import PlainSteps, Steps
from foreword.workers.neural.stream_state import NeuralStates
from foreword.workers.stream_table import SPARE, RowRuns, TabledExpert

_GATE_PERIOD = 8
"""Steps of a training pass for each one of a split softmax's gate."""
_NEXT = np.array([UNKNOWN], np.int32)
"""Stands in for the id, and the slot, of the token that is being predicted."""


class NeuralExpert(TabledExpert):
    """An expert that scores with a neural `Model`, and trains it after each batch."""

    states: NeuralStates

    def __init__(
        self, model: Model, rng: np.random.Generator, schedule: Schedule, context: ExpertContext
    ) -> None:
        self.model, self.device = model, model.device.name
        self._net = net = Net(model, rng, schedule, context)
        self.states, self._shortlist = net.states, net.shortlist
        self._device, self._schedule = model.device, schedule
        recorder = self._device.recorder()
        self._steps: Steps = RecordedSteps(net, recorder) if recorder else PlainSteps(net)
        self._steps.refresh()

    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        ids, runs, steps = batch.ids, self.states.runs(batch), self._steps
        if not len(ids):
            return _scores(np.empty((0, 6 if self._schedule.echo else 4), np.float32), np.empty(0))
        tags = _padded_tags(batch.tags, ids)
        shares, summaries, start = [], [], 0
        while start < len(ids):
            at = slice(start, start + self._schedule.batch - learn * steps.waiting)
            slots, share = self._shortlist.read(ids[at], learn)
            parts = runs.clipped(start, at.stop)
            self._remember(parts, ids[at], tags[at], learn)
            summaries.append(steps.score(parts, self._grams(parts, slots, tags[at]), learn))
            shares.append(share)
            if (start := at.stop) >= len(ids):
                fetched = self._device.fetch(scoring.stacked(self._device, summaries))
            if steps.waiting == self._schedule.batch:
                steps.finish_batch()
        return _scores(fetched(), np.concatenate(shares))

    def predict_after(self, context: TokenBatch) -> Scores:
        net, rows, download, slots = self._net, len(context.ids), self._device.download, _NEXT
        if rows:
            slots, shares = self._shortlist.read(np.append(context.ids, _NEXT), learn=False)
        runs = self.states.spare(int(context.streams[0]), rows + 1)
        inputs, targets = scoring.advance(net, runs, self._grams(runs, slots, context.tags))
        query, before = self.model.query(inputs), []
        if rows:
            read = query[:-1], targets[:-1], runs.clipped(0, rows), slots[:-1]
            before.append(_scores(download(scoring.summarise(net, *read)[0]), shares[:-1]))
        logits = download(self.model.logits_of_one(query[-1], self._shortlist.size) + net.bias)
        split, probs = net.active_split, np.empty(len(logits))
        own = (
            split.distribution(download(query[-1]), logits, probs)
            if split
            else softmax(logits, probs)
        )
        columns, signals = [probs], [own.top, own.entropy / 4 - 1]
        if self._schedule.echo:
            recent = self.states.echoes.values[SPARE], context_cache.fading(self._schedule.echo)
            echo, total = context_cache.distribution(
                *recent, probs, own.log_total, logits, net.prior.logs
            )
            columns.append(echo)
            signals.append(math.log1p(total / context_cache.PRIOR) - 2)
        after = Scores(self._shortlist.expand(columns), np.array([signals], np.float32))
        return joined([*before, after])

    def count_only(self, batch: TokenBatch) -> None:
        ids = batch.ids
        self._shortlist.read(ids, learn=True)
        self._remember(self.states.runs(batch), ids, _padded_tags(batch.tags, ids), learn=True)
        self._net.promote_and_move()
        self._steps.refresh()

    def overhear(self, batch: TokenBatch) -> None:
        """Count the words, so that they earn the slots that they have on the other servers."""
        self._shortlist.count(batch.ids)

    def share(self) -> Tree:
        return sharing.share(self._net)

    def shift(self, change: Tree) -> None:
        self._net.promote_and_move()
        sharing.shift(self._net, change)
        self._steps.refresh()

    def train_batch(self, request: TrainBatch) -> None:
        ids = request.grams.reshape(request.rows, -1)
        tags = _padded_tags(request.tags, request.grams).reshape(ids.shape)
        net, batch = self._net, self._schedule.batch
        for start in range(0, len(ids) if net.prior.has_choice else 0, batch):
            at = slice(start, start + batch)
            gate = bool(net.active_split) and not start % (_GATE_PERIOD * batch)
            self._steps.train(ids[at], tags[at], request.rate, request.dropout, gate)
        net.pace = self._schedule.trained_rate
        net.trainer.decay(lambda: request.decay)
        self._steps.refresh()

    def forget(self, request: Forget) -> None:
        """Renumber words and fade counts. A freed slot keeps its weights for its next word."""
        self._shortlist.forget(request)
        if len(request.ids):
            if self._net.rehearsal:
                self._net.rehearsal.renumber(request.ids)
            self.states.vacate(self._shortlist.vacant())
        self._steps.refresh(np.empty(0, np.int32))

    def save(self) -> Tree:
        model, net = self.model, self._net
        own = {
            "weights": {name: each.save() for name, each in (model.tables | model.layers).items()},
            "whiteners": {name: each.save() for name, each in net.trainer.whiteners.items()},
            "pace": net.pace,
            "decay": net.trainer.owed_decay,
            "shortlist": self._shortlist.save(),
            "prior_counts": net.prior.counts,
            "generator": json.dumps(net.rng.bit_generator.state),  # It has 128-bit numbers.
            "past": net.rehearsal and net.rehearsal.save(),
        }
        return self.states.save() | own | self._steps.save()

    def load(self, tree: Tree) -> None:
        net = self._net
        for name, each in (self.model.tables | self.model.layers).items():
            each.load(tree["weights"][name])
        for name, whitener in net.trainer.whiteners.items():
            whitener.load(tree["whiteners"][name])
        net.pace, net.trainer.owed_decay = tree["pace"], tree["decay"]
        self._shortlist.load(tree["shortlist"])
        net.rng.bit_generator.state = json.loads(tree["generator"])
        self.states.load(tree)
        if net.rehearsal:
            net.rehearsal.load(tree["past"])
        self._steps.load(tree)
        self._steps.refresh(counts=tree["prior_counts"])

    def _remember(self, runs: RowRuns, ids: Ids, tags: Ids, learn: bool) -> None:
        """Add learnt tokens to the rehearsal buffer. Unlearnt ones break a stream's chain."""
        rehearsal, places = self._net.rehearsal, self.states.places.values
        if rehearsal and learn:
            rehearsal.add(ids, tags, runs, places)
        elif rehearsal:
            places[runs.rows[np.diff(runs.edges) > 0]] = NOWHERE

    def _grams(self, runs: RowRuns, slots: Ids, tags: Ids) -> Ids:
        """Return each slot with its context, and advance the streams' recent words and tags."""
        grams = self.states.grams(runs, slots)
        if not self.model.tags:
            return grams
        return self._net.with_tags(grams, self.states.tag_grams(runs, _padded_tags(tags, slots)))


def _padded_tags(tags: Ids, ids: Ids) -> Ids:
    """Return a tag for each of `ids`, with 0 where there is none."""
    filled = np.zeros(len(ids), np.int32)
    filled[: len(tags)] = tags
    return filled


def _scores(summary: Floats, shares: Probs) -> Scores:
    """Turn a summary into `Scores`. Signals, scaled to about 1: top, entropy, echo weight."""
    probs, signals = [_probabilities(summary[:, 0])], [np.exp(summary[:, 1]), summary[:, 2] / 4 - 1]
    if summary.shape[1] > 4:
        probs.append(context_cache.smoothed(summary[:, 4], summary[:, 5], probs[0]))
        signals.append(np.log1p(summary[:, 5] / context_cache.PRIOR) - 2)
    return Scores(np.column_stack(probs) * shares[:, None], np.column_stack(signals))


def _probabilities(logs: Floats) -> Probs:
    """Turn logs into probabilities that are never zero, however sure the model was."""
    return np.exp(np.maximum(logs, -200).astype(np.float64))
