"""A neural model as an expert: its shortlist, its streams' states and when it learns."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import Floats, Ids, Probs, Scores
from foreword.protocol.trees import Tree, stack, unstack
from foreword.workers.device import Array
from foreword.workers.expert import Runs
from foreword.workers.model import Batch, Model
from foreword.workers.recipes import Schedule
from foreword.workers.rehearsal import NOWHERE, Past
from foreword.workers.shortlist import ESCAPE, Shortlist

SHAPE = 1, 2
"""The columns and the signals of every neural expert's `Scores`."""


@dataclass
class NeuralState:
    running: Array
    recent: Ids
    """The last `window` slots, oldest first."""
    place: NDArray[np.int64]
    """Its last token's number in the `Past`."""


class NeuralExpert:
    def __init__(
        self, model: Model, rng: np.random.Generator, words: int, schedule: Schedule
    ) -> None:
        self.model = model
        self._device, self._rng, self._schedule = model.device, rng, schedule
        self._shortlist = Shortlist(len(model.tables["bias"].values), words)
        self._pending: list[tuple[Array, Ids]] = []
        self._room = schedule.batch
        self._past = Past(schedule.memory) if schedule.rehearsals else None
        self._no_slots = self._device.xp.empty(0, np.int32)
        self._refresh(self._no_slots)

    def start(self) -> NeuralState:
        recent = np.full(self.model.window, ESCAPE, np.int32)
        return NeuralState(self.model.start(), recent, np.array([NOWHERE], np.int64))

    def read(self, runs: Runs[NeuralState], ids: Ids, learn: bool) -> Scores:
        shares, summaries = [np.empty(0)], [self._device.xp.empty((0, 3), np.float32)]
        start = 0
        while start < len(ids):
            stop = start + (self._room if learn else self._schedule.batch)
            slots, share = self._shortlist.read(ids[start:stop], learn)
            parts = _within(runs, start, stop)
            if self._past:
                for state, part in parts:
                    run, after = ids[start:stop][part], int(state.place[0])
                    state.place[0] = (
                        self._past.add(run, after) if learn else NOWHERE if len(run) else after
                    )
            inputs, grams, targets = self._advance(parts, slots)
            logits = self.model.logits(inputs, self._shortlist.size)
            summaries.append(self._device.softmax_summary(logits, self._bias, targets))
            shares.append(share)
            if learn:
                self._pending.append((inputs, grams))
                self._room -= len(slots)
                if not self._room:
                    self._learn()
            start = stop
        summary = self._device.download(self._device.xp.concatenate(summaries))
        probs = _probabilities(summary[:, 0]) * np.concatenate(shares)
        return Scores(probs[:, None], _signals(summary))

    def predict(self, state: NeuralState, ids: Ids) -> Scores:
        """One pass over the word table serves both parts, and for a few ids costs no more."""
        slots, shares = self._shortlist.read(ids, learn=False)
        slots = np.append(slots, np.int32(ESCAPE))
        inputs, _, targets = self._advance([(state, slice(0, len(slots)))], slots)
        logits = self.model.logits(inputs, self._shortlist.size)
        summary = self._device.download(self._device.softmax_summary(logits, self._bias, targets))
        scores = self._device.download(logits[-1] + self._bias)
        probs = self._shortlist.expand(_probabilities(scores - scores.max() + summary[-1, 1]))
        probs = np.concatenate([_probabilities(summary[:-1, 0]) * shares, probs])
        return Scores(probs[:, None], _signals(summary))

    def save(self, states: Sequence[NeuralState]) -> Tree:
        model, download = self.model, self._device.download
        return {
            "settings": asdict(model.settings),
            "schedule": asdict(self._schedule),
            "weights": {name: each.save() for name, each in (model.tables | model.layers).items()},
            "shortlist": self._shortlist.save(),
            "prior": self._prior,
            "pending": [[download(inputs), grams] for inputs, grams in self._pending],
            "generator": json.dumps(self._rng.bit_generator.state),  # It has 128-bit numbers.
            "running": stack([download(state.running) for state in states]),
            "recent": stack([state.recent for state in states]),
            "places": [int(state.place[0]) for state in states],
            "past": self._past and self._past.save(),
        }

    def load(self, tree: Tree) -> list[NeuralState]:
        upload = self._device.upload
        for name, each in (self.model.tables | self.model.layers).items():
            each.load(tree["weights"][name])
        self._shortlist.load(tree["shortlist"])
        self._pending = [(upload(inputs), grams) for inputs, grams in tree["pending"]]
        self._room = self._schedule.batch - sum(len(grams) for _, grams in self._pending)
        self._rng.bit_generator.state = json.loads(tree["generator"])
        self._refresh(self._no_slots, tree["prior"])
        running = map(upload, unstack(tree["running"]))
        recent = unstack(tree["recent"])
        places = [
            np.array([each], np.int64) for each in tree.get("places", [NOWHERE] * len(recent))
        ]
        if self._past:
            self._past.load(tree["past"])
        return list(map(NeuralState, running, recent, places))

    def _advance(self, runs: Runs[NeuralState], slots: Ids) -> tuple[Array, Ids, Array]:
        """The model's inputs; each slot followed by its context; and the slots on the device."""
        window = self.model.window
        grams, back = np.empty((len(slots), window + 1), np.int32), np.arange(window + 1)
        for state, part in runs:
            history = np.concatenate([state.recent, slots[part]])
            state.recent = history[-window:].copy()
            grams[part] = history[np.arange(window, len(history))[:, None] - back]
        placed, running = self._device.upload(grams), [(each.running, part) for each, part in runs]
        return self.model.advance(running, placed[:, 1:], placed[:, 0]), grams, placed[:, 0]

    def _learn(self) -> None:
        schedule, touched = self._schedule, [np.empty(0, np.int32)]
        if self._shortlist.size > 1:  # With one slot to choose from, a gradient is only rounding.
            edges = np.cumsum(np.exp(schedule.noise_power * self._prior.astype(np.float64)))
            inputs, pieces = zip(*self._pending, strict=True)
            touched.append(
                self._step(np.concatenate(pieces), self._device.xp.concatenate(inputs), edges)
            )
            for _ in range(schedule.rehearsals):
                assert self._past
                ids = self._past.sample(self._rng, schedule.batch, self.model.reach)
                grams = self._shortlist.slots(ids)
                recalled = self.model.recall(self._device.upload(grams[:, 1:]))
                touched.append(self._step(grams[:, : 1 + self.model.window], recalled, edges))
        self._pending.clear()
        self._room = schedule.batch
        self._shortlist.promote()
        self._refresh(self._device.upload(np.unique(np.concatenate(touched))))

    def _step(self, grams: Ids, inputs: Array, edges: Probs) -> Ids:
        """Learn each slot from the context that follows it. Returns the slots that have changed."""
        model, (candidates, offsets) = self.model, self._candidates(grams[:, 0], edges)
        touched, index = np.unique(np.append(candidates, grams[:, 1:]), return_inverse=True)
        placed = self._device.upload(np.concatenate([index, touched]).astype(np.int32))
        slots, context = (
            placed[len(index) :],
            placed[len(candidates) : len(index)].reshape(len(grams), -1),
        )
        batch = Batch(
            inputs=inputs,
            touched=slots,
            context=context,
            candidates=placed[: len(candidates)],
            offsets=self._device.upload(offsets.astype(np.float32)),
            mask=self._mask,
        )
        gradients = model.gradients(batch)
        for name, layer in model.layers.items():
            layer.step(gradients[name])
        for name, table in model.tables.items():
            table.step_rows(gradients[name], slots)
        return touched.astype(np.int32)

    def _candidates(self, tokens: Ids, edges: Probs) -> tuple[Ids, Probs]:
        """With their offsets. `edges` are the running totals of the slots' weights in the noise."""
        if self.model.exact:
            candidates: Ids = np.concatenate([tokens, np.arange(len(edges), dtype=np.int32)])
            return candidates, self._prior[candidates].astype(np.float64)
        draws, power = self._schedule.noise, self._schedule.noise_power
        # Evenly spaced draws from one random start have the same mean and less variance.
        noise = np.searchsorted(edges, (np.arange(draws) + self._rng.random()) * edges[-1] / draws)
        candidates = np.concatenate([tokens, np.minimum(noise, len(edges) - 1)])
        prior = self._prior[candidates]
        return candidates, prior - np.log(
            draws * np.exp(power * prior.astype(np.float64)) / edges[-1]
        )

    def _mask(self, like: Array) -> Array:
        if not (dropout := self._schedule.dropout):
            return np.float32(1)
        size, threshold = math.prod(like.shape), round(256 * dropout)
        kept = np.frombuffer(self._rng.bytes(size), np.uint8).reshape(like.shape) >= threshold
        return self._device.upload(kept) * np.float32(256 / (256 - threshold))

    def _refresh(self, touched: Array, prior: Floats | None = None) -> None:
        if prior is None:
            counts = self._shortlist.counts()
            prior = np.log(counts / counts.sum()).astype(np.float32)
        self._prior: Floats = prior
        self._bias = self.model.tables["bias"].values[: len(prior), 0] + self._device.upload(prior)
        self.model.refresh(len(prior), touched)


def _within(runs: Runs[NeuralState], start: int, stop: int) -> Runs[NeuralState]:
    """The runs of the message's tokens from `start` to `stop`."""
    return [
        (state, slice(max(part.start, start) - start, min(part.stop, stop) - start))
        for state, part in runs
        if part.start < stop and part.stop > start
    ]


def _probabilities(logs: Floats) -> Probs:
    """Never zero, however sure of another word the model was."""
    return np.exp(np.maximum(logs, -200).astype(np.float64))


def _signals(summary: Floats) -> Floats:
    """The top probability and the entropy, both scaled to about 1."""
    return np.stack([np.exp(summary[:, 1]), summary[:, 2] / 4 - 1], axis=1)
