"""One language's starter, which is compiled from other packages' data once and then cached."""

import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from foreword import __version__
from foreword.engine.storage import files
from foreword.engine.suggest.lexicon import Letters
from foreword.engine.suggest.starters import conventions, ngrams, sphinx
from foreword.engine.suggest.starters.compiling import compiled
from foreword.engine.suggest.starters.contexts import context_ids, without_markers
from foreword.engine.suggest.starters.dictionary import Dictionary
from foreword.engine.suggest.starters.marks import Marks
from foreword.engine.suggest.starters.ngrams import Order
from foreword.engine.suggest.starters.pinyin import Pinyin
from foreword.engine.suggest.starters.sample import Sample
from foreword.engine.suggest.starters.whole_words import WholeWords
from foreword.engine.suggest.starters.withheld import LISTS
from foreword.engine.suggest.words import Checksums
from foreword.protocol.errors import InputError, StorageError
from foreword.protocol.messages import Floats
from foreword.workers import heap

CODES = (
    "ar bg bn ca cs da de el en es fa fi fil fr he hi hu id is it ja ko lt lv mk ms nb nl pl pt ro "
    "ru sh sk sl sv ta tr uk ur vi zh"
)
_ALIASES = {"bs": "sh", "hr": "sh", "no": "nb", "sr": "sh", "tl": "fil"}
_KIND = b"LANG"
_NO_NAME = 0.004  # Scales the words without a capital after a title such as Dr.
_CONTEXT = 6  # The latest pieces of text from which an n-gram's context is taken.


def language_codes(given: str | Iterable[str]) -> list[str]:
    """Return the starters' codes for languages named as in "de", "de,en" or ["pt-BR", "en"]."""
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else [*given]
    if not all(isinstance(each, str) for each in names):
        raise InputError('language must be a code such as "de", or a list of them')
    codes = []
    for name in re.findall(r"[^\s,+]+", " ".join(names)) or [""]:
        code = re.split("[-_.]", name.lower())[0]
        codes.append(_ALIASES.get(code, code))
        if codes[-1] not in CODES.split():
            raise InputError(f"there is no starter for the language {name[:20]!r}: use {CODES}")
    return [*dict.fromkeys(codes)]


@dataclass(frozen=True)
class Language:
    """A language's words by id, commonest first, and what it knows of their context."""

    code: str
    keys: list[str]
    spellings: dict[str, str]
    """Maps a word's key, or two keys with a space between, to a spelling that is unusual."""
    capitalised: NDArray[np.bool_]
    letters: Letters
    sounds: Checksums
    """Of each word's sound, as its language's `Slips` spells that."""
    frequencies: Floats
    unigrams: Floats
    """The distribution over words that the n-grams back off to."""
    orders: list[Order]
    pairs: Order | None = None
    """Bigrams from written text, which are added to what their backoff weights leave."""
    has_capitals: bool = False
    """Whether a common word that is not `capitalised` is known to be in lower case."""
    dictionary: Dictionary | None = None
    elisions: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    """For each elided form, like the j of j'ai, which words may follow it."""
    sample: Sample | None = None
    marks: Marks | None = None
    whole_words: WholeWords | None = None
    pinyin: Pinyin | None = None

    def predict(self, keys: Sequence[str], id_of: Callable[[str], int | None]) -> Floats:
        """Return the next id's distribution after some pieces of text."""
        known = conventions.conventions(self.code)
        context = context_ids(keys[-_CONTEXT:], id_of, known.abbreviations)
        if self.whole_words:
            probs = self.whole_words.next_characters("".join(keys))
        elif not self.sample:
            return self.unigrams
        else:
            probs = self.sample.by_class(self.unigrams, context)
        if self.orders:
            parts = [
                np.multiply(each := ngrams.distribution(probs, self.orders, words), weight, each)
                for weight, words in without_markers(context)
            ]
            probs = sum(parts[1:], parts[0])
        if self.pairs and context and context[-1] != ngrams.BOUNDARY:
            backoff, followers, listed = self.pairs.after(context[-1:])
            ending = probs[ngrams.BOUNDARY]  # The pairs know nothing of punctuation.
            probs *= backoff
            probs[followers] += listed * (1 - ending)
            probs[ngrams.BOUNDARY] = ending
        if self.sample:
            self.sample.add_to(probs, context)
        if len(keys) > 1 and keys[-1] == "." and keys[-2] in known.titles and self.has_capitals:
            probs[~self.capitalised] *= _NO_NAME
            probs /= probs.sum()
        return probs

    def spelling(self, number: int, last: str) -> str:
        """Return a word as it is written within a sentence, after the word with the key `last`."""
        key = self.keys[number]
        usual = key.capitalize() if self.capitalised[number] else key
        return self.spellings.get(f"{last} {key}") or self.spellings.get(key, usual)


@lru_cache(8)
def load(code: str) -> Language:
    """Return a language from the user's cache, or else compile it and try to put it there."""
    data = zlib.crc32(LISTS.read_bytes(), conventions.checksum(code))
    name = "en-pairs" if code == "en" and not sphinx.is_installed() else code
    path = user_cache_path("foreword") / f"starter-{name}-{__version__}-{data:08x}"
    try:
        tree = files.read_tree(path, _KIND, 0)
    except StorageError:
        tree = compiled(code)
        heap.trim()
        with suppress(OSError, StorageError):
            path.parent.mkdir(parents=True, exist_ok=True)
            files.write_tree(path, _KIND, 0, tree)
    readers = {
        "keys": lambda keys: keys.split("\n"),
        "orders": lambda orders: [Order(**each) for each in orders],
        "pairs": lambda pairs: Order(**pairs),
        "dictionary": lambda dictionary: Dictionary(**dictionary),
        "sample": Sample.from_tree,
        "marks": lambda marks: Marks(**marks),
        "whole_words": WholeWords.from_tree,
        "pinyin": Pinyin.from_tree,
    }
    return Language(code, **{k: readers[k](v) if k in readers else v for k, v in tree.items()})
