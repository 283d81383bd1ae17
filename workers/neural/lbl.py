"""The log-bilinear model (Mnih and Hinton 2007): a linear guess at the next word's embedding.

The paper's bias on the embedding is left out, since the per-word bias covers it.
"""

import numpy as np

from foreword.workers.devices.base import Array, Device, Running
from foreword.workers.neural.feedforward import FeedForward, Shape
from foreword.workers.neural.settings import LblSettings


class Lbl(FeedForward):
    """The `lbl` model: a net with no hidden layer, over a fixed window of words."""

    def __init__(self, device: Device, rng: np.random.Generator, settings: LblSettings) -> None:
        super().__init__(device, rng, settings, np.eye(settings.window), Shape())

    def start(self) -> Array:
        """Return an empty state, since the context words are all that this model reads."""
        return self.device.xp.zeros(0, np.float32)

    def advance(self, runs: Running, context: Array, slots: Array) -> Array:
        return self.recall(context)
