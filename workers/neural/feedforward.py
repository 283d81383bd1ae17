"""The feed-forward net behind FOFE and the log-bilinear model: layers, word table and losses.

Inputs are weighted sums of the context words' embeddings. ReLU layers, if any, turn them into a
query, and a word's logit is the query's product with that word's vector.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foreword.workers.devices.base import Array, Device, Loss
from foreword.workers.neural.base import Batch, Mask, Weights, gather_sum, times
from foreword.workers.neural.context_words import ContextWords
from foreword.workers.neural.pos_features import TagFeatures
from foreword.workers.neural.settings import FofeSettings, LblSettings
from foreword.workers.neural.whitening import Whitener

_LOSSES = {
    "nce": Loss.NCE,
    "nce-context": Loss.NCE,
    "nce-estimated": Loss.ESTIMATED_NCE,
    "sampled": Loss.SAMPLED,
}


@dataclass(frozen=True)
class Shape:
    """The layout of a feed-forward net's layers."""

    hidden: tuple[int, ...] = ()
    tied: bool = True
    gated: bool = False
    """Whether each ReLU is multiplied by a linear unit of its own."""
    direct: bool = False
    """Whether a linear function of the inputs is added to the query."""


@dataclass(frozen=True)
class _ForwardPass:
    """The activations of one forward pass, kept for the backward pass."""

    levels: list[Array]
    """The inputs, and then each hidden layer's outputs."""
    layers: list[tuple[Array, Array | None, Array | None]]
    """Each hidden layer's ReLUs after dropout, their gates, and the dropout's mask."""
    query: Array


