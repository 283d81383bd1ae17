"""The fixed-size ordinally forgetting encoding (FOFE) net (Zhang et al. 2015).

A code is z[t] = alpha * z[t - 1] + embedding(word[t]). The net reads one code per forgetting
factor and, at second order, the first factor's code from one token earlier. That is the whole
second-order state: every other z[t - 1] is a linear function of these.
"""

import numpy as np
from numpy.typing import NDArray

from foreword.workers.devices.base import Array, Device, Running
from foreword.workers.neural.feedforward import FeedForward, Shape
from foreword.workers.neural.pos_features import TagFeatures
from foreword.workers.neural.settings import FofeSettings

FAINT = 0.01
"""Learning leaves out a word whose share in a code is smaller than this."""


class Fofe(FeedForward):
    """The `fofe` model: a feed-forward net over decaying sums of the earlier words' embeddings."""

    def __init__(self, device: Device, rng: np.random.Generator, settings: FofeSettings) -> None:
        alphas = np.array(settings.alphas)
        self._shape, parts = (len(alphas) + 1, settings.width), len(alphas) + settings.order - 1
        self._alphas = device.upload(alphas.astype(np.float32))
        shares = alphas[:, None] ** np.arange(settings.window)
        shares = np.vstack([shares, np.append(0, shares[0, :-1])])
        # Scaled so that a slow code is no larger than a fast one.
        blend = np.diag(np.sqrt(1 - np.append(alphas, alphas[0]) ** 2))[:parts]
        if settings.separate:
            blend = _separating(blend @ shares) @ blend
        self._blend = device.upload(blend.astype(np.float32))
        shares = blend @ shares
        tags = None
        if settings.pos != "none":
            tags = TagFeatures(settings.pos, settings.pos_alpha, settings.slots)
            self._tag_shares = device.upload(tags.shares.astype(np.float32))
            word_rows = [shares, np.zeros((parts, tags.shares.shape[1]))]
            tag_rows = [np.zeros((len(tags.shares), settings.window)), tags.shares]
            shares = np.block([word_rows, tag_rows])
        hidden = (settings.hidden,) * settings.depth
        shape = Shape(hidden, settings.tied, settings.gated, settings.direct)
        shares = np.where(np.abs(shares) > FAINT, shares, 0)
        super().__init__(device, rng, settings, shares, shape, tags)

    def start(self) -> Array:
        return self.device.xp.zeros(self._shape, np.float32)

    def advance(self, runs: Running, context: Array, slots: Array) -> Array:
        device, xp = self.device, self.device.xp
        words, (rows, width) = self._context.rows(slots), self._shape
        codes = device.fofe_scan(words, self._alphas, runs)
        index = xp.arange(len(slots) * rows, dtype=np.int32).reshape(len(slots), rows)
        parts = device.collect(codes.reshape(-1, width), index, self._blend)
        if self.tags:
            tags = self._context.collect(context[:, self.window :], self._tag_shares)
            parts = xp.concatenate([parts, tags], axis=1)
        return parts.reshape(len(slots), len(self._shares) * width)


def _separating(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the matrix that removes from each code what codes of shorter memory already hold."""
    order = np.argsort(shares**2 @ np.arange(shares.shape[1]), kind="stable")
    basis, triangle = np.linalg.qr(shares[order].T)
    signs = np.sign(np.diag(triangle))
    rows = np.zeros(shares.shape)
    rows[: len(signs)] = (basis * signs).T
    return rows @ np.linalg.pinv(shares, 1e-3)
