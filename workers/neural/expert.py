"""A neural model as an expert: its shortlist, its streams' states and when it learns."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import UNKNOWN, Floats, Forget, Ids, Probs, Scores, TrainBatch
from foreword.protocol.stream_model import Runs
from foreword.protocol.trees import Tree, stack, unstack
from foreword.workers.devices.base import Array
from foreword.workers.neural import context_cache
from foreword.workers.neural.base import Model
from foreword.workers.neural.rehearsal import NOWHERE, RehearsalBuffer
from foreword.workers.neural.settings import Schedule
from foreword.workers.neural.shortlist import ESCAPE, Shortlist
from foreword.workers.neural.train_step import TrainStep

_SHRINK = 0.01
"""Decay that may build up before it is applied, which means a pass over all the weights."""


@dataclass
class NeuralState:
    running: Array
    recent: Ids
    """The last `window` slots, oldest first."""
    place: NDArray[np.int64]
    """Its last token's number in the `RehearsalBuffer`."""
    tags: Ids
    """The last tags, as many as the model needs."""
    echo: Ids
    """The last slots again, for the echo."""


class NeuralExpert:
    def __init__(
        self, model: Model, rng: np.random.Generator, words: int, schedule: Schedule
    ) -> None:
        self.model = model
        self._device, self._rng, self._schedule = model.device, rng, schedule
        self._shortlist = Shortlist(model.settings.slots, words)
        self._pending: list[tuple[Array, Ids]] = []
        self._room, self._pace, self._decay = schedule.batch, 1.0, 0.0
        self._tag_reach = model.tags.reach if model.tags else 0
        self._past = (
            RehearsalBuffer(schedule.memory, bool(model.tags)) if schedule.rehearsals else None
        )
        self._fading = self._device.upload(context_cache.fading(schedule.echo))
        self._refresh()

    def start(self) -> NeuralState:
        recent, place = np.full(self.model.window, ESCAPE, np.int32), np.array([NOWHERE], np.int64)
        tags, heard = (
            np.zeros(self._tag_reach, np.int32),
            np.full(self._schedule.echo, context_cache.NOTHING, np.int32),
        )
        return NeuralState(self.model.start(), recent, place, tags, heard)

    def read(
        self, runs: Runs[NeuralState], ids: Ids, learn: bool, tags: Ids | None = None
    ) -> Scores:
        if not len(ids):
            return _scores(np.empty((0, 6 if self._schedule.echo else 4), np.float32), np.empty(0))
        shares, summaries, start, tags = [], [], 0, _filled(tags, ids)
        while start < len(ids):
            at = slice(start, start + (self._room if learn else self._schedule.batch))
            slots, share = self._shortlist.read(ids[at], learn)
            parts = _within(runs, at)
            self._note(parts, ids[at], tags[at], learn)
            inputs, grams, targets = self._advance(parts, slots, tags[at])
            logits = self.model.logits(inputs, self._shortlist.size)
            summaries.append(self._summary(logits, targets, parts, slots))
            shares.append(share)
            if (start := at.stop) >= len(ids):  # The last learning step runs during the copy.
                summary = self._device.fetch(self._joined(summaries))
            if learn:
                self._pending.append((inputs, grams))
                self._room -= len(slots)
                if not self._room:
                    self._learn()
        return _scores(summary(), np.concatenate(shares))

    def _joined(self, parts: Sequence[Array]) -> Array:
        return parts[0] if len(parts) == 1 else self._device.xp.concatenate(parts)

    def predict(self, state: NeuralState, ids: Ids, tags: Ids | None = None) -> Scores:
        """One pass over the word table serves both parts, and for a few ids costs no more."""
        slots, shares = self._shortlist.read(np.append(ids, np.int32(UNKNOWN)), learn=False)
        runs, heard = [(state, slice(0, len(slots)))], np.append(state.echo, slots[:-1])[len(ids) :]
        inputs, _, targets = self._advance(runs, slots, _filled(tags, slots))
        logits = self.model.logits(inputs, self._shortlist.size)
        summary = self._device.download(self._summary(logits, targets, runs, slots))
        columns = [_probabilities(self._device.download(logits[-1] + self._bias) - summary[-1, 3])]
        if self._schedule.echo:
            columns.append(context_cache.distribution(heard, columns[0], self._prior))
        context, whole = _scores(summary, shares), self._shortlist.expand(np.column_stack(columns))
        return Scores(np.vstack([context.probs[:-1], whole]), context.signals)

    def _summary(self, logits: Array, targets: Array, runs: Runs[NeuralState], slots: Ids) -> Array:
        """The columns of `softmax_summary`, and then any of `echoes`."""
        device, size = self._device, self._schedule.echo
        summary = device.softmax_summary(logits, self._bias, targets)
        if not size:
            return summary
        histories, places = [], np.arange(len(slots), dtype=np.int32)
        for number, (state, part) in enumerate(runs, 1):
            histories.append(np.concatenate([state.echo, slots[part]]))
            state.echo[:] = histories[-1][-size:]
            places[part] += number * size
        placed = device.upload(np.concatenate([places, *histories]))
        scores = logits, self.model.tables["bias"].values[: len(self._prior), 0], summary[:, 3]
        heard = placed[len(slots) :], placed[: len(slots)], self._fading, context_cache.POWER
        return device.xp.concatenate([summary, device.echoes(*scores, *heard)], axis=1)

    def count_only(self, state: NeuralState, ids: Ids, tags: Ids) -> None:
        self._shortlist.read(ids, learn=True)
        self._note([(state, slice(None))], ids, _filled(tags, ids), learn=True)
        self._shortlist.promote()
        self._refresh()

    def train_batch(self, request: TrainBatch) -> None:
        ids = request.grams.reshape(request.rows, -1)
        tags = _filled(request.tags, request.grams).reshape(ids.shape)
        train_step, batch = self._train_step(), self._schedule.batch
        for start in range(0, len(ids) if self._shortlist.size > 1 else 0, batch):
            at = slice(start, start + batch)
            self._recall(train_step, ids[at], tags[at], request.rate, request.dropout)
        self._pace, self._decay = self._schedule.trained_rate, self._decay + request.decay
        if self._decay > _SHRINK:
            for name, each in (self.model.tables | self.model.layers).items():
                if not name.endswith("_bias"):
                    each.values *= np.exp(np.float32(-self._decay))
            self._decay = 0.0
        self._refresh()

    def forget(self, states: Sequence[NeuralState], request: Forget) -> None:
        """A slot that loses its word keeps its weights for the next one."""
        self._shortlist.forget(request)
        if len(request.ids):
            if self._past:
                self._past.renumber(request.ids)
            heard = np.append(np.arange(self._shortlist.size), context_cache.NOTHING)
            heard[self._shortlist.vacant()] = context_cache.NOTHING
            for state in states:
                state.echo[:] = heard[state.echo]
        self._refresh(np.empty(0, np.int32))

    def save(self, states: Sequence[NeuralState]) -> Tree:
        model, download = self.model, self._device.download
        return {
            "settings": asdict(model.settings),
            "schedule": asdict(self._schedule),
            "weights": {name: each.save() for name, each in (model.tables | model.layers).items()},
            "pace": self._pace,
            "decay": self._decay,
            "shortlist": self._shortlist.save(),
            "prior": self._prior,
            "pending": [[download(inputs), grams] for inputs, grams in self._pending],
            "generator": json.dumps(self._rng.bit_generator.state),  # It has 128-bit numbers.
            "running": stack([download(state.running) for state in states]),
            "recent": stack([state.recent for state in states]),
            "places": [int(state.place[0]) for state in states],
            "tags": stack([state.tags for state in states]),
            "echoes": stack([state.echo for state in states]),
            "past": self._past and self._past.save(),
        }

    def load(self, tree: Tree) -> list[NeuralState]:
        upload = self._device.upload
        for name, each in (self.model.tables | self.model.layers).items():
            each.load(tree["weights"][name])
        self._pace, self._decay = tree.get("pace", 1.0), tree.get("decay", 0.0)
        self._shortlist.load(tree["shortlist"])
        self._pending = [(upload(inputs), grams) for inputs, grams in tree["pending"]]
        self._room = self._schedule.batch - sum(len(grams) for _, grams in self._pending)
        self._rng.bit_generator.state = json.loads(tree["generator"])
        self._refresh(prior=tree["prior"])
        running, recent = map(upload, unstack(tree["running"])), unstack(tree["recent"])
        places = np.array(tree.get("places", [NOWHERE] * len(recent)), np.int64)[:, None]
        none = np.empty((len(recent), 0), np.int32)
        tags, echoes = (unstack(tree[key]) if key in tree else none for key in ("tags", "echoes"))
        if self._past:
            self._past.load(tree["past"])
        return list(map(NeuralState, running, recent, places, tags, echoes))

    def _note(self, runs: Runs[NeuralState], ids: Ids, tags: Ids, learn: bool) -> None:
        for state, part in runs:
            if self._past and learn:
                state.place[0] = self._past.add(ids[part], tags[part], int(state.place[0]))
            elif len(ids[part]):
                state.place[0] = NOWHERE

    def _advance(self, runs: Runs[NeuralState], slots: Ids, tags: Ids) -> tuple[Array, Ids, Array]:
        """The model's inputs; each slot followed by its context; and the slots on the device."""
        grams = np.empty((len(slots), 1 + self.model.window), np.int32)
        marks = np.empty((len(slots), 1 + self._tag_reach), np.int32)
        for state, part in runs:
            grams[part] = _slide(state.recent, slots[part])
            if self.model.tags:
                marks[part] = _slide(state.tags, tags[part])
        grams = self._with_tags(grams, marks)
        placed, running = self._device.upload(grams), [(each.running, part) for each, part in runs]
        return self.model.advance(running, placed[:, 1:], placed[:, 0]), grams, placed[:, 0]

    def _with_tags(self, grams: Ids, tags: Ids) -> Ids:
        """A token's own tag, in the first column, would give the token away."""
        return np.hstack([grams, self.model.tags.encode(tags[:, 1:])]) if self.model.tags else grams

    def _train_step(self) -> TrainStep:
        return TrainStep(self.model, self._rng, self._schedule, self._prior)

    def _learn(self) -> None:
        schedule, touched = self._schedule, [np.empty(0, np.int32)]
        if self._shortlist.size > 1:  # With one slot to choose from, a gradient is only rounding.
            train_step, (inputs, pieces) = self._train_step(), zip(*self._pending, strict=True)
            new = np.concatenate(pieces), self._joined(inputs)
            touched.append(train_step.step(*new, self._pace, schedule.dropout))
            for _ in range(schedule.rehearsals):
                assert self._past
                reach = max(self.model.reach, self._tag_reach)
                old = self._past.sample(self._rng, schedule.batch, reach)
                touched.append(self._recall(train_step, *old, self._pace, schedule.dropout))
        self._pending.clear()
        self._room = schedule.batch
        self._shortlist.promote()
        self._refresh(touched[-1] if len(touched) < 3 else np.unique(np.concatenate(touched)))

    def _recall(
        self, train_step: TrainStep, ids: Ids, tags: Ids, pace: float, dropout: float
    ) -> Ids:
        """Learn earlier tokens, each given with its context. Returns the rows that have changed."""
        model, slots = self.model, self._shortlist.slots(ids[:, : 1 + self.model.reach])
        inputs = model.recall(self._device.upload(self._with_tags(slots, tags)[:, 1:]))
        grams = self._with_tags(slots[:, : 1 + model.window], tags)
        return train_step.step(grams, inputs, pace, dropout)

    def _refresh(self, touched: Ids | None = None, prior: Floats | None = None) -> None:
        if prior is None:
            counts = self._shortlist.counts()
            prior = np.log(counts / counts.sum()).astype(np.float32)
        self._prior: Floats = prior
        self._bias = self.model.tables["bias"].values[: len(prior), 0] + self._device.upload(prior)
        self.model.refresh(len(prior), None if touched is None else self._device.upload(touched))


