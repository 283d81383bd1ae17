"""One training step of a neural model: its noise words, its dropout, and the weights' update."""

import math
from functools import partial

import numpy as np

from foreword.protocol.messages import Floats, Ids, Probs
from foreword.workers.devices.base import Array
from foreword.workers.neural.base import Batch, Model
from foreword.workers.neural.settings import Schedule


class TrainStep:
    """Takes training steps for a model. It is valid until the slots' log `prior` changes."""

    def __init__(
        self, model: Model, rng: np.random.Generator, schedule: Schedule, prior: Floats
    ) -> None:
        self._model, self._device, self._rng = model, model.device, rng
        self._schedule, self._prior = schedule, prior
        # The running totals of the slots' weights in the noise.
        self._noise_totals = np.cumsum(np.exp(schedule.noise_power * prior.astype(np.float64)))

    def step(self, grams: Ids, inputs: Array, pace: float, dropout: float) -> Ids:
        """Learn the first slot of each row from its context. Return the table rows changed."""
        candidates, offsets = self._candidates(grams[:, 0])
        rows = np.append(candidates, grams[:, 1:])
        seen = np.zeros(rows.max() + 1, np.bool_)
        seen[rows] = True
        touched, places = np.flatnonzero(seen).astype(np.int32), np.empty(len(seen), np.int32)
        places[touched] = np.arange(len(touched))
        placed = self._device.upload(np.concatenate([places[rows], touched]))
        batch = Batch(
            inputs=inputs,
            touched=placed[len(rows) :],
            context=placed[len(candidates) : len(rows)].reshape(len(grams), -1),
            candidates=placed[: len(candidates)],
            offsets=self._device.upload(offsets.astype(np.float32)),
            mask=partial(self._mask, dropout) if dropout else None,
            uniform=lambda like: self._device.upload(self._rng.random(like.shape, np.float32)),
        )
        gradients = self._model.gradients(batch)
        for name, layer in self._model.layers.items():
            layer.step(gradients[name], pace)
        for name, table in self._model.tables.items():
            table.step_rows(gradients[name], batch.touched, pace)
        return touched

    def _candidates(self, tokens: Ids) -> tuple[Ids, Probs]:
        """Return the targets and noise words, and their logit corrections."""
        edges, draws, power = self._noise_totals, self._schedule.noise, self._schedule.noise_power
        if self._model.exact:
            candidates: Ids = np.concatenate([tokens, np.arange(len(edges), dtype=np.int32)])
            return candidates, self._prior[candidates].astype(np.float64)
        # Evenly spaced draws from one random start have the same mean and less variance.
        noise = np.searchsorted(edges, (np.arange(draws) + self._rng.random()) * edges[-1] / draws)
        candidates = np.concatenate([tokens, np.minimum(noise, len(edges) - 1)])
        prior = self._prior[candidates]
        expected = draws * np.exp(power * prior.astype(np.float64)) / edges[-1]
        return candidates, prior - np.log(expected)

    def _mask(self, dropout: float, like: Array) -> Array:
        size, threshold = math.prod(like.shape), round(256 * dropout)
        kept = np.frombuffer(self._rng.bytes(size), np.uint8).reshape(like.shape) >= threshold
        return self._device.upload(kept) * np.float32(256 / (256 - threshold))
