"""Predicts the word after a long context, and reads only what was added since the last time."""

import itertools
from collections import OrderedDict
from collections.abc import Callable

from foreword.engine.core.engine import Engine
from foreword.engine.core.mixer import Forecast

STEP = 8
"""Contexts are kept at multiples of so many tokens. The rest goes with each prediction."""
KEPT = 64
"""Contexts that are kept: other users', and earlier ones to go back to after an edit."""
_UNSETTLED = 2
"""The last tokens may change as the text goes on."""
_FIRST = -(1 << 40)
_EMPTY = 0


class Documents:
    """Scratch streams, each found by the tokens that it has read. Nothing learns from them."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._numbers = engine, itertools.count(_FIRST, -1)
        self._streams = OrderedDict[tuple[str, ...], int]()
        self.paused = False
        """While this is true the engine is only asked to predict, so a context is read whole."""

    def forecast(self, words: list[str], done: Callable[[Forecast | None], None]) -> None:
        settled = max(len(words) - _UNSETTLED, 0) // STEP * STEP
        stream, read = self._longest_kept(words[:settled])
        if read < settled and not self.paused:
            source, stream = stream, next(self._numbers)
            self._engine.copy(source, stream)
            self._engine.read(stream, words[read:settled], False, None)
            self._streams[tuple(words[:settled])], read = stream, settled
            if len(self._streams) > KEPT:
                self._engine.close(self._streams.popitem(last=False)[1])
        self._engine.predict(stream, words[read:], done, caches=False)

    def _longest_kept(self, words: list[str]) -> tuple[int, int]:
        """Return the stream that has read the most of these words and no others, and how many."""
        for length in range(len(words), 0, -STEP):
            if (start := tuple(words[:length])) in self._streams:
                self._streams.move_to_end(start)
                return self._streams[start], length
        return _EMPTY, 0

    def clear(self) -> None:
        """Close them all. They hold users' own text, which must not reach a snapshot."""
        while self._streams:
            self._engine.close(self._streams.popitem()[1])
