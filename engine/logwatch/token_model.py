"""The engine's count table, as a model of a log's words or of the order of its lines."""

import math

import numpy as np

from foreword.engine.config.settings import Settings
from foreword.engine.core.checkpoint import learner_from, snapshot_of
from foreword.engine.core.mixer import Forecast
from foreword.engine.core.scored import Scored
from foreword.protocol.messages import LINE_END
from foreword.protocol.trees import Tree

_SETTINGS = Settings(("kn",), order=3, pretokenized=True, memory=8 * 10**6)
_SCRATCH = -1


class TokenModel:
    """Scores tokens and then learns them, in bounded memory."""

    def __init__(self, saved: Tree | None = None) -> None:
        self._learner = learner_from(Settings(**saved["settings"]) if saved else _SETTINGS, saved)
        self._engine = self._learner.engine

    def read(self, stream: int, tokens: list[str]) -> list[float]:
        """Return the bits of surprise of a stream's next tokens, spelling included."""
        results: list[Scored] = []
        self._engine.read(stream, tokens, True, results.append)
        self._engine.drain()
        bits: list[float] = (results[0].mixture / -math.log(2)).tolist()
        return bits

    def likeliest(self, context: list[str], but: str, count: int = 3) -> list[str]:
        """Return the likeliest words after the start of a line, leaving out one."""
        results: list[Forecast | None] = []
        self._engine.predict(_SCRATCH, context[-_SETTINGS.order :], results.append)
        self._engine.drain()
        assert results[0]
        probs, words = results[0].mixture[LINE_END + 1 :], results[0].words[LINE_END + 1 :]
        best = np.argsort(-probs, kind="stable")[: count + 1].tolist()
        return [words[each] for each in best if words[each] != but][:count]

    def close(self, stream: int) -> None:
        self._engine.close(stream)

    def save(self) -> Tree:
        return snapshot_of(self._learner)
