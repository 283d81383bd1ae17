"""The TFRBM with a gated state, which learns through time.

In the published form the state is the last hidden units, which must also model the word, and no
gradient reaches the past. Here the state is `Cells` of its own, as in the RNN-RBM of
Boulanger-Lewandowski et al. (2012). They read the context words' features, and their outputs drive
the hidden units and the direct term.
"""

import numpy as np

from foreword.workers.devices.base import Array, Device, Running
from foreword.workers.neural.base import Batch, Mask, Weights, times
from foreword.workers.neural.cells import Cells
from foreword.workers.neural.rbm import Rbm
from foreword.workers.neural.settings import SPAN, WARM_UP, RbmSettings


class GatedRbm(Rbm):
    """The `tfrbm` with gated cells. A token's inputs are context features and the cells' trace."""

    span = SPAN

    def __init__(self, device: Device, rng: np.random.Generator, settings: RbmSettings) -> None:
        super().__init__(device, rng, settings, temporal=True)
        self.reach, self._read_width = self.window + WARM_UP, self._context_width + settings.cells
        self._cells = Cells(device, rng, self._context_width, settings.cells, settings.cell_rate)
        self.layers |= self._cells.layers
        if settings.direct:
            direct = rng.normal(0, settings.cells**-0.5, (self._read_width, settings.width))
            direct[: self._context_width] = 0
            self.layers["direct"] = Weights(device, direct, settings.cell_rate)

    def start(self) -> Array:
        return self._cells.start()

    def _inputs(self, features: Array, runs: Running) -> Array:
        return self.device.xp.concatenate([features, self._cells.scan(features, runs)], axis=1)

    def advance(self, runs: Running, context: Array, slots: Array) -> Array:
        return self._inputs(self._features(context), runs)

    def recall(self, context: Array, mask: Mask | None = None) -> Array:
        """Rebuild earlier tokens' inputs. Cells start from rest a few tokens before each `SPAN`."""
        firsts = context[::SPAN]
        earlier = [firsts[:, back : back + self.window] for back in range(WARM_UP, 0, -1)]
        warming = self.device.xp.concatenate(earlier, axis=1).reshape(-1, self.window)
        states = self.device.xp.zeros((len(firsts), 2 * self.settings.cells), np.float32)
        self._cells.scan(self._features(warming), _in_turn(states, WARM_UP, len(warming)))
        features = self._features(context[:, : self.window])
        runs = _in_turn(states, SPAN, len(context))
        return self._inputs(times(features, mask and mask(features)), runs)

    def _query(self, inputs: Array) -> Array:
        return super()._query(inputs[:, : self._read_width])

    def _split(self, inputs: Array) -> tuple[Array, Array]:
        return super()._split(inputs[:, : self._read_width])

    def gradients(self, batch: Batch) -> dict[str, Array]:
        inputs, trace, kept = batch.inputs, batch.inputs[:, self._context_width :], None
        context, outputs = self._split(inputs)
        if batch.mask:
            kept = batch.mask(outputs)
            inputs = self.device.xp.concatenate([context, outputs * kept], axis=1)
        grads, white, d_inputs = self._contrast(batch, inputs)
        d_context, d_outputs = self._split(d_inputs)
        of_cells, through_cells = self._cells.gradients(
            white, trace, times(d_outputs, kept), self.settings.unroll
        )
        d_context = d_context + through_cells
        if batch.mask:  # A feature that `recall` dropped had no effect.
            d_context = d_context * (self.device.xp.abs(context) > 0)
        self._context.add_gradients(grads, batch, self._shares, d_context)
        return grads | of_cells


def _in_turn(states: Array, length: int, tokens: int) -> Running:
    numbers = np.arange(len(states) + 1, dtype=np.int32)
    return Running(states, numbers[:-1], np.minimum(numbers * length, tokens))
