"""Evens out the spread of vectors, so that a few loud directions do not decide everything."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from foreword.protocol.trees import Tree

_DAMPING = 0.1
"""The share of the mean variance that is added to that of each direction."""
_LEAST_VARIANCE, _LEAST_LENGTH = 1e-8, 0.01
"""Floors that keep rounding errors from being blown up, where vectors hardly differ."""


def whitening(covariance: Tensor, power: float) -> Tensor:
    """Return a symmetric matrix that divides each direction's variance by this power of it.

    Vectors of that covariance come out with a mean square length of 1.
    """
    # PyTorch's threads take a hundred times as long over this if the cores are busy.
    variances, directions = np.linalg.eigh(covariance.double().numpy())
    variances = np.maximum(variances, _LEAST_VARIANCE)
    gains = (variances + _DAMPING * variances.mean()) ** -power
    matrix = directions * np.sqrt(gains / (gains @ variances)) @ directions.T
    return torch.tensor(matrix, dtype=torch.float32)


@dataclass(frozen=True)
class Directions:
    """Turns vectors into the whitened directions in which they lie from their mean."""

    mean: Tensor
    matrix: Tensor

    @classmethod
    def fitted(cls, vectors: Tensor, power: float) -> "Directions":
        return cls(vectors.mean(0), whitening(vectors.T.cov(correction=0), power))

    def __call__(self, vectors: Tensor) -> Tensor:
        return torch.nn.functional.normalize((vectors - self.mean) @ self.matrix, eps=_LEAST_LENGTH)

    def save(self) -> Tree:
        return {"mean": self.mean.numpy().copy(), "matrix": self.matrix.numpy().copy()}

    @classmethod
    def load(cls, tree: Tree) -> "Directions":
        return cls(torch.tensor(tree["mean"]), torch.tensor(tree["matrix"]))
