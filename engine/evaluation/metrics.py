"""Running totals of scored text, in constant memory."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from foreword.engine.core.scored import Scored
from foreword.engine.evaluation.perplexity import perplexity

if TYPE_CHECKING:
    from foreword.engine.core.text_stream import Passage


class ScoreTotals:
    """Sums of the mixture's and each expert's scores over a text."""

    def __init__(self, experts: Sequence[str]) -> None:
        self.experts = experts
        self.tokens = self.bytes = self.unknown = 0
        self._nats = 0.0
        self._expert_nats, self._weights = np.zeros((2, len(experts)))

    def add(self, scored: Scored, size: int) -> None:
        self.tokens += len(scored.mixture)
        self.bytes += size
        self.unknown += int(scored.unknown.sum())
        self._nats -= float(scored.mixture.sum())
        self._expert_nats -= scored.charged().sum(axis=0)
        self._weights += scored.weights.sum(axis=0)

    def add_passage(self, passage: "Passage") -> None:
        self.add(passage.scored, passage.tokens.size)

    def sums(self) -> list[float]:
        """Return the totals in the form that `include` takes."""
        by_expert = *self._expert_nats.tolist(), *self._weights.tolist()
        return [self.tokens, self.bytes, self.unknown, self._nats, *by_expert]

    def include(self, sums: Sequence[float]) -> None:
        """Add the totals of other text, scored by the same experts."""
        self.tokens += int(sums[0])
        self.bytes += int(sums[1])
        self.unknown += int(sums[2])
        self._nats += sums[3]
        nats, weights = np.reshape(sums[4:], (2, -1))
        self._expert_nats += nats
        self._weights += weights

    def figures(self) -> dict[str, Any]:
        """Return the totals as `--json` prints them. With no tokens, every rate is None."""

        def ratio(amount: float, whole: float) -> float | None:
            return float(amount / whole) if self.tokens and whole else None

        def cost(nats: float) -> dict[str, float | None]:
            return {
                "perplexity": perplexity(float(nats) / self.tokens) if self.tokens else None,
                "bits_per_word": ratio(nats / math.log(2), self.tokens),
                "bits_per_byte": ratio(nats / math.log(2), self.bytes),
            }

        columns = zip(self.experts, self._expert_nats, self._weights, strict=True)
        return {
            "tokens": self.tokens,
            "bytes": self.bytes,
            **cost(self._nats),
            "unknown_rate": ratio(self.unknown, self.tokens),
            "experts": {
                name: {**cost(nats), "weight": ratio(weight, self.tokens)}
                for name, nats, weight in columns
            },
        }
