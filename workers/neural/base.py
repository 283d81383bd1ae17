"""The interface of a neural model, and the weights and helpers that all such models use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.trees import Tree
from foreword.workers.devices.base import Array, Device, Running
from foreword.workers.neural.pos_features import TagFeatures
from foreword.workers.neural.settings import FIRST_ENERGY
from foreword.workers.neural.whitening import Whitener

DECAY = 0.999
"""The decay per step of Adagrad's accumulators, without which learning would come to a stop."""

Mask = Callable[[Array], Array]
"""Draws a dropout mask for an array. Its mean is 1."""


@dataclass(frozen=True)
class Batch:
    """The input of a training step: T scored tokens of any streams, and N shared noise words.

    Words are given as positions in `touched`, the distinct slots of the batch, so that a table's
    gradient has one row per slot.
    """

    inputs: Array
    """(T, F): what `advance` or `recall` gave."""
    touched: Array
    context: Array
    """(T, window): the words before each token, latest first. Then the rows of any tags."""
    candidates: Array
    """(T + N,): the tokens, then the noise words."""
    offsets: Array
    """(T + N,): each candidate's log prior, less the log of its expected count in the noise."""
    mask: Mask | None = None
    uniform: Callable[[Array], Array] = lambda _: np.float32(0.5)
    """A new draw from 0 to 1 for each element of an array."""


class Weights:
    """A matrix that learns by Adagrad, with one slowly decaying accumulator per row."""

    def __init__(self, device: Device, values: NDArray[Any], rate: float, period: int = 1) -> None:
        self.values = device.upload(values.astype(np.float32))
        self.version = 0
        """Goes up when `step` or `load` changes the values."""
        self._energy = device.xp.full(len(values), FIRST_ENERGY, np.float32)
        self._all_rows = device.xp.arange(len(values), dtype=np.int32)
        self._device, self._rate, self._period = device, rate, period
        self._gradients: list[Array] = []

    def start_accumulators(self, value: float) -> None:
        self._energy[...] = value

    def step(self, gradient: Array, pace: float = 1) -> None:
        """Add a gradient, and on every `period`-th call take a step against their sum."""
        self._gradients.append(gradient)
        if len(self._gradients) == self._period:
            self.step_rows(reduce(add, self._gradients), self._all_rows, pace)
            self._gradients.clear()
            self.version += 1

    def step_rows(self, gradient: Array, rows: Array, pace: float = 1) -> None:
        self._device.adagrad(self.values, self._energy, rows, gradient, self._rate * pace, DECAY)

    def move_rows(self, sources: Array, targets: Array) -> None:
        self.values[targets], self._energy[targets] = self.values[sources], self._energy[sources]

    def save(self) -> Tree:
        arrays = [self.values, self._energy, *self._gradients]
        values, energy, *saved = (self._device.download(each).copy() for each in arrays)
        return {"values": values, "energy": energy, "gradients": saved}

    def load(self, tree: Tree) -> None:
        arrays = [tree["values"], tree["energy"], *tree["gradients"]]
        self.values, self._energy, *self._gradients = map(self._device.upload, arrays)
        self.version += 1


class Model(Protocol):
    """A neural model over shortlist slots. Its logits are added to a running log unigram."""

    device: Device
    settings: Any
    """The dataclass that it was built from."""
    window: int
    """How many words of context it needs."""
    reach: int
    """How many words of context `recall` needs."""
    span: int
    """How many rows at a time must follow on from each other in what `recall` is given."""
    query_width: int
    exact: bool
    """Whether it learns from every slot, once each, in place of noise words."""
    tags: TagFeatures | None
    tables: dict[str, Weights]
    """The weights with a row per slot, `bias` among them."""
    layers: dict[str, Weights]
    """The other weights."""
    whiteners: dict[str, Whitener]

    def start(self) -> Array:
        """Return the running state of a stream that has read nothing."""

    def advance(self, runs: Running, context: Array, slots: Array) -> Array:
        """Advance the states over `slots`. Return each token's inputs, which do not see it."""

    def recall(self, context: Array, mask: Mask | None = None) -> Array:
        """Approximate the inputs that `advance` would give now, from the context words alone.

        The mask is for any dropout that would be too late in `gradients`.
        """

    def query(self, inputs: Array) -> Array:
        """Return all that the slots' scores depend on: (T, `query_width`)."""

    def logits_of(self, query: Array, rows: Array | slice) -> Array:
        """Return the scores (T, rows) of some slots, without their biases."""

    def logits_of_one(self, query: Array, slots: int) -> Array:
        """Do as `logits_of` for one row and the first `slots`, with no promise of its rounding."""

    def gradients(self, batch: Batch) -> dict[str, Array]:
        """Return the batch's summed gradient for each layer and each table's touched rows."""

    def refresh(self, size: int, touched: Array | None) -> None:
        """Update what depends on the layers and on the `touched` slots (all, if None)."""


def sigmoid(xp: Any, x: Array) -> Array:
    return 0.5 + 0.5 * xp.tanh(0.5 * x)


def times(array: Array, factor: Array | None) -> Array:
    return array if factor is None else array * factor


def gather_sum(device: Device, size: int, index: Array, rows: Array) -> Array:
    """Sum `rows` (N, D) into a (size, D) array, at the positions in `index` (N,)."""
    out = device.xp.zeros((size, rows.shape[1]), np.float32)
    device.spread(out, index[:, None], device.xp.ones((1, 1), np.float32), rows[:, None, :])
    return out
