"""The words' vectors as a model reads them in its context, and their gradients."""

import numpy as np

from foreword.workers.devices.base import Array, Device
from foreword.workers.neural.base import Batch, Weights

ADDED = "as_context"


class ContextWords:
    """Looks up context words' vectors in `tables[name]`, plus a second table if `rate` is set.

    A word's gradient as context is far smaller than its gradient as a target, and is lost if they
    share an accumulator. The second table learns from the context gradient alone.
    """

    def __init__(self, device: Device, tables: dict[str, Weights], name: str, rate: float) -> None:
        self._device, self._name, self._read = device, name, [tables[name]]
        if rate:
            tables[ADDED] = Weights(device, np.zeros(tables[name].values.shape), rate)
            self._read.append(tables[ADDED])

    def rows(self, slots: Array) -> Array:
        first, *added = (each.values[slots] for each in self._read)
        return sum(added, first)

    def collect(self, context: Array, shares: Array) -> Array:
        """Return weighted sums of each token's context words: (T, J), (K, J) -> (T, K, width)."""
        first, *added = (self._device.collect(each.values, context, shares) for each in self._read)
        return sum(added, first)

    def add_gradients(
        self, grads: dict[str, Array], batch: Batch, shares: Array, slopes: Array
    ) -> None:
        """Add the word tables' gradients to `grads`, given `slopes`, that of `collect`'s result."""
        slopes = slopes.reshape(len(slopes), len(shares), -1)
        gradient = self._device.xp.zeros((len(batch.touched), slopes.shape[2]), np.float32)
        self._device.spread(gradient, batch.context, shares, slopes)
        grads[self._name] = grads[self._name] + gradient if self._name in grads else gradient
        if len(self._read) > 1:
            grads[ADDED] = gradient
