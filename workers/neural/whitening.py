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
    """Multiplies vectors by the damped inverse of their running covariance.

    One `of_gradients` takes that inverse's square root, and only its blocks along the diagonal.
    """

    def __init__(self, device: Device, width: int, of_gradients: bool = False) -> None:
        self._device, self._width, self._steps = device, width, 0
        self._power = 0.5 if of_gradients else 1
        self._damping = GRADIENT_DAMPING if of_gradients else DAMPING
        count = -(-width // BLOCK) if of_gradients else 1
        edges = pairwise(width * each // count for each in range(count + 1))
        self._blocks = [(slice(a, b), slice(0, b - a)) for a, b in edges]
        """Where each block is in the matrices, which hold them one below another."""
        self._stale = False
        identity = np.zeros((width, -(-width // count)), np.float32)
        for block in self._blocks:
            np.fill_diagonal(identity[block], 1)
        self._covariance = device.xp.zeros(identity.shape, np.float32)
        self._matrix = device.upload(identity)

    def __call__(self, inputs: Array) -> Array:
        """Learn from one step's rows, each one vector or several, and return them whitened."""
        device, vectors = self._device, inputs.reshape(-1, self._width)
        if (sampled := device.maybe(lambda: not self._steps % SAMPLED)) is not None:
            for block in self._blocks:
                part, known = vectors[:, block[0]], self._covariance[block]
                updated = known * MEMORY + device.matmul(part.T, part)
                known[...] = device.xp.where(sampled, updated, known)
        return self.apply(vectors).reshape(inputs.shape)

    def apply(self, inputs: Array) -> Array:
        """Return rows whitened, without learning from them."""
        device, vectors = self._device, inputs.reshape(-1, self._width)
        if len(self._blocks) == 1:
            return device.matmul(vectors, self._matrix).reshape(inputs.shape)
        out = device.xp.empty(vectors.shape, np.float32)
        for block in self._blocks:
            out[:, block[0]] = device.matmul(vectors[:, block[0]], self._matrix[block])
        return out.reshape(inputs.shape)

    def finish_step(self) -> None:
        self._device.on_host(self._count)

    def update(self) -> None:
        """Invert on the host if a period has ended, which waits for the device."""
        self._device.afterwards(self._invert_if_stale)

    def _count(self) -> None:
        self._steps += 1
        self._stale |= not self._steps % PERIOD

    def _invert_if_stale(self) -> None:
        if not self._stale:
            return
        self._stale = False
        covariance = self._device.download(self._covariance).astype(np.float64)
        mean = sum(np.trace(covariance[block]) for block in self._blocks) / self._width
        if not 0 < mean < np.inf:
            self._covariance[...] = 0
            return
        parts = [np.linalg.eigh(covariance[block] / mean) for block in self._blocks]
        values = np.concatenate([each.eigenvalues for each in parts])
        gains = 1 / (values + self._damping) ** self._power
        gains /= np.sqrt((values * gains**2).mean())  # So the result has a variance of 1.
        matrix = np.zeros(covariance.shape, np.float32)
        for block, (_, vectors) in zip(self._blocks, parts, strict=True):
            matrix[block] = (vectors * gains[block[0]]) @ vectors.T
        self._matrix[...] = self._device.upload(matrix)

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