class FeedForward:
    """The base of the models that turn sums of context embeddings into a query for a word."""

    span = 1

    def __init__(
        self,
        device: Device,
        rng: np.random.Generator,
        settings: FofeSettings | LblSettings,
        shares: NDArray[np.float64],
        shape: Shape,
        tags: TagFeatures | None = None,
    ) -> None:
        """Make the weights. `shares[k, j]` weighs context column j in part k of the inputs."""
        self.device, self.settings, self.window = device, settings, settings.window
        self.reach, self.exact, self.tags = settings.window, settings.objective == "softmax", tags
        self._shares = device.upload(shares.astype(np.float32))
        rows, width = settings.slots + (tags.rows if tags else 0), settings.width
        table = partial(Weights, device, rate=settings.table_rate)
        layer = partial(Weights, device, rate=settings.layer_rate)
        self.tables = {
            "embedding": table(rng.normal(0, 0.01, (rows, width))),
            "bias": table(rng.normal(0, 0, (rows, 1))),
        }
        self._context = ContextWords(device, self.tables, "embedding", settings.context_rate)
        self.layers: dict[str, Weights] = {}
        self.whiteners = {"inputs": Whitener(device, width)} if settings.whiten else {}
        self._last_pass: _ForwardPass | None = None
        self._hidden = ["hidden" + str(i or "") for i in range(len(shape.hidden))]
        inputs = len(shares) * width
        for name, units in zip(self._hidden, shape.hidden, strict=True):
            for each, rest in [(name, 0), (f"{name}_gate", 1)][: 1 + shape.gated]:
                self.layers[each] = layer(rng.normal(0, inputs**-0.5, (inputs, units)))
                self.layers[f"{each}_bias"] = layer(rng.normal(rest, 0, (1, units)))
            inputs = units
        self._words = "embedding" if shape.tied else "words"
        if shape.tied:
            self.layers["output"] = layer(rng.normal(0, inputs**-0.5, (inputs, width)))
        else:
            self.tables["words"] = table(rng.normal(0, 0.01, (rows, inputs)))
        self.query_width = width if shape.tied else inputs
        if shape.direct:
            self.layers["direct"] = layer(np.zeros((len(shares) * width, self.query_width)))
        if settings.objective == "nce-context":
            self.layers["normaliser"] = layer(np.zeros((1, inputs)))

    def recall(self, context: Array, mask: Mask | None = None) -> Array:
        parts = self._context.collect(context, self._shares)
        return parts.reshape(len(context), len(self._shares) * self.settings.width)

    def _forward(self, inputs: Array, mask: Mask | None = None) -> _ForwardPass:
        layers, product, levels, steps = self.layers, self.device.product, [inputs], []

        def sums(name: str) -> Array:
            total = product(levels[-1], layers[name].values)
            total += layers[f"{name}_bias"].values
            return total

        for name in self._hidden:
            units = self.device.xp.maximum(sums(name), 0)
            gate = sums(f"{name}_gate") if f"{name}_gate" in layers else None
            kept = mask(units) if mask else None
            units = times(units, kept)
            steps.append((units, gate, kept))
            levels.append(times(units, gate))
        query = product(levels[-1], layers["output"].values) if "output" in layers else levels[-1]
        if "direct" in layers:
            query = query + product(inputs, layers["direct"].values)
        return _ForwardPass(levels, steps, query)

    def query(self, inputs: Array) -> Array:
        self._last_pass = self._forward(inputs)
        return self._last_pass.query

    def logits_of(self, query: Array, rows: Array | slice) -> Array:
        return self.device.dot_logits(query, self.tables[self._words].values[rows])

    def logits_of_one(self, query: Array, slots: int) -> Array:
        return self.device.matmul(self.tables[self._words].values[:slots], query[:, None])[:, 0]

    def gradients(self, batch: Batch) -> dict[str, Array]:
        """Backpropagate, reusing the forward pass of scoring if it covered this very batch."""
        device, xp, tokens, layers = self.device, self.device.xp, len(batch.inputs), self.layers
        matmul = device.matmul
        mask = batch.mask(batch.inputs) if batch.mask else None
        inputs = times(batch.inputs, mask)
        forward, self._last_pass = self._last_pass, None
        if not forward or forward.levels[0] is not inputs:
            forward = self._forward(inputs, batch.mask)
        levels, query, objective = forward.levels, forward.query, self.settings.objective
        white = self.whiteners["inputs"](inputs) if self.settings.whiten else inputs
        top, slots = levels[-1], batch.touched[batch.candidates]
        words = self.tables[self._words].values[slots]
        data, noise = words[:tokens], words[tokens:]
        offsets = self.tables["bias"].values[slots] + batch.offsets[:, None]
        of_data, of_noise = (query * data).sum(axis=1, keepdims=True), matmul(query, noise.T)
        if "normaliser" in layers:
            log_total = matmul(top, layers["normaliser"].values.T)
            of_data, of_noise = of_data - log_total, of_noise - log_total
        if self.exact:
            d_data = xp.full(of_data.shape, -1, np.float32)
            d_noise = _softmax(xp, of_noise, offsets[tokens:].T)
        else:
            d_data, d_noise = device.contrast(of_data, of_noise, offsets, _LOSSES[objective])

        size, grads = len(batch.touched), {}
        d_bias = xp.concatenate([d_data, d_noise.sum(axis=0)[:, None]])
        grads["bias"] = gather_sum(device, size, batch.candidates, d_bias)
        d_words = xp.concatenate([d_data * query, matmul(d_noise.T, query)])
        grads[self._words] = gather_sum(device, size, batch.candidates, d_words)
        d_level = d_query = d_data * data + matmul(d_noise, noise)
        if "output" in layers:
            grads["output"] = matmul((white if top is inputs else top).T, d_query)
            d_level = matmul(d_query, layers["output"].values.T)
        if "normaliser" in layers:
            d_total = -(d_data + d_noise.sum(axis=1, keepdims=True))
            grads["normaliser"] = matmul(d_total.T, top)
            d_level = d_level + d_total * layers["normaliser"].values
        hidden_layers = list(zip(self._hidden, levels, forward.layers, strict=False))
        for top_name, below, (units, gate, kept) in reversed(hidden_layers):
            d_below, by_name = [], {top_name: times(times(d_level, gate), kept) * (units > 0)}
            if gate is not None:
                by_name[f"{top_name}_gate"] = d_level * units
            for name, d_sums in by_name.items():
                grads[name] = matmul((white if below is inputs else below).T, d_sums)
                grads[f"{name}_bias"] = d_sums.sum(axis=0, keepdims=True)
                d_below.append(matmul(d_sums, layers[name].values.T))
            d_level = sum(d_below[1:], d_below[0])
        if "direct" in layers:
            grads["direct"] = matmul(white.T, d_query)
            d_level = d_level + matmul(d_query, layers["direct"].values.T)
        self._context.add_gradients(grads, batch, self._shares, times(d_level, mask))
        return grads

    def refresh(self, size: int, touched: Array | None) -> None:
        self._last_pass = None


def _softmax(xp: Any, logits: Array, offsets: Array) -> Array:
    """Take the softmax of `logits + offsets` in place, clipped to avoid slow denormals."""
    logits += offsets
    logits -= logits.max(axis=1, keepdims=True)
    xp.exp(xp.maximum(logits, -30, out=logits), out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    return logits
