"""A state's starter: the languages that it names, mixed by how well each fits the latest words."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from foreword.engine.storage import files
from foreword.engine.storage.directory import STARTER, has_starter
from foreword.engine.suggest.lexicon import Lexicon, Numbers
from foreword.engine.suggest.slips import slips_of
from foreword.engine.suggest.starters.language import Language, load
from foreword.engine.suggest.user_text import UserText
from foreword.engine.suggest.words import checksums
from foreword.protocol.messages import Floats, Probs

_KIND = b"STAR"
_SWITCH = 0.03
"""The chance that a word is not of the language of the one before."""
_HISTORY = 24
"""How many of the latest pieces of text decide which language the user is writing."""
_UNLISTED = 1e-9  # The frequency in a language of a word that its list lacks.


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
        self.languages, self._lexicon = [*map(load, codes)], lexicon
        self.numbers = [lexicon.add(each.keys, each.letters) for each in self.languages]
        """By language and id, a word's number in the lexicon."""
        self._size = len(lexicon)
        # By language and lexicon number: the language's own id, or 0, and the word's frequency.
        self._ids = np.zeros((len(codes), self._size), np.int32)
        self._frequencies = np.zeros(self._ids.shape, np.float32)
        self.capitalised = np.zeros(self._size, np.bool_)
        """Which words have a capital in the first language that lists them."""
        for row, language in reversed([*enumerate(self.languages)]):
            self._ids[row, self.numbers[row]] = np.arange(len(language.keys))
            self._frequencies[row, self.numbers[row]] = language.frequencies
            self.capitalised[self.numbers[row]] = language.capitalised

    def id_of(self, row: int, key: str) -> int:
        """Return a word's id in one of the languages, or 0 if that lacks it."""
        number = self._lexicon.numbers.get(key, self._size)
        return int(self._ids[row, number]) if number < self._size else 0

    def shares(self, text: UserText) -> Probs:
        """Return each language's probability for the next word, given the user's last words."""
        shares = np.full(len(self.languages), 1 / len(self.languages))
        if len(shares) > 1:
            recent = text.last_words(_HISTORY)
            for number in recent[(recent > 0) & (recent < self._size)]:
                shares *= self._frequencies[:, number] + _UNLISTED
                shares = (1 - _SWITCH) * shares / shares.sum() + _SWITCH / len(shares)
        return shares

    def share_with_context(self, shares: Probs) -> float:
        """Return the total share of the languages that have context. A sample alone counts half."""
        return float(shares @ [bool(e.pairs) / 2 + bool(e.sample) / 2 for e in self.languages])

    def frequencies(self, shares: Probs) -> Floats:
        mixed: Floats = np.einsum("l,lw->w", shares.astype(np.float32), self._frequencies)
        return mixed

    def predict(self, shares: Probs, keys: Sequence[str]) -> Floats:
        """Return by lexicon number the next word's distribution after some pieces of text."""
        each = [one.predict(keys, partial(self.id_of, at)) for at, one in enumerate(self.languages)]
        if len(each) == 1 and len(each[0]) == self._size:  # Then its ids are the numbers.
            return each[0]
        probs = np.zeros(self._size, np.float32)
        for share, ids, own in zip(shares.tolist(), self._ids, each, strict=True):
            gathered = np.append(np.float32(0), own[1:] * share).take(ids, mode="wrap")
            probs += gathered
            probs[0] += share * own[0]
        return probs

    def spelling(self, key: str, last: str, shares: Probs) -> tuple[str, Language] | None:
        """Return a word as its likeliest language writes it after another, and that language."""
        if not 0 < (number := self._lexicon.numbers.get(key, 0)) < self._size:
            return None
        row = (shares * self._frequencies[:, number]).argmax() if len(shares) > 1 else 0
        language = self.languages[row]
        return language.spelling(int(self._ids[row, number]), last), language

    def sounding_like(self, row: int, key: str) -> Numbers:
        """Return the numbers of one language's words that sound like a word."""
        language = self.languages[row]
        (sound,) = checksums([slips_of(language.code).sounds(key)])
        return self.numbers[row][np.flatnonzero(language.sounds == sound)]

    def may_follow(self, elided: str, key: str) -> bool:
        """Return whether a word may follow the j of j'ai or the like, for all that is known."""
        verdicts = [
            bool(language.elisions[elided][known])
            for row, language in enumerate(self.languages)
            if elided in language.elisions and (known := self.id_of(row, key))
        ]
        return any(verdicts) or not verdicts
