"""The personal model: one user's next word, as the gate mixes it from all the columns."""

from collections import defaultdict
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from foreword.engine.suggest import gate, words
from foreword.engine.suggest.base_model import BaseModel, BasePrediction
from foreword.engine.suggest.columns import Columns
from foreword.engine.suggest.document import Document
from foreword.engine.suggest.lexicon import UNMARKED, Lexicon, Numbers, Weights
from foreword.engine.suggest.spellings import Spellings
from foreword.protocol.messages import Floats

if TYPE_CHECKING:
    from foreword.engine.core.forecast import Forecast
    from foreword.engine.suggest.pretrained_words import PretrainedWords

Result = TypeVar("Result")
Asking = Generator[list[str], "Forecast | None", Result]
"""Yields the tokens that it needs the shared model's forecast for, which may take a while."""
Ask = Callable[[str], Asking["PersonalModel"]]
"""Gives one user's model after a text."""
Found = tuple[Numbers, NDArray[Any]]

_ADDED_WORD = 1e-4  # The probability of each word that the user has added.
_ALL_ADDED_WORDS = 0.02  # The most probability that added words have together.
_LEAST_UNKNOWN = 1e-3


def _by_source(weights: dict[str, float]) -> dict[str, float]:
    """Sum columns' weights by source. A blend of two sources counts half for each."""
    totals = defaultdict[str, float](float)
    for name, weight in weights.items():
        for source in (sources := name.partition("/")[0].split("+")):
            totals[source] += weight / len(sources)
    return dict(totals)


class PersonalModel:
    """One user's next-word distribution. Numbers span the base, profile and text's lexicons."""

    def __init__(
        self,
        base: BaseModel,
        prediction: BasePrediction,
        columns: Columns,
        document: Document,
        before: str,
    ) -> None:
        self.memory = memory = document.memory
        self.spellings = Spellings(base, prediction, columns, document, before)
        self.written = self.spellings.written
        self.base, self.prediction = base, prediction
        self.text = text = columns.text
        self._lexicons = [(each, len(each)) for each in (base.lexicon, *text.lexicons)]
        self.base_size = len(base.lexicon)
        self.meant: dict[int, tuple[int, float] | None] = {}
        """Caches the word that one of the user's own is a slip for, and the chance of that."""

        listed = min(_ALL_ADDED_WORDS, _ADDED_WORD * len(memory.added))
        added = np.zeros(len(text.shared))
        added[memory.added] = listed / max(len(memory.added), 1)
        weights = gate.shipped("words").weights(columns.offsets, columns.signals)
        weights = {name: weight * (1 - listed) for name, weight in weights.items()}
        self.probs: Floats = columns.mixed(weights, added)
        self.weights = _by_source(weights)
        self.unknown = max(1 - float(self.probs.sum()), _LEAST_UNKNOWN)
        """The chance of a word that no source knows."""

    def add_pretrained(self, pretrained: "PretrainedWords", columns: Columns) -> None:
        """Mix a pretrained transformer's next-word distribution into this one."""
        added, signals = pretrained.columns(self.probs, columns)
        gate_signals = columns.signals | signals
        weights = gate.shipped("pretrained").weights(dict.fromkeys(added, 0), gate_signals)
        self.probs = sum((weights[name] * added[name] for name in added), np.zeros(1, np.float32))
        self.unknown = max(1 - float(self.probs.sum()), _LEAST_UNKNOWN)
        sources = _by_source(weights)
        others = sources.pop("others")
        self.weights = sources | {name: others * each for name, each in self.weights.items()}

    def search(self, find: Callable[[Lexicon, slice], Found]) -> Found:
        """Join what a search finds in each lexicon, given that one's span of `probs`."""
        numbers, values, first = [], [], 0
        for lexicon, size in self._lexicons:
            if size:
                found, value = find(lexicon, slice(first, first + size))
                if len(lexicon) > size:  # It has grown since.
                    found, value = found[found < size], value[found < size]
                numbers.append(first + found)
                values.append(value)
            first += size
        return np.concatenate(numbers), np.concatenate(values)

    def match(self, prefix: str, typos: bool = True) -> tuple[Numbers, Weights]:
        """Return the numbers of the words that a prefix may stand for, and how well each fits."""
        return self.search(lambda lexicon, _: lexicon.match(prefix, typos))

    def likelier_than(self, least: float) -> Numbers:
        """Return the numbers of the words that are more likely than this. Marks are no words."""
        likely = self.probs > least
        likely[0] = False
        likely[self.base_size :] &= self.text.are_words
        return np.flatnonzero(likely)

    def key(self, number: int) -> str:
        for lexicon, size in self._lexicons:
            if number < size:
                return lexicon.keys[number]
            number -= size
        raise IndexError(number)

    def number(self, key: str) -> int | None:
        first = 0
        for lexicon, size in self._lexicons:
            if (number := lexicon.numbers.get(key, size)) < size:
                return first + number
            first += size
        return None

    def unknown_start(self, start: str) -> float:
        """Return the chance of a word that no source knows, and that starts with this key."""
        return self.unknown * self.base.unknown_words.chance(start)

    def chance_of_start(self, prefix: str) -> float:
        """Return the chance that the word, known or not, starts with a prefix."""
        if not prefix:
            return 1
        numbers, fits = self.match(prefix, typos=False)
        return float(self.probs[numbers[fits >= UNMARKED]].sum()) + self.unknown_start(
            words.key(prefix)
        )
