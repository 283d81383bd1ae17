"""Runs a neural model as an expert: keeps its shortlist and stream states, and schedules steps."""

import json
import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from foreword.protocol.expert import ExpertContext, TokenBatch, joined
from foreword.protocol.messages import UNKNOWN, Floats, Forget, Ids, Probs, Scores, TrainBatch
from foreword.protocol.trees import Tree
from foreword.workers.devices.base import Array
from foreword.workers.neural import context_cache
from foreword.workers.neural.base import Model
from foreword.workers.neural.prior import Prior
from foreword.workers.neural.rehearsal import NOWHERE, RehearsalBuffer
from foreword.workers.neural.settings import Schedule
from foreword.workers.neural.shortlist import Shortlist
from foreword.workers.neural.split_softmax import Split, SplitSoftmax, softmax
from foreword.workers.neural.stream_state import NeuralStates
from foreword.workers.neural.train_step import TrainStep
from foreword.workers.neural.whole_step import WholeStep, is_whole
from foreword.workers.stream_table import SPARE, RowRuns, TabledExpert

_MAX_PENDING_DECAY = 0.01
"""Weight decay builds up to this before it is applied, which takes a pass over all the weights."""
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
        self.states = NeuralStates(model, schedule.echo)
        self._device, self._rng, self._schedule = model.device, rng, schedule
        self._shortlist = Shortlist(model.settings.slots, context.known, context.fixed)
        self._prior = Prior(model.settings.slots, schedule.noise_power)
        self._trainer = TrainStep(model, rng, schedule, self._prior)
        self._pending: list[tuple[Array, Ids]] = []
        self._tokens_until_update = schedule.batch
        self._rate_scale = 1.0
        self._pending_decay = 0.0
        self._tag_reach = model.tags.reach if model.tags else 0
        self._rehearsal: RehearsalBuffer | None = None
        if schedule.rehearsals:
            self._rehearsal = RehearsalBuffer(schedule.memory, bool(model.tags))
        self._fading = self._device.upload(context_cache.fading(schedule.echo))
        edges = [each for each in (schedule.head, schedule.middle) if each]
        self._split = SplitSoftmax(model, edges) if schedule.head else None
        self._whole: WholeStep | None = None
        if is_whole(model, schedule) and (record := self._device.recorder()):
            self._whole = WholeStep(model, record, self._trainer, self._prior, self._fading)
        self._refresh()

    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        ids, runs = batch.ids, self.states.runs(batch)
        if not len(ids):
            return _scores(np.empty((0, 6 if self._schedule.echo else 4), np.float32), np.empty(0))
        tags = _padded_tags(batch.tags, ids)
        shares, summaries, start = [], [], 0
        while start < len(ids):
            size = self._tokens_until_update if learn else self._schedule.batch
            at = slice(start, start + size)
            slots, share = self._shortlist.read(ids[at], learn)
            parts = runs.clipped(start, at.stop)
            self._remember(parts, ids[at], tags[at], learn)
            summaries.append(self._score(parts, slots, tags[at], learn))
            shares.append(share)
            if (start := at.stop) >= len(ids):  # The last training step runs during the copy.
                fetched = self._device.fetch(self._joined(summaries))
            if learn:
                self._tokens_until_update -= len(slots)
                if not self._tokens_until_update:
                    self._learn()
        return _scores(fetched(), np.concatenate(shares))

    def _score(self, runs: RowRuns, slots: Ids, tags: Ids, learn: bool) -> Array:
        """Return some tokens' summary. To `learn`, keep them for the next step, or take it now."""
        grams = self._grams(runs, slots, tags)
        if self._whole and learn and len(slots) == self._schedule.batch and self._prior.has_choice:
            echoes = self.states.hear(runs, slots)
            return self._whole.run(self.states.running(runs), grams, *echoes, self._rate_scale)
        inputs, targets = self._advance(runs, grams)
        summary, split = self._summary(self.model.query(inputs), targets, runs, slots)
        if learn:
            self._pending.append((inputs, grams))
            if self._split and split:
                self._split.remember(split)
        return summary

    def _joined(self, parts: Sequence[Array]) -> Array:
        return parts[0] if len(parts) == 1 else self._device.xp.concatenate(parts)

    def predict_after(self, context: TokenBatch) -> Scores:
        rows, download, slots = len(context.ids), self._device.download, _NEXT
        if rows:
            slots, shares = self._shortlist.read(np.append(context.ids, _NEXT), learn=False)
        runs = self.states.spare(int(context.streams[0]), rows + 1)
        inputs, targets = self._advance(runs, self._grams(runs, slots, context.tags))
        query, before = self.model.query(inputs), []
        if rows:
            summary, _ = self._summary(query[:-1], targets[:-1], runs.clipped(0, rows), slots[:-1])
            before.append(_scores(download(summary), shares[:-1]))
        logits = download(self.model.logits_of_one(query[-1], self._shortlist.size) + self._bias)
        split, probs = self._active_split, np.empty(len(logits))
        own = (
            split.distribution(download(query[-1]), logits, probs)
            if split
            else softmax(logits, probs)
        )
        columns, signals = [probs], [own.top, own.entropy / 4 - 1]
        if self._schedule.echo:
            recent = self.states.echoes.values[SPARE], context_cache.fading(self._schedule.echo)
            echo, total = context_cache.distribution(
                *recent, probs, own.log_total, logits, self._prior.logs
            )
            columns.append(echo)
            signals.append(math.log1p(total / context_cache.PRIOR) - 2)
        after = Scores(self._shortlist.expand(columns), np.array([signals], np.float32))
        return joined([*before, after])

    @property
    def _active_split(self) -> SplitSoftmax | None:
        """The split softmax, once there are slots beyond its head."""
        return self._split if self._split and self._split.edges else None

    def _summary(
        self, query: Array, targets: Array, runs: RowRuns, slots: Ids
    ) -> tuple[Array, Split | None]:
        """Return `softmax_summary`'s columns, then any of `echoes`. Advances the echoes."""
        device, logits, split = self._device, None, None
        if parts := self._active_split:
            summary = (split := parts.score(query, slots)).summary
        else:
            logits = self.model.logits_of(query, slice(0, self._shortlist.size))
            summary = device.softmax_summary(logits, self._bias, targets)
        if self._schedule.echo:
            echoes = self._echoes(query, logits, summary[:, 3], runs, slots)
            summary = device.xp.concatenate([summary, echoes], axis=1)
        return summary, split

    def _echoes(
        self, query: Array, logits: Array, log_totals: Array, runs: RowRuns, slots: Ids
    ) -> Array:
        """Sum the echoes' weights. Without `logits` for all slots, their words' are worked out."""
        device, bias = self._device, self.model.tables["bias"].values[:, 0]
        places, history = self.states.hear(runs, slots)
        rows: Array = slice(0, len(self._prior.logs))
        if logits is None:
            numbers = np.zeros(len(self._prior.logs) + 1, np.int32)  # The last is NOTHING's.
            numbers[history] = 1
            heard = np.flatnonzero(numbers[:-1]).astype(np.int32)
            numbers[heard], numbers[-1] = np.arange(len(heard)), context_cache.NOTHING
            history, rows = numbers[history], device.upload(heard)
            logits = self.model.logits_of(query, rows)
        placed = device.upload(np.concatenate([places, history]))
        recent = placed[len(slots) :], placed[: len(slots)], self._fading, context_cache.POWER
        return device.echoes(logits, bias[rows], log_totals, *recent)

    def count_only(self, batch: TokenBatch) -> None:
        ids = batch.ids
        self._shortlist.read(ids, learn=True)
        self._remember(self.states.runs(batch), ids, _padded_tags(batch.tags, ids), learn=True)
        self._promote()
        self._refresh()

    def train_batch(self, request: TrainBatch) -> None:
        ids = request.grams.reshape(request.rows, -1)
        tags = _padded_tags(request.tags, request.grams).reshape(ids.shape)
        batch = self._schedule.batch
        for start in range(0, len(ids) if self._prior.has_choice else 0, batch):
            at = slice(start, start + batch)
            if self._split and not start % (_GATE_PERIOD * batch):
                self._train_gate(ids[at], tags[at], request.rate)
            self._relearn(ids[at], tags[at], request.rate, request.dropout)
        self._rate_scale = self._schedule.trained_rate
        self._pending_decay += request.decay
        if self._pending_decay > _MAX_PENDING_DECAY:
            for name, each in (self.model.tables | self.model.layers).items():
                if not name.endswith("_bias"):
                    each.values *= np.exp(np.float32(-self._pending_decay))
            self._pending_decay = 0.0
        self._refresh()

    def forget(self, request: Forget) -> None:
        """Renumber words and fade counts. A freed slot keeps its weights for its next word."""
        self._shortlist.forget(request)
        if len(request.ids):
            if self._rehearsal:
                self._rehearsal.renumber(request.ids)
            self.states.vacate(self._shortlist.vacant())
        self._refresh(np.empty(0, np.int32))

    def save(self) -> Tree:
        model, download = self.model, self._device.download
        return self.states.save() | {
            "weights": {name: each.save() for name, each in (model.tables | model.layers).items()},
            "whiteners": {name: each.save() for name, each in model.whiteners.items()},
            "pace": self._rate_scale,
            "decay": self._pending_decay,
            "shortlist": self._shortlist.save(),
            "prior_counts": self._prior.counts,
            "pending": [[download(inputs), grams] for inputs, grams in self._pending],
            "generator": json.dumps(self._rng.bit_generator.state),  # It has 128-bit numbers.
            "past": self._rehearsal and self._rehearsal.save(),
            "split": self._split and self._split.save(),
        }

    def load(self, tree: Tree) -> None:
        upload = self._device.upload
        for name, each in (self.model.tables | self.model.layers).items():
            each.load(tree["weights"][name])
        for name, whitener in self.model.whiteners.items():
            whitener.load(tree["whiteners"][name])
        self._rate_scale = tree["pace"]
        self._pending_decay = tree["decay"]
        self._shortlist.load(tree["shortlist"])
        self._pending = [(upload(inputs), grams) for inputs, grams in tree["pending"]]
        waiting = sum(len(grams) for _, grams in self._pending)
        self._tokens_until_update = self._schedule.batch - waiting
        self._rng.bit_generator.state = json.loads(tree["generator"])
        self._refresh(counts=tree["prior_counts"])
        self.states.load(tree)
        if self._rehearsal:
            self._rehearsal.load(tree["past"])
        if self._split:
            self._split.load(tree["split"])

    def _remember(self, runs: RowRuns, ids: Ids, tags: Ids, learn: bool) -> None:
        """Add learnt tokens to the rehearsal buffer. Unlearnt ones break a stream's chain."""
        places = self.states.places.values
        if self._rehearsal and learn:
            self._rehearsal.add(ids, tags, runs, places)
        elif self._rehearsal:
            places[runs.rows[np.diff(runs.edges) > 0]] = NOWHERE

    def _grams(self, runs: RowRuns, slots: Ids, tags: Ids) -> Ids:
        """Return each slot with its context, and advance the streams' recent words and tags."""
        grams = self.states.grams(runs, slots)
        if self.model.tags:
            return self._with_tags(grams, self.states.tag_grams(runs, _padded_tags(tags, slots)))
        return grams

    def _advance(self, runs: RowRuns, grams: Ids) -> tuple[Array, Array]:
        """Advance the running states. Return the tokens' inputs and their slots."""
        placed, running = self._device.upload(grams), self.states.running(runs)
        return self.model.advance(running, placed[:, 1:], placed[:, 0]), placed[:, 0]

    def _with_tags(self, grams: Ids, tags: Ids) -> Ids:
        """Append the earlier tags' rows to `grams`. A token's own tag would give it away."""
        return np.hstack([grams, self.model.tags.encode(tags[:, 1:])]) if self.model.tags else grams

    def _learn(self) -> None:
        schedule, touched = self._schedule, [np.empty(0, np.int32)]
        if self._whole and not self._pending:  # That step has been taken, and left all fresh.
            self._tokens_until_update = schedule.batch
            self._promote()
            return self._update_prior()
        if self._prior.has_choice:
            inputs, pieces = zip(*self._pending, strict=True)
            new = np.concatenate(pieces), self._joined(inputs)
            touched.append(self._trainer.step(*new, self._rate_scale, schedule.dropout))
            for _ in range(schedule.rehearsals):
                assert self._rehearsal
                reach = max(self.model.reach, self._tag_reach)
                old = self._rehearsal.sample(self._rng, schedule.batch, reach, self.model.span)
                touched.append(self._relearn(*old, self._rate_scale, schedule.dropout))
        self._pending.clear()
        self._tokens_until_update = schedule.batch
        if self._split:
            self._split.learn(self._rate_scale)
        touched += self._promote()
        self._refresh(touched[-1] if len(touched) < 3 else np.unique(np.concatenate(touched)))

    def _promote(self) -> list[Ids]:
        """Give words the slots that they have earned. Return any rows whose weights were moved."""
        self._shortlist.promote()
        moved = []
        for edge in self._split.edges if self._split else ():
            sources, targets = self._shortlist.reorder(edge)
            if len(sources):
                moved.append(targets)
                for table in self.model.tables.values():
                    table.move_rows(self._device.upload(sources), self._device.upload(targets))
        return moved

    def _train_gate(self, ids: Ids, tags: Ids, rate: float) -> None:
        """Keep the split's gate up with the model in a training pass, where nothing is scored."""
        self._refresh()
        if split := self._active_split:
            grams, inputs = self._recall(ids, tags, 0)
            split.remember(split.score(self.model.query(inputs), grams[:, 0], False))
            split.learn(rate)

    def _recall(self, ids: Ids, tags: Ids, dropout: float) -> tuple[Ids, Array]:
        """Return the slots and inputs of earlier tokens, each given with its context."""
        model, slots = self.model, self._shortlist.slots(ids[:, : 1 + self.model.reach])
        context = self._device.upload(self._with_tags(slots, tags)[:, 1:])
        inputs = model.recall(context, partial(self._trainer.mask, dropout) if dropout else None)
        return self._with_tags(slots[:, : 1 + model.window], tags), inputs

    def _relearn(self, ids: Ids, tags: Ids, rate: float, dropout: float) -> Ids:
        """Learn earlier tokens. Return the rows that changed."""
        return self._trainer.step(*self._recall(ids, tags, dropout), rate, dropout)

    def _refresh(self, touched: Ids | None = None, counts: Probs | None = None) -> None:
        self._update_prior(counts)
        placed = None if touched is None else self._device.upload(touched)
        self.model.refresh(self._shortlist.size, placed)

    def _update_prior(self, counts: Probs | None = None) -> None:
        self._prior.update(self._shortlist.counts() if counts is None else counts)
        vars(self).pop("_bias", None)
        if self._split:
            self._split.refresh(self._prior, self._bias)

    @cached_property
    def _bias(self) -> Array:
        """Each slot's learnt bias plus its log prior. A `WholeStep` has no need of it."""
        prior = self._prior.logs
        return self.model.tables["bias"].values[: len(prior), 0] + self._device.upload(prior)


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
