"""The interface between the engine and a model's kind of token."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import call
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foreword.engine.config.budget import Budget
from foreword.engine.text.tokenise import Tokeniser
from foreword.protocol.messages import Ids, Probs
from foreword.protocol.trees import Tree

Symbols = Sequence[Any] | Ids
"""Tokens as a user gives them: words, or an array of token ids."""
Runner = Callable[[Callable[[], object]], object]
"""Makes a call, now or in another thread."""


@dataclass(frozen=True)
class Encoded:
    """The ids of a run of tokens, with the spelling cost of the unknown ones."""

    ids: Ids
    unknown: NDArray[np.bool_]
    """Which tokens were outside the vocabulary when they came."""
    spelling: Probs
    """The log probability of each unknown word's spelling, and 0 for the other tokens."""
    filled: bool = False
    """Whether it stops at a new word that has filled the vocabulary."""


class Alphabet(ABC):
    """Gives tokens the ids that the experts see."""

    words: Sequence[Any]
    """The tokens by id. It only grows, until an eviction replaces it with another."""
    fixed: int
    """How many of the first tokens are never evicted, and are outside the budget."""

    def __len__(self) -> int:
        return len(self.words)

    @abstractmethod
    def tokeniser(self, held: str = "") -> Tokeniser:
        """Return a tokeniser for one stream's text."""

    @abstractmethod
    def check(self, text: str, tokens: Symbols) -> None:
        """Raise `InputError` unless all of this input can be read."""

    @abstractmethod
    def ids(self, words: Symbols) -> Ids:
        """Return the tokens' ids, adding none."""

    def encode(
        self, words: Symbols, learn: bool, spelt: bool = True, run: Runner = call
    ) -> Encoded:
        """Encode tokens, adding new ones if `learn`. Unless `spelt`, no spelling costs anything.

        `run` gets any call that fills in the spelling. Such calls must be made in order, and before
        the alphabet evicts or is saved.
        """
        return Encoded(self.ids(words), np.zeros(len(words), np.bool_), np.zeros(len(words)))

    def widths(self) -> Ids:
        """Return each id's length in characters, negated for one that a space sets apart."""
        return np.ones(len(self), np.int32)

    def limit(self, budget: Budget, counts: Probs) -> None:  # noqa: B027
        """Apply a budget. `counts` stands in for the tokens' uses, if none have been kept yet."""

    def evict_if_full(self) -> Ids | None:
        """Drop the tokens used least of late, if need be, and return each old id's new one."""
        return None

    def fade(self, share: float) -> None:  # noqa: B027
        """Scale the tokens' uses, for a half-life."""

    def save(self) -> Tree:
        return {}

    def load(self, tree: Tree) -> None:  # noqa: B027
        """Become the alphabet that was saved."""
