"""Plots learning curves and mixture weights along the stream."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foreword.engine.core.scored import Scored
from foreword.engine.storage.files import replacing

POINTS = 128


class Curves:
    """Score sums over at most POINTS equal spans of the stream. The spans double as it grows."""

    def __init__(self, experts: Sequence[str]) -> None:
        self._experts, self._tokens, self._span = experts, 0, 1
        # Columns: tokens, the mixture's log probability, the experts', and the experts' weights.
        self._sums = np.zeros((POINTS, 2 + 2 * len(experts)))

    def add(self, scored: Scored) -> None:
        places = self._tokens + np.arange(len(scored.mixture))
        self._tokens += len(places)
        while self._tokens > POINTS * self._span:
            merged = self._sums[::2] + self._sums[1::2]
            self._sums = np.vstack([merged, np.zeros_like(merged)])
            self._span *= 2
        rows = np.column_stack(
            [np.ones(len(places)), scored.mixture, scored.charged(), scored.weights]
        )
        np.add.at(self._sums, places // self._span, rows)

    def means(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each span's midpoint, bits per word (the mixture's first) and mean weights."""
        sums = self._sums[self._sums[:, 0] > 0]
        counts, split = sums[:, :1], 2 + len(self._experts)
        middles = np.cumsum(counts) - counts[:, 0] / 2
        return middles, -sums[:, 1:split] / counts / np.log(2), sums[:, split:] / counts

    def draw(self, path: str, trained: int) -> None:
        """Write the plot to `path`, marking the first `trained` tokens as training text."""
        from matplotlib.figure import Figure  # Slow to import, and most runs draw nothing.

        middles, bits, weights = self.means()
        figure = Figure(figsize=(9, 6.5), layout="constrained")
        top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
        top.plot(middles, bits[:, 1:], linewidth=1, label=self._experts)
        top.plot(middles, bits[:, 0], linewidth=2, color="black", label="mixture")
        bottom.stackplot(middles, weights.T)
        if trained:
            for axes in top, bottom:
                axes.axvline(trained, color="0.3", linestyle="--", label="end of training text")
        top.set(ylabel="bits per word", title=f"Means over each {self._span:,} tokens")
        top.grid(alpha=0.3)
        top.legend()
        bottom.set(xlabel="tokens read", ylabel="mixture weight", ylim=(0, 1))
        bottom.set_xlim(0, self._tokens)
        bottom.xaxis.set_major_formatter("{x:,.0f}")
        with replacing(Path(path), private=False) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=110)
