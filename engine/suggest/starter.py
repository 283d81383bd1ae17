"""A state's starter: the languages that it names, mixed by how well each fits the latest words."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foreword.engine.storage import files
from foreword.engine.storage.directory import STARTER, has_starter
from foreword.engine.suggest.lexicon import Lexicon
from foreword.engine.suggest.sentences import ends_sentence
from foreword.engine.suggest.starters import ngrams
from foreword.engine.suggest.starters.language import Language, load
from foreword.engine.suggest.user_text import UserText
from foreword.engine.suggest.words import GAP
from foreword.protocol.messages import Probs

_KIND = b"STAR"
_SWITCH = 0.03
"""The chance that a word is not of the language of the one before."""
_HISTORY = 24
"""How many of the latest pieces of text decide which language the user is writing."""
_UNLISTED = 1e-9  # The frequency in a language of a word that its list lacks.
_CONTEXT = 6  # The latest pieces of text from which an n-gram's context is taken.


def write_starter(folder: Path, languages: Sequence[str]) -> None:
    files.write_tree(folder / STARTER, _KIND, 0, {"languages": list(languages)})


def stored_languages(folder: Path) -> list[str]:
    """Return a state's languages. Release 0.1 stored a list of English words, or an empty one."""
    if not has_starter(folder):
        return []
    tree = files.read_tree(folder / STARTER, _KIND, 0)
    return list(tree.get("languages", ["en"] if tree.get("words") else []))


class Starter:
    """Predicts words from built-in data on some languages. It fills the empty lexicon given."""

    def __init__(self, codes: Sequence[str], lexicon: Lexicon) -> None:
        self._languages, self._lexicon = [*map(load, codes)], lexicon
        self._numbers = [lexicon.add(each.keys, each.letters) for each in self._languages]
        self._size = len(lexicon)
        # By language and lexicon number: the language's own id, or -1, and the word's frequency.
        self._ids = np.full((len(codes), self._size), -1, np.int32)
        self._frequencies = np.zeros(self._ids.shape)
        for row, language in enumerate(self._languages):
            self._ids[row, self._numbers[row]] = np.arange(len(language.keys))
            self._frequencies[row, self._numbers[row]] = language.frequencies

    def shares(self, text: UserText) -> Probs:
        """Return each language's probability for the next word, given the user's last words."""
        shares = np.full(len(self._languages), 1 / len(self._languages))
        if len(shares) > 1:
            recent = text.last_words(_HISTORY)
            for number in recent[(recent > 0) & (recent < self._size)]:
                shares *= self._frequencies[:, number] + _UNLISTED
                shares = (1 - _SWITCH) * shares / shares.sum() + _SWITCH / len(shares)
        return shares

    def share_with_context(self, shares: Probs) -> float:
        """Return the total share of the languages that have n-grams."""
        return float(shares[[bool(each.orders) for each in self._languages]].sum())

    def frequencies(self, shares: Probs) -> Probs:
        mixed: Probs = np.einsum("l,lw->w", shares, self._frequencies)
        return mixed

    def predict(self, shares: Probs, text: UserText) -> Probs:
        """Return the next word's distribution by lexicon number."""
        probs = np.zeros(self._size)
        for row, language in enumerate(self._languages):
            context = self._context(row, text.last_keys(_CONTEXT))
            own = ngrams.distribution(language.unigrams, language.orders, context)
            if len(shares) == 1 and len(own) == self._size:  # Then its ids are the numbers.
                return own
            probs[self._numbers[row]] += shares[row] * own
        return probs

    def _context(self, row: int, last: Sequence[str]) -> list[int]:
        """Return a language's ids since the last word that it lacks, passing over commas."""
        context = list[int]()
        for key in last:
            number = self._lexicon.numbers.get(key, self._size)
            if ends_sentence(key):
                context = [ngrams.BOUNDARY]
            elif number < self._size and self._ids[row, number] > 0:
                context.append(int(self._ids[row, number]))
            elif any(map(str.isalnum, key)) or key == GAP:
                context = []
        return context

    def spelling(self, number: int, shares: Probs) -> tuple[str, Language] | None:
        """Return a word as it is written in its likeliest language, and that language."""
        if not 0 < number < self._size:
            return None
        row = (shares * self._frequencies[:, number]).argmax() if len(shares) > 1 else 0
        if not self._frequencies[row, number]:
            return None
        key, language = self._lexicon.keys[number], self._languages[row]
        return language.spellings.get(key, key), language
