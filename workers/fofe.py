"""The FOFE net (Zhang et al. 2015).

A code is z[t] = alpha * z[t - 1] + embedding(word[t]). The net reads one code per forgetting
factor and, at second order, the first factor's code from one token earlier. That is the whole
second-order state: every other z[t - 1] is a linear function of these.
"""

import numpy as np

from foreword.workers.device import Array, Device
from foreword.workers.expert import Runs
from foreword.workers.feedforward import FeedForward
from foreword.workers.recipes import FofeSettings


class Fofe(FeedForward):
    def __init__(self, device: Device, rng: np.random.Generator, settings: FofeSettings) -> None:
        alphas = np.array(settings.alphas)
        self._shape, parts = (len(alphas) + 1, settings.width), len(alphas) + settings.order - 1
        self._alphas = device.upload(alphas.astype(np.float32))
        # Scaled so that a slow code is no larger than a fast one.
        scales = np.sqrt(1 - np.append(alphas, alphas[0]) ** 2)[:parts, None]
        self._scales = device.upload(scales.astype(np.float32))
        shares = alphas[:, None] ** np.arange(settings.window)
        shares = np.vstack([shares, np.append(0, shares[0, :-1])])[:parts] * scales
        hidden = [settings.hidden] * settings.depth
        super().__init__(
            device, rng, settings, np.where(shares > 0.01, shares, 0), hidden, settings.tied
        )

    def start(self) -> Array:
        return self.device.xp.zeros(self._shape, np.float32)

    def advance(self, runs: Runs[Array], context: Array, slots: Array) -> Array:
        device, words, parts = (
            self.device,
            self.tables["embedding"].values[slots],
            len(self._scales),
        )
        codes = [device.fofe_scan(words[part], self._alphas, state) for state, part in runs]
        codes = device.xp.concatenate(codes)[:, :parts] * self._scales
        return device.xp.ascontiguousarray(codes).reshape(len(slots), parts * self._shape[1])
