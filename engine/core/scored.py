"""The engine's result for a run of tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import Probs


@dataclass(frozen=True)
class Scored:
    """Tokens' natural log probabilities, spelling included."""

    unknown: NDArray[np.bool_]
    mixture: Probs
    experts: Probs
    """A column per expert, like `weights`. NaN where the mixture went without the expert."""
    weights: Probs

    def charged(self) -> Probs:
        """Return `experts`, with the mixture's score wherever one was absent."""
        return np.where(self.weights, self.experts, self.mixture[:, None])

    @staticmethod
    def joined(parts: "Sequence[Scored]") -> "Scored":
        columns = zip(*(vars(each).values() for each in parts), strict=True)
        return parts[0] if len(parts) == 1 else Scored(*map(np.concatenate, columns))

    def __getitem__(self, part: slice) -> "Scored":
        return Scored(
            self.unknown[part], self.mixture[part], self.experts[part], self.weights[part]
        )
