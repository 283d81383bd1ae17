"""The `rnn`: a layer of LSTM cells whose input gate is 1 minus their forget gate.

The cells read the context words' features, and their outputs drive the direct term. With hidden
units too, it is the RNN-RBM of Boulanger-Lewandowski et al. (2012).
"""

import numpy as np

from foreword.workers.devices.base import Array, Device, Running
from foreword.workers.neural.base import Batch, Weights
from foreword.workers.neural.recurrent import FORGET_BIASES, Recurrent
from foreword.workers.neural.settings import RbmSettings


class Lstm(Recurrent):
    """The `rnn` model, whose state is cells of its own."""

    def __init__(self, device: Device, rng: np.random.Generator, settings: RbmSettings) -> None:
        super().__init__(device, rng, settings)
        inputs, cells = self._context_width, settings.cells
        start = {
            "cell_input": rng.normal(0, inputs**-0.5, (inputs, 3 * cells)),
            "cell_link": rng.normal(0, cells**-0.5 / 2, (cells, 3 * cells)),
            "cell_bias": np.append(np.linspace(*FORGET_BIASES, cells), np.zeros(2 * cells))[None],
        }
        if settings.direct:
            start["direct"] = rng.normal(0, cells**-0.5, (self._read_width, settings.width))
            start["direct"][:inputs] = 0
        self.layers |= {name: Weights(device, start[name], settings.cell_rate) for name in start}

    def _words(self, context: Array) -> Array:
        return self._features(context)

    def _scan(self, words: Array, runs: Running) -> Array:
        drive = self.device.product(words, self.layers["cell_input"].values)
        drive += self.layers["cell_bias"].values
        return self.device.cell_scan(drive, self.layers["cell_link"].values, runs)

    def _go_back(
        self, grads: dict[str, Array], batch: Batch, white: Array, d_context: Array, d_state: Array
    ) -> None:
        device, layers, cells = self.device, self.layers, self._state_width
        trace, link = self._trace(batch.inputs), layers["cell_link"].values
        d_drive = device.cell_slopes(trace, link, d_state, self.settings.unroll)
        grads["cell_input"] = device.matmul(white.T, d_drive)
        grads["cell_link"] = device.matmul(trace[:, 2 * cells : 3 * cells].T, d_drive)
        grads["cell_bias"] = d_drive.sum(axis=0, keepdims=True)
        d_context = d_context + device.matmul(d_drive, layers["cell_input"].values.T)
        d_context = self._undropped(batch, self._split(batch.inputs)[0], d_context)
        self._context.add_gradients(grads, batch, self._shares, d_context)
