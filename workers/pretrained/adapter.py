"""A linear map, learnt as text is read, from an inner state to a shift of the final state."""

import math

import torch
from torch import Tensor

from foreword.protocol.trees import Tree
from foreword.workers.pretrained.whitening import Directions, whitening

_RATE = 0.22
_SLOWING = 20000
"""The pieces after which the rate starts to fall as one over their root."""
_SMOOTHING = 0.2
"""The share of the waiting steps that is taken at a time, which averages out their noise."""
_STATE_POWER, _ERROR_POWER = 0.5, 0.75


class Adapter:
    """Learns a text's style. It acts after the last layer, so no cached key or value goes stale."""

    def __init__(self, inner: int, final: int) -> None:
        self._weights, self._waiting = torch.zeros(2, inner, final)
        self._directions = Directions(torch.zeros(inner), torch.zeros(inner, inner))
        self._squares, self._count = torch.zeros(final, final), 0.0
        """The sum of the errors' outer products, and their number."""
        self._metric = torch.zeros(final, final)
        """Turns an error into the direction of a step."""

    def shifts(self, states: Tensor) -> Tensor:
        return self._directions(states) @ self._weights

    def learn(self, states: Tensor, errors: Tensor, sample: Tensor | None) -> None:
        """Take a step. `errors` are the slopes of pieces' log probabilities in the final state.

        With a `sample` of states, the whitening is first fitted afresh.
        """
        self._squares += errors.T @ errors
        self._count += len(errors)
        if sample is not None:
            self._directions = Directions.fitted(sample, _STATE_POWER)
            self._metric = whitening(self._squares / self._count, _ERROR_POWER).matrix_power(2)
        inputs, steps = self._directions(states), errors @ self._metric
        rate = _RATE / math.sqrt(1 + self._count / _SLOWING)
        # Where examples agree, as in a log, their steps would add up and overshoot.
        gains = (inputs @ (inputs.T @ steps) * errors).sum(1, keepdim=True).clamp(min=0)
        self._waiting += inputs.T @ (steps / (1 / rate + gains))
        self._weights += _SMOOTHING * self._waiting
        self._waiting *= 1 - _SMOOTHING

    def fade(self, share: float) -> None:
        self._weights *= share
        self._squares *= share
        self._count *= share

    def save(self) -> Tree:
        return {
            "weights": self._weights.numpy().copy(),
            "waiting": self._waiting.numpy().copy(),
            "directions": self._directions.save(),
            "squares": self._squares.numpy().copy(),
            "count": self._count,
            "metric": self._metric.numpy().copy(),
        }

    def load(self, tree: Tree) -> None:
        self._weights, self._waiting, self._squares, self._metric = (
            torch.tensor(tree[key]) for key in ("weights", "waiting", "squares", "metric")
        )
        self._count = tree["count"]
        self._directions = Directions.load(tree["directions"])
