"""The FOFE net, which learns by noise-contrastive estimation (NCE).

A code is z[t] = alpha * z[t - 1] + embedding(word[t]). The net reads one code per forgetting
factor, and the first factor's code from one token earlier. That is the whole second-order state:
with a first factor of 0, every other z[t - 1] is a linear function of these.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from foreword.workers.device import Array, Device
from foreword.workers.expert import Runs
from foreword.workers.model import Batch, Weights, gather_sum, sigmoid


@dataclass(frozen=True)
class FofeSettings:
    slots: int = 10240
    alphas: tuple[float, ...] = (0.0, 0.5, 0.9)
    width: int = 128
    hidden: int = 400
    window: int = 24
    """How far back the embedding gradient reaches. The codes themselves are never cut off."""
    table_rate: float = 0.1
    layer_rate: float = 0.005


class Fofe:
    """Codes, one ReLU layer, and a projection back onto the same embeddings."""

    def __init__(self, device: Device, rng: np.random.Generator, settings: FofeSettings) -> None:
        self.device, self.settings, self.window = device, settings, settings.window
        alphas, width, hidden = np.array(settings.alphas), settings.width, settings.hidden
        self._shape = len(alphas) + 1, width
        self._alphas = device.upload(alphas.astype(np.float32))
        # Scaled so that a slow code is no larger than a fast one.
        scales = np.sqrt(1 - np.append(alphas, alphas[0]) ** 2)[:, None]
        self._scales = device.upload(scales.astype(np.float32))
        shares = alphas[:, None] ** np.arange(self.window)
        shares = np.vstack([shares, np.append(0, shares[0, :-1])]) * scales
        self._shares = device.upload(np.where(shares > 0.01, shares, 0).astype(np.float32))

        slots, inputs = settings.slots, self._shape[0] * width
        table = partial(Weights, device, rate=settings.table_rate)
        layer = partial(Weights, device, rate=settings.layer_rate)
        self.tables = {
            "embedding": table(rng.normal(0, 0.01, (slots, width))),
            "bias": table(rng.normal(0, 0, (slots, 1))),
        }
        self.layers = {
            "hidden": layer(rng.normal(0, inputs**-0.5, (inputs, hidden))),
            "hidden_bias": layer(rng.normal(0, 0, (1, hidden))),
            "output": layer(rng.normal(0, hidden**-0.5, (hidden, width))),
        }

    def start(self) -> Array:
        return self.device.xp.zeros(self._shape, np.float32)

    def advance(self, runs: Runs[Array], context: Array, slots: Array) -> Array:
        device, words = self.device, self.tables["embedding"].values[slots]
        codes = [device.fofe_scan(words[part], self._alphas, state) for state, part in runs]
        return (device.xp.concatenate(codes) * self._scales).reshape(len(slots), runs[0][0].size)

    def _forward(self, inputs: Array) -> tuple[Array, Array]:
        device, layers = self.device, self.layers
        hidden = device.product(inputs, layers["hidden"].values) + layers["hidden_bias"].values
        hidden = device.xp.maximum(hidden, 0)
        return hidden, device.product(hidden, layers["output"].values)

    def logits(self, inputs: Array, size: int) -> Array:
        _, query = self._forward(inputs)
        return self.device.dot_logits(query, self.tables["embedding"].values[:size])

    def gradients(self, batch: Batch) -> dict[str, Array]:
        """Of the NCE loss, with a normaliser of 1: tell each token from all the noise words."""
        device, xp, tokens = self.device, self.device.xp, len(batch.inputs)
        slots = batch.touched[batch.candidates]
        words = self.tables["embedding"].values[slots]
        data, noise = words[:tokens], words[tokens:]
        offsets = self.tables["bias"].values[slots] + batch.offsets[:, None]
        hidden, query = self._forward(batch.inputs)

        d_data = sigmoid(xp, (query * data).sum(axis=1, keepdims=True) + offsets[:tokens]) - 1
        d_noise = sigmoid(xp, query @ noise.T + offsets[tokens:].T)
        d_query = d_data * data + d_noise @ noise
        d_hidden = (d_query @ self.layers["output"].values.T) * (hidden > 0)
        d_codes = (d_hidden @ self.layers["hidden"].values.T).reshape(tokens, *self._shape)
        d_words = xp.concatenate([d_data * query, d_noise.T @ query])
        d_bias = xp.concatenate([d_data, d_noise.sum(axis=0)[:, None]])

        d_embedding = gather_sum(device, len(batch.touched), batch.candidates, d_words)
        device.spread(d_embedding, batch.context, self._shares, d_codes)
        return {
            "embedding": d_embedding,
            "bias": gather_sum(device, len(batch.touched), batch.candidates, d_bias),
            "hidden": batch.inputs.T @ d_hidden,
            "hidden_bias": d_hidden.sum(axis=0, keepdims=True),
            "output": hidden.T @ d_query,
        }

    def refresh(self, size: int, touched: Array) -> None:
        """Nothing is derived from the weights."""
