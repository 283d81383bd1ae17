"""One training step of a neural model: its noise words, its dropout, and the weights' update."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import Ids, Probs
from foreword.workers.devices.base import Array
from foreword.workers.neural.base import Batch, Mask, Model
from foreword.workers.neural.prior import Prior
from foreword.workers.neural.settings import Schedule
from foreword.workers.neural.whitening import Whitener

_MAX_OWED_DECAY = 0.01
"""Weight decay builds up to this before it is applied, which takes a pass over all the weights."""


class TrainStep:
    """Takes training steps for a model."""

    def __init__(
        self, model: Model, rng: np.random.Generator, schedule: Schedule, prior: Prior
    ) -> None:
        self._model, self._device, self._rng = model, model.device, rng
        self._schedule, self._prior = schedule, prior
        self._of_gradients = {
            name: Whitener(model.device, layer.values.shape[1], of_gradients=True)
            for name, layer in model.layers.items()
            if schedule.precondition and min(layer.values.shape) > 1
        }
        named = {f"{name} gradient": each for name, each in self._of_gradients.items()}
        self.whiteners = model.whiteners | named
        """Those of the model's inputs, and any of its layers' gradients."""
        self.owed_decay = 0.0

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
            mask=self.mask(dropout),
            uniform=self.uniform,
        )
        self.descend(batch, pace)
        return touched

    def descend(self, batch: Batch, pace: Array | float) -> None:
        """Compute a batch's gradients and update the weights. A device can record this."""
        gradients = self._model.gradients(batch)
        for name, whitener in self._of_gradients.items():
            gradients[name] = whitener(gradients[name])
        for name, layer in self._model.layers.items():
            layer.step(gradients[name], pace)
        for name, table in self._model.tables.items():
            table.step_rows(gradients[name], batch.touched, pace)
        for whitener in self.whiteners.values():
            whitener.finish_step()

    def update_whiteners(self) -> None:
        """End a batch with its rehearsals. A GPU cannot stop for this any sooner."""
        for whitener in self.whiteners.values():
            whitener.update()

    def decay(self, amount: Callable[[], float]) -> bool:
        """Owe weight decay, and pay it once it has built up. A device can record this.

        Return whether the weights may have changed.
        """
        if self._device.maybe(lambda: self._owe(amount())) is None:
            return False
        (factor,) = self._device.on_host(self._pay)
        for name, each in (self._model.tables | self._model.layers).items():
            if not name.endswith("_bias"):
                each.values *= factor
        return True

    def _owe(self, amount: float) -> bool:
        self.owed_decay += amount
        return self.owed_decay > _MAX_OWED_DECAY

    def _pay(self) -> list[NDArray[np.float32]]:
        paid = self.owed_decay if self.owed_decay > _MAX_OWED_DECAY else 0.0
        self.owed_decay -= paid
        return [np.exp(np.array([-paid], np.float32))]

    def candidates(self, tokens: Ids) -> tuple[Ids, Probs]:
        """Return the targets and noise words, and their logit corrections."""
        prior, draws = self._prior, self._schedule.noise
        if self._model.exact:
            candidates: Ids = np.concatenate([tokens, np.arange(len(prior.logs), dtype=np.int32)])
            return candidates, prior.logs[candidates].astype(np.float64)
        candidates = np.concatenate([tokens, prior.noise(draws, self._rng.random())])
        return candidates, prior.offsets(candidates, draws)

    def mask(self, dropout: float) -> Mask | None:
        """Return what draws dropout masks, if there is any dropout."""
        return partial(self._mask, round(256 * dropout)) if dropout else None

    def _mask(self, threshold: int, like: Array) -> Array:
        (kept,) = self._device.on_host(partial(self._draw_kept, like.shape, threshold))
        return kept * np.float32(256 / (256 - threshold))

    def _draw_kept(self, shape: tuple[int, ...], threshold: int) -> list[NDArray[Any]]:
        drawn = np.frombuffer(self._rng.bytes(math.prod(shape)), np.uint8)
        return [drawn.reshape(shape) >= threshold]

    def uniform(self, like: Array) -> Array:
        """Draw a number from 0 to 1 for each element of an array."""
        shape = like.shape
        return self._device.on_host(lambda: [self._rng.random(shape, np.float32)])[0]
