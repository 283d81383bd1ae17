"""An expert that predicts a word from the one `distance` places before it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from foreword import experts
from foreword.experts import UNKNOWN, ExpertContext, Forget, Scores, TokenBatch


@dataclass(frozen=True)
class Settings:
    distance: int = 2
    prior: float = 20.0  # The weight of plain word frequencies, in counts.

    def __post_init__(self) -> None:
        if self.distance < 1 or self.prior <= 0:
            raise ValueError("'distance' and 'prior' must be above 0")


class Skipgram(experts.Expert):
    def __init__(self, settings: Settings, context: ExpertContext) -> None:
        self.prior, self.start = settings.prior, [UNKNOWN] * settings.distance
        self.counts, self.total = [1] * context.known, context.known
        self.pairs: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self.recent: dict[int, list[int]] = {}  # Each stream's last ids, oldest first.

    def _scores(self, stream: int, words: range) -> tuple[list[float], float]:
        seen = self.pairs.get(self.recent.get(stream, self.start)[0], Counter())
        uses, base = seen.total(), self.prior / self.total
        probs = [(seen[word] + base * self.counts[word]) / (uses + self.prior) for word in words]
        return probs, uses / (uses + self.prior)

    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        probs, signals = np.empty((len(batch.ids), 1)), np.empty((len(batch.ids), 1), np.float32)
        for stream, part in batch.runs():
            for t, word in enumerate(batch.ids[part].tolist(), part.start):
                known = word if word < len(self.counts) else UNKNOWN
                probs[t], signals[t] = self._scores(stream, range(known, known + 1))
                before, *rest = self.recent.get(stream, self.start)
                self.recent[stream] = [*rest, word]
                if learn:
                    self.pairs[before][word] += 1
                    self.counts[known] += 1
                    self.total += 1
                    if word == len(self.counts):  # A new word is known from now on.
                        self.counts.append(1)
                        self.total += 1
        return Scores(probs, signals)

    def predict(self, stream: int) -> Scores:
        probs, signal = self._scores(stream, range(len(self.counts)))
        return Scores(np.array(probs)[:, None], np.array([[signal]], np.float32))

    def copy_stream(self, source: int, target: int) -> None:
        self.recent[target] = self.recent.get(source, self.start)

    def close_stream(self, stream: int) -> None:
        self.recent.pop(stream, None)

    def forget(self, request: Forget) -> None:
        tree = self.save()
        if len(request.ids):
            tree["counts"] = np.bincount(request.ids, self.counts).astype(np.int64)
            tree["pairs"][:, :2] = experts.renumbered(tree["pairs"][:, :2], request.ids)
            tree["recent"] = experts.renumbered(tree["recent"], request.ids)
        tree["pairs"][:, 2] = np.round(tree["pairs"][:, 2] * request.share)
        self.load(tree)

    def save(self) -> dict[str, Any]:
        pairs = [(a, b, count) for a, seen in self.pairs.items() for b, count in seen.items()]
        return {
            "counts": np.array(self.counts),
            "pairs": np.array(pairs, np.int64).reshape(-1, 3),
            "streams": list(self.recent),
            "recent": np.array(list(self.recent.values()), np.int32),
        }

    def load(self, tree: dict[str, Any]) -> None:
        self.counts, self.total = tree["counts"].tolist(), int(tree["counts"].sum())
        self.recent = dict(zip(tree["streams"], tree["recent"].tolist(), strict=True))
        self.pairs = defaultdict(Counter)
        for before, word, count in tree["pairs"][tree["pairs"][:, 2] > 0].tolist():
            self.pairs[before][word] += count


SPEC = experts.ExpertSpec(
    factory="foreword_skipgram:Skipgram",
    settings=Settings,
    outputs=lambda _: experts.Outputs(columns=["main"], signals=["evidence"]),
)
