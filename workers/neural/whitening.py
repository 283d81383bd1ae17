"""Preconditioning: a layer learns as if its inputs were uncorrelated and of one size.

Without it, most of each step goes along the few directions in which the inputs vary most. The
same is done, at half the strength, to the rows of a layer's gradient, as in Shampoo (Gupta et al.
2018).
"""

from itertools import pairwise

import numpy as np

from foreword.protocol.trees import Tree
from foreword.workers.devices.base import Array, Device

SAMPLED = 4
"""Steps between samples of the inputs."""
PERIOD = 32
"""Steps between changes to the whitening matrix."""
MEMORY = 0.95
"""The share of the running covariance that is kept at each sample."""
DAMPING = 0.3
"""What is added to each variance before inverting, as a share of the mean variance."""
GRADIENT_DAMPING = 0.1
BLOCK = 128
"""The most columns of a gradient that are whitened together. The time grows with their square."""


class Whitener:
    """Multiplies vectors by a `power` of the damped inverse of their running covariance."""

    def __init__(
        self, device: Device, width: int, power: float = 1, damping: float = DAMPING
    ) -> None:
        self._device, self._width, self._steps = device, width, 0
        self._power, self._damping = power, damping
        self._stale = False
        self._covariance = device.xp.zeros((width, width), np.float32)
        self._matrix = device.upload(np.eye(width, dtype=np.float32))

    def __call__(self, inputs: Array) -> Array:
        """Learn from one step's rows, each one vector or several, and return them whitened."""
        device, vectors = self._device, inputs.reshape(-1, self._width)
        if (sampled := device.maybe(lambda: not self._steps % SAMPLED)) is not None:
            updated = self._covariance * MEMORY + device.matmul(vectors.T, vectors)
            self._covariance[...] = device.xp.where(sampled, updated, self._covariance)
        return self.apply(vectors).reshape(inputs.shape)

    def apply(self, inputs: Array) -> Array:
        """Return rows whitened, without learning from them."""
        vectors = inputs.reshape(-1, self._width)
        return self._device.matmul(vectors, self._matrix).reshape(inputs.shape)

    def finish_step(self) -> None:
        """Count a step. Now and then this waits for the device, and inverts on the host."""
        self._device.on_host(self._count)
        self._device.afterwards(self._invert_if_stale)

    def _count(self) -> None:
        self._steps += 1
        self._stale |= not self._steps % PERIOD

    def _invert_if_stale(self) -> None:
        if not self._stale:
            return
        self._stale = False
        covariance = self._device.download(self._covariance).astype(np.float64)
        if not 0 < (mean := np.trace(covariance) / self._width) < np.inf:
            self._covariance[...] = 0
            return
        values, vectors = np.linalg.eigh(covariance / mean)
        gains = 1 / (values + self._damping) ** self._power
        gains /= np.sqrt((values * gains**2).mean())  # So the result has a variance of 1.
        self._matrix[...] = self._device.upload(((vectors * gains) @ vectors.T).astype(np.float32))

    def save(self) -> Tree:
        covariance, matrix = (
            self._device.download(e).copy() for e in (self._covariance, self._matrix)
        )
        return {"covariance": covariance, "matrix": matrix, "steps": self._steps}

    def load(self, tree: Tree) -> None:
        self._covariance, self._matrix = map(
            self._device.upload, (tree["covariance"], tree["matrix"])
        )
        self._steps = tree["steps"]


def of_gradient(device: Device, columns: int) -> list[tuple[slice, Whitener]]:
    """Cut a gradient's columns into blocks, and return each with a whitener."""
    blocks = -(-columns // BLOCK)
    edges = pairwise(columns * each // blocks for each in range(blocks + 1))
    return [(slice(a, b), Whitener(device, b - a, 0.5, GRADIENT_DAMPING)) for a, b in edges]
