"""The interface of a neural model, and the weights and helpers that all such models use."""

from collections.abc import Callable
from dataclasses import dataclass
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
        """Goes up when `step`, `add` or `load` changes the values."""
        self._energy = device.xp.full(len(values), FIRST_ENERGY, np.float32)
        self._all_rows = device.xp.arange(len(values), dtype=np.int32)
        self._device, self._rate, self._period = device, rate, period
        self._sum = device.xp.zeros(values.shape, np.float32) if period > 1 else None
        self._summed = 0

    def start_accumulators(self, value: float) -> None:
        self._energy[...] = value

    def step(self, gradient: Array, pace: Array | float = 1) -> None:
        """Add a gradient, and on every `period`-th call take a step against their sum."""
        if self._sum is None:
            self._device.on_host(self._count)
            return self.step_rows(gradient, self._all_rows, pace)
        self._sum += gradient
        if (due := self._device.maybe(self._is_due)) is not None:
            where, zero = self._device.xp.where, np.float32(0)
            self.step_rows(where(due, self._sum, zero), self._all_rows, pace)
            self._sum[...] = where(due, zero, self._sum)

    def _count(self) -> None:
        self._summed = (self._summed + 1) % self._period
        self.version += not self._summed

    def _is_due(self) -> bool:
        self._count()
        return not self._summed

    def step_rows(self, gradient: Array, rows: Array, pace: Array | float = 1) -> None:
        self._device.adagrad(self.values, self._energy, rows, gradient, self._rate, DECAY, pace)

    def add(self, change: Array, rows: Array | slice = slice(None)) -> None:
        """Add to the values of distinct rows, in place."""
        self.values[rows] = self.values[rows] + change
        self.version += 1

    def move_rows(self, sources: Array, targets: Array) -> None:
        self.values[targets], self._energy[targets] = self.values[sources], self._energy[sources]

    def save(self) -> Tree:
        """`gradients` has an entry for each call since the last step. Only their sum matters."""
        download, gradients = self._device.download, []
        values, energy = download(self.values).copy(), download(self._energy).copy()
        if self._summed:
            gradients = [download(self._sum).copy(), *[np.zeros_like(values)] * (self._summed - 1)]
        return {"values": values, "energy": energy, "gradients": gradients}

    def load(self, tree: Tree) -> None:
        self.values, self._energy = map(self._device.upload, (tree["values"], tree["energy"]))
        self._summed = len(tree["gradients"])
        if self._sum is not None:
            total = sum(tree["gradients"], np.zeros(self._sum.shape, np.float32))
            self._sum = self._device.upload(total)
        self.version += 1


class Model(Protocol):
    """A neural model over shortlist slots. Its logits are added to a running log unigram.

    A GPU records its methods and repeats them, so they must keep the rules of `Recorder.run`. Rows
    that no run covers are padding: they may hold anything, and must not affect the others.
    """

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
