"""A neural model as an expert: its shortlist, its streams' states and when it learns."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from foreword.protocol.messages import Floats, Ids, Probs, Scores
from foreword.protocol.trees import Tree, stack, unstack
from foreword.workers.device import Array
from foreword.workers.expert import Runs
from foreword.workers.model import Batch, Model
from foreword.workers.shortlist import ESCAPE, Shortlist

SHAPE = 1, 2
"""The columns and the signals of every neural expert's `Scores`."""


@dataclass(frozen=True)
class Schedule:
    batch: int = 128
    """Weights change each time this many tokens have been learnt, wherever messages end."""
    noise: int = 256
    noise_power: float = 0.75


@dataclass
class NeuralState:
    running: Array
    recent: Ids
    """The last `window` slots, oldest first."""


class NeuralExpert:
    def __init__(
        self, model: Model, rng: np.random.Generator, words: int, schedule: Schedule
    ) -> None:
        self.model = model
        self._device, self._rng, self._schedule = model.device, rng, schedule
        self._shortlist = Shortlist(len(model.tables["bias"].values), words)
        self._pending: list[tuple[Array, Ids]] = []
        self._room = schedule.batch
        self._no_slots = self._device.xp.empty(0, np.int32)
        self._refresh(self._no_slots)

    def start(self) -> NeuralState:
        return NeuralState(self.model.start(), np.full(self.model.window, ESCAPE, np.int32))

    def read(self, runs: Runs[NeuralState], ids: Ids, learn: bool) -> Scores:
        shares, summaries = [np.empty(0)], [self._device.xp.empty((0, 3), np.float32)]
        start = 0
        while start < len(ids):
            stop = start + (self._room if learn else self._schedule.batch)
            slots, share = self._shortlist.read(ids[start:stop], learn)
            inputs, grams, targets = self._advance(_within(runs, start, stop), slots)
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
        return list(map(NeuralState, running, unstack(tree["recent"])))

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
        touched = self._no_slots
        if self._shortlist.size > 1:  # With one slot to choose from, a gradient is only rounding.
            batch = self._batch()
            gradients, touched = self.model.gradients(batch), batch.touched
            for name, layer in self.model.layers.items():
                layer.step(gradients[name])
            for name, table in self.model.tables.items():
                table.step_rows(gradients[name], touched)
        self._pending.clear()
        self._room = self._schedule.batch
        self._shortlist.promote()
        self._refresh(touched)

    def _batch(self) -> Batch:
        inputs, pieces = zip(*self._pending, strict=True)
        grams, draws = np.concatenate(pieces), self._schedule.noise
        weights = np.exp(self._schedule.noise_power * self._prior.astype(np.float64))
        edges = np.cumsum(weights)
        # Evenly spaced draws from one random start have the same mean and less variance.
        noise = np.searchsorted(edges, (np.arange(draws) + self._rng.random()) * edges[-1] / draws)
        candidates = np.concatenate([grams[:, 0], np.minimum(noise, len(edges) - 1)])
        offsets = self._prior[candidates] - np.log(draws * weights[candidates] / edges[-1])
        touched, index = np.unique(np.append(candidates, grams[:, 1:]), return_inverse=True)
        placed = self._device.upload(np.concatenate([index, touched]).astype(np.int32))
        return Batch(
            inputs=self._device.xp.concatenate(inputs),
            touched=placed[len(index) :],
            context=placed[len(candidates) : len(index)].reshape(len(grams), -1),
            candidates=placed[: len(candidates)],
            offsets=self._device.upload(offsets.astype(np.float32)),
        )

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