def _filled(tags: Ids | None, ids: Ids) -> Ids:
    """As many as `ids`, with 0 where there are none."""
    filled = np.zeros(len(ids), np.int32)
    if tags is not None:
        filled[: len(tags)] = tags
    return filled


def _slide(recent: Ids, new: Ids) -> Ids:
    """Each of `new` followed by those before it, latest first. Moves `recent` on."""
    history, window = np.concatenate([recent, new]), len(recent)
    recent[:] = history[len(new) :]
    grams: Ids = history[np.arange(window, len(history))[:, None] - np.arange(window + 1)]
    return grams


def _within(runs: Runs[NeuralState], at: slice) -> Runs[NeuralState]:
    """The runs of that part of the message."""
    return [
        (state, slice(max(part.start, at.start) - at.start, min(part.stop, at.stop) - at.start))
        for state, part in runs
        if part.start < at.stop and part.stop > at.start
    ]


def _scores(summary: Floats, shares: Probs) -> Scores:
    """The signals are the top probability, the entropy and the echo's weight, scaled to about 1."""
    probs, signals = [_probabilities(summary[:, 0])], [np.exp(summary[:, 1]), summary[:, 2] / 4 - 1]
    if summary.shape[1] > 4:
        probs.append(context_cache.smoothed(summary[:, 4], summary[:, 5], probs[0]))
        signals.append(np.log1p(summary[:, 5] / context_cache.PRIOR) - 2)
    return Scores(np.column_stack(probs) * shares[:, None], np.column_stack(signals))


def _probabilities(logs: Floats) -> Probs:
    """Never zero, however sure of another word the model was."""
    return np.exp(np.maximum(logs, -200).astype(np.float64))
