"""Part-of-speech features (Hou, Zhang and Dai): more context for the FOFE net.

A tag, or a pair of tags, has a row of the embedding table after the words' rows. The net gets a
code of the last tags, and the same code one token earlier.
"""

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import Ids
from foreword.protocol.tags import TAGS
from foreword.workers.neural.settings import TAG_WINDOW


class TagFeatures:
    """Encodes earlier tags as context. `mono` uses the last tag alone, `fofe-tie` tag pairs."""

    def __init__(self, kind: str, alpha: float, first_row: int) -> None:
        self._paired, self._first_row = kind == "fofe-tie", first_row
        self.rows = TAGS * TAGS if self._paired else TAGS
        code = np.ones(1) if kind == "mono" else alpha ** np.arange(TAG_WINDOW)
        code /= np.linalg.norm(code)
        self.shares: NDArray[np.float64] = np.array([np.append(code, 0), np.append(0, code)])
        """The weight of each earlier tag in the current code (row 0) and the previous (row 1)."""
        self.reach = self.shares.shape[1] + self._paired
        """How many tags `encode` needs."""

    def encode(self, tags: Ids) -> Ids:
        """Return the embedding table's rows for each token's earlier tags, latest first."""
        tags = tags[:, : self.reach]
        return self._first_row + (tags[:, 1:] * TAGS + tags[:, :-1] if self._paired else tags)
