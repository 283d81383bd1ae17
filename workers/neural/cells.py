"""A gated state: the cells of an LSTM whose input gate is 1 minus its forget gate.

They learn through time, along the rows of a batch that follow on from each other. A token's *trace*
is all that this needs: the outputs and cells after it, the same before it, and the three gates.
"""

import numpy as np

from foreword.workers.devices.base import Array, Device, Running
from foreword.workers.neural.base import Weights

FORGET_BIASES = (-1, 3)
"""The range of the forget gates' first biases, so that memories last about 1 to 20 tokens."""


class Cells:
    """The weights of `count` cells that read vectors of `inputs` numbers."""

    def __init__(
        self, device: Device, rng: np.random.Generator, inputs: int, count: int, rate: float
    ) -> None:
        self._device, self._count = device, count
        bias = np.append(np.linspace(*FORGET_BIASES, count), np.zeros(2 * count))
        self._input = Weights(device, rng.normal(0, inputs**-0.5, (inputs, 3 * count)), rate)
        self._link = Weights(device, rng.normal(0, count**-0.5 / 2, (count, 3 * count)), rate)
        self._bias = Weights(device, bias[None], rate)
        self.layers = {"cell_input": self._input, "cell_link": self._link, "cell_bias": self._bias}

    def start(self) -> Array:
        return self._device.xp.zeros(2 * self._count, np.float32)

    def scan(self, inputs: Array, runs: Running) -> Array:
        """Advance the states over `inputs`, and return each row's trace."""
        drive = self._device.product(inputs, self._input.values)
        drive += self._bias.values
        return self._device.cell_scan(drive, self._link.values, runs)

    def gradients(
        self, inputs: Array, trace: Array, d_outputs: Array, steps: int
    ) -> tuple[dict[str, Array], Array]:
        """Return the gradients of the layers and of `inputs`, back through up to `steps` rows."""
        d_drive = self._device.cell_slopes(trace, self._link.values, d_outputs, steps)
        matmul, before = self._device.matmul, trace[:, 2 * self._count : 3 * self._count]
        grads = {
            "cell_input": matmul(inputs.T, d_drive),
            "cell_link": matmul(before.T, d_drive),
            "cell_bias": d_drive.sum(axis=0, keepdims=True),
        }
        return grads, matmul(d_drive, self._input.values.T)
