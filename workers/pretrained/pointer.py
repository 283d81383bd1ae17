"""Points at the pieces that followed similar states, however long ago that was."""

from typing import NamedTuple

import torch
from torch import Tensor

from foreword.protocol.trees import Tree
from foreword.workers.pretrained.whitening import Directions

_NEIGHBOURS = 384
_TAPER = 0.01
"""Within this of the last neighbour's cosine a vote falls to 0, so that near ties do not matter."""
_WEIGHTS = {
    "bias": -5.6,
    "cosine, less 0.4": 6.0,
    "log probability of its piece now": 0.5,
    "log probability of its piece then": -0.2,
    "probability of its piece then": -1.0,
    "beyond the window": 1.5,
}
"""The features of a neighbour, and the weight that each starts with in the log of its vote."""
FEATURES = len(_WEIGHTS)
_CONFIDENCE = 30.0
"""The precision of a normal prior around those weights."""
_LEAST, _LARGEST_LOG = 1e-30, 20.0


class Votes(NamedTuple):
    """For each of some distributions, a row of neighbours."""

    pieces: Tensor
    shares: Tensor
    """How much of the distribution each neighbour gave its piece."""
    features: Tensor

    def slopes(self, rows: Tensor, pieces: Tensor, probs: Tensor) -> Tensor:
        """Return the slopes in the weights of the log `probs` that `pieces` had in `rows`."""
        hits = (self.pieces[rows] == pieces[:, None]) / probs[:, None].clamp(min=_LEAST)
        return torch.einsum("nk,nkf->nf", self.shares[rows] * (hits - 1), self.features[rows])


class Pointer:
    """The latest pieces, each with the state before it and the probability that it was given."""

    def __init__(self, width: int, capacity: int) -> None:
        self._capacity = capacity
        self.states, self._keys = torch.zeros(2, 0, width)
        self._pieces, self._probs = torch.zeros(0, dtype=torch.int64), torch.zeros(0)
        self._directions = Directions(torch.zeros(width), torch.zeros(width, width))
        self._weights = torch.tensor([*_WEIGHTS.values()], dtype=torch.float64)
        self._curvature = torch.zeros(FEATURES, FEATURES, dtype=torch.float64)

    def mix(self, rows: Tensor, states: Tensor, contexts: Tensor) -> Votes:
        """Add the votes of each state's neighbours to its row of probabilities, in place.

        `contexts` has the number of pieces that the transformer saw for each row.
        """
        held = len(self._keys)
        cosines, places = (self._directions(states) @ self._keys.T).topk(min(_NEIGHBOURS, held))
        pieces, then = self._pieces[places], self._probs[places].clamp(min=_LEAST)
        now, beyond = rows.gather(1, pieces).clamp(min=_LEAST), held - places > contexts[:, None]
        columns = [torch.ones_like(now), cosines - 0.4, now.log(), then.log(), then, beyond]
        features = torch.stack(columns, -1)
        votes = (features @ self._weights.float()).clamp(max=_LARGEST_LOG).exp()
        votes *= ((cosines - cosines[:, -1:]) / _TAPER).clamp(max=1)
        totals = 1 + votes.sum(1, keepdim=True)
        rows.scatter_add_(1, pieces, votes).div_(totals)
        return Votes(pieces, votes / totals, features)

    def learn(self, slopes: Tensor) -> None:
        """Take a Newton step on the weights, with the slopes' outer products as the curvature."""
        slopes = slopes.double()
        self._curvature += slopes.T @ slopes
        curvature = self._curvature + _CONFIDENCE * torch.eye(FEATURES)
        self._weights += torch.linalg.solve(curvature, slopes.sum(0))

    def remember(self, states: Tensor, pieces: Tensor, probs: Tensor, refit: bool) -> None:
        """Add pieces in place of the oldest. With `refit`, the whitening is fitted afresh."""
        latest = slice(-self._capacity, None)
        self.states = torch.cat([self.states, states])[latest]
        self._pieces = torch.cat([self._pieces, pieces])[latest]
        self._probs = torch.cat([self._probs, probs])[latest]
        if refit:
            self._directions = Directions.fitted(self.states, power=1)
            self._keys = self._directions(self.states)
        else:
            self._keys = torch.cat([self._keys, self._directions(states)])[latest]

    def fade(self, share: float) -> None:
        self._curvature *= share

    def save(self) -> Tree:
        return {
            "states": self.states.numpy().copy(),
            "pieces": self._pieces.numpy().copy(),
            "probs": self._probs.numpy().copy(),
            "directions": self._directions.save(),
            "weights": self._weights.numpy().copy(),
            "curvature": self._curvature.numpy().copy(),
        }

    def load(self, tree: Tree) -> None:
        self.states, self._pieces, self._probs, self._weights, self._curvature = (
            torch.tensor(tree[key]) for key in ("states", "pieces", "probs", "weights", "curvature")
        )
        self._directions = Directions.load(tree["directions"])
        self._keys = self._directions(self.states)
