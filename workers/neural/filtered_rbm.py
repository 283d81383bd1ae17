"""The TFRBM whose filtered state is gated, and learns through time.

Its only memory is its hidden units. Once word w has come, their mean is h = sigmoid(a + B[w]), as
in the published model. Each unit keeps a running average of that, and the next step's biases are
shifted by the averages:

    average = keep * average + (1 - keep) * (4 * h - 2)
    a = hidden_bias + context's features @ context + (show * average) @ link

`keep` and `show` are gates on each unit, which read the context and the last `show * average`. Each
step's contrastive divergence gradient goes back through h to the earlier steps, as in the recurrent
temporal RBM (Sutskever, Hinton and Taylor 2008).

A word's h is worked out as the next token is scored, from that token's context. So even a stream
that has one token in a batch passes a gradient through it.
"""

import numpy as np

from foreword.workers.devices.base import Array, Device, Running
from foreword.workers.neural.base import Batch, Weights, gather_sum
from foreword.workers.neural.rbm import LIMIT
from foreword.workers.neural.recurrent import FORGET_BIASES, Recurrent
from foreword.workers.neural.settings import RbmSettings


class FilteredRbm(Recurrent):
    """The `tfrbm` model with `gated` set."""

    def __init__(self, device: Device, rng: np.random.Generator, settings: RbmSettings) -> None:
        super().__init__(device, rng, settings)
        self.window, self.reach = self.window + 1, self.reach + 1
        # The context of this token, and then that of the last.
        shares = device.download(self._shares)
        both = [np.pad(shares, ((0, 0), ends)) for ends in ((0, 1), (1, 0))]
        self._shares = device.upload(np.vstack(both))
        inputs, units = self._context_width, settings.hidden
        start = {
            "gate_input": rng.normal(0, inputs**-0.5, (inputs, 2 * units)),
            "gate_link": rng.normal(0, units**-0.5 / 2, (units, 2 * units)),
            "gate_bias": np.append(np.linspace(*FORGET_BIASES, units), np.zeros(units))[None],
        }
        self.layers |= {name: Weights(device, start[name], settings.layer_rate) for name in start}
        if settings.direct:
            of_state = rng.normal(0, units**-0.5, (units, settings.width))
            self.layers["direct"].values[inputs:] = device.upload(of_state.astype(np.float32))

    def _words(self, context: Array) -> Array:
        """Return the features of the context, of the last word's context, and of that word."""
        contexts = self._context.collect(context, self._shares)
        contexts = contexts.reshape(len(context), 2 * self._context_width)
        came = self.tables["features"].values[context[:, 0]]
        return self.device.xp.concatenate([contexts, came], axis=1)

    def _among_gates(self, gates: Array, hidden: Array) -> Array:
        """Lay out columns as `cell_scan` takes them: `keep`, the hidden units, and `show`."""
        units = self._state_width
        return self.device.xp.concatenate([gates[:, :units], hidden, gates[:, units:]], axis=1)

    def _link(self) -> Array:
        return self._among_gates(self.layers["gate_link"].values, self.layers["link"].values)

    def _scan(self, words: Array, runs: Running) -> Array:
        size, layers = self._context_width, self.layers
        gates = self.device.product(words[:, :size], layers["gate_input"].values)
        gates += layers["gate_bias"].values
        hidden = self._drive(words[:, size : 2 * size]) + self._word_input(words[:, 2 * size :])
        return self.device.cell_scan(self._among_gates(gates, hidden), self._link(), runs)

    def _go_back(
        self, grads: dict[str, Array], batch: Batch, white: Array, d_context: Array, d_state: Array
    ) -> None:
        device, xp, matmul, layers = self.device, self.device.xp, self.device.matmul, self.layers
        units, size, inputs = self._state_width, self._context_width, batch.inputs
        trace, others = self._trace(inputs), inputs[:, size + 7 * units :]
        before, earlier, came = trace[:, 2 * units : 3 * units], others[:, :size], others[:, size:]
        slopes = device.cell_slopes(trace, self._link(), d_state, self.settings.unroll)
        d_gates = xp.concatenate([slopes[:, :units], slopes[:, 2 * units :]], axis=1)
        d_hidden = xp.ascontiguousarray(slopes[:, units : 2 * units])
        d_word = d_hidden * (xp.abs(matmul(came, layers["word"].values)) < LIMIT)

        grads["gate_input"] = matmul(white.T, d_gates)
        grads["gate_link"] = matmul(before.T, d_gates)
        grads["gate_bias"] = d_gates.sum(axis=0, keepdims=True)
        whitener = self.whiteners.get("inputs")
        grads["context"] += matmul((whitener.apply(earlier) if whitener else earlier).T, d_hidden)
        grads["link"] += matmul(before.T, d_hidden)
        grads["hidden_bias"] += d_hidden.sum(axis=0, keepdims=True)
        grads["word"] += matmul(came.T, d_word)

        d_came = self._undropped(batch, came, matmul(d_word, layers["word"].values.T))
        grads["features"] += gather_sum(device, len(batch.touched), batch.context[:, 0], d_came)
        d_context = d_context + matmul(d_gates, layers["gate_input"].values.T)
        d_contexts = [
            self._undropped(batch, inputs[:, :size], d_context),
            self._undropped(batch, earlier, matmul(d_hidden, layers["context"].values.T)),
        ]
        self._context.add_gradients(grads, batch, self._shares, xp.concatenate(d_contexts, axis=1))
