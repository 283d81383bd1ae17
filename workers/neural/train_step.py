"""One training step of a neural model: its noise words, its dropout, and the weights' update."""

import math
from functools import partial

import numpy as np

from foreword.protocol.messages import Ids, Probs
from foreword.workers.devices.base import Array
from foreword.workers.neural.base import Batch, Model
from foreword.workers.neural.prior import Prior
from foreword.workers.neural.settings import Schedule


class TrainStep:
    """Takes training steps for a model."""

    def __init__(
        self, model: Model, rng: np.random.Generator, schedule: Schedule, prior: Prior
    ) -> None:
        self._model, self._device, self._rng = model, model.device, rng
        self._schedule, self._prior = schedule, prior

    def step(self, grams: Ids, inputs: Array, pace: float, dropout: float) -> Ids:
        """Learn the first slot of each row from its context. Return the table rows changed."""
        candidates, offsets = self.candidates(grams[:, 0])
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
            mask=partial(self.mask, dropout) if dropout else None,
            uniform=lambda like: self._device.upload(self._rng.random(like.shape, np.float32)),
        )
        self.descend(batch, pace)
        self.finish()
        return touched

    def descend(self, batch: Batch, pace: float) -> None:
        """Compute a batch's gradients and update the weights, all on the device."""
        gradients = self._model.gradients(batch)
        for name, layer in self._model.layers.items():
            layer.step(gradients[name], pace)
        for name, table in self._model.tables.items():
            table.step_rows(gradients[name], batch.touched, pace)

    def finish(self) -> None:
        """End a step on the host, where the whiteners update their matrices."""
        for whitener in self._model.whiteners.values():
            whitener.finish_step()

    def candidates(self, tokens: Ids) -> tuple[Ids, Probs]:
        """Return the targets and noise words, and their logit corrections."""
        prior, draws = self._prior, self._schedule.noise
        if self._model.exact:
            candidates: Ids = np.concatenate([tokens, np.arange(len(prior.logs), dtype=np.int32)])
            return candidates, prior.logs[candidates].astype(np.float64)
        candidates = np.concatenate([tokens, prior.noise(draws, self._rng.random())])
        return candidates, prior.offsets(candidates, draws)

    def mask(self, dropout: float, like: Array) -> Array:
        """Draw a dropout mask, whose mean is 1."""
        size, threshold = math.prod(like.shape), round(256 * dropout)
        kept = np.frombuffer(self._rng.bytes(size), np.uint8).reshape(like.shape) >= threshold
        return self._device.upload(kept) * np.float32(256 / (256 - threshold))
