"""One language's starter, which is compiled from other packages' data once and then cached."""

import re
import warnings
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from platformdirs import user_cache_path

from foreword import __version__
from foreword.engine.storage import files
from foreword.engine.suggest import words
from foreword.engine.suggest.lexicon import Letters, letters_of
from foreword.engine.suggest.starters import sphinx, word_lists, word_pairs
from foreword.engine.suggest.starters.english import english_words
from foreword.engine.suggest.starters.ngrams import BOUNDARY, Order
from foreword.engine.suggest.starters.withheld import LISTS
from foreword.protocol.errors import InputError, StorageError
from foreword.protocol.messages import Probs
from foreword.protocol.trees import Tree
from foreword.workers import heap

CODES = (
    "ar bg bn ca cs da de el en es fa fi fil fr he hi hu id is it ja ko lt lv mk ms nb nl pl pt ro "
    "ru sh sk sl sv ta tr uk ur vi zh"
)
NOT_A_WORD = "\0"
"""The key of punctuation, a line's end and all else that is never offered."""
_ALIASES = {"bs": "sh", "hr": "sh", "no": "nb", "sr": "sh", "tl": "fil"}
_UNSPACED = ("ja", "zh")
_PUNCTUATION = 0.15
"""The share of a text's pieces that are not words."""
_SPOKEN = 0.7
"""The weight of the trigram's own unigrams when they are mixed with wordfreq's."""
_KIND = b"LANG"
_NO_TRIGRAM = (
    "English suggestions use word pairs, which predict less well than the trigram of pocketsphinx: "
    "that has no wheel for this Python, so use Python 3.13, or build it with a compiler "
    "(pip install pocketsphinx)"
)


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
    """A language's words by id, and its n-grams, if it has any."""

    code: str
    keys: list[str]
    spellings: dict[str, str]
    """Maps a word's key to its usual spelling, where the two differ."""
    letters: Letters
    frequencies: Probs
    unigrams: Probs
    """The distribution over words that the n-grams back off to."""
    orders: list[Order]


@lru_cache(8)
def load(code: str) -> Language:
    """Return a language from the user's cache, or else compile it and try to put it there."""
    lists = zlib.crc32(LISTS.read_bytes())
    name = "en-pairs" if code == "en" and not sphinx.is_installed() else code
    path = user_cache_path("foreword") / f"starter-{name}-{__version__}-{lists:08x}"
    try:
        tree = files.read_tree(path, _KIND, 0)
    except StorageError:
        tree = _compiled(code)
        heap.trim()
        with suppress(OSError, StorageError):
            path.parent.mkdir(parents=True, exist_ok=True)
            files.write_tree(path, _KIND, 0, tree)
    tree["keys"] = tree["keys"].split("\n")
    tree["orders"] = [Order(**each) for each in tree["orders"]]
    return Language(code, **tree)


def _compiled(code: str) -> Tree:
    if code == "en":
        return _english_with_trigram() if sphinx.is_installed() else _english_with_pairs()
    shares = word_lists.frequencies(code)
    if code in _UNSPACED:
        characters, bigrams = word_lists.by_character(shares, first_id=BOUNDARY + 1)
        return _word_list(characters) | {"orders": [vars(bigrams)]}
    return _word_list({word: share for word, share in shares.items() if words.is_word(word)})


def _word_list(shares: dict[str, float]) -> Tree:
    """Return the fields of a `Language` without n-grams, as they are stored."""
    keys = [NOT_A_WORD, *map(words.key, shares)]
    frequencies = np.array([0, *shares.values()])
    frequencies *= (1 - _PUNCTUATION) / frequencies.sum()
    frequencies[BOUNDARY] = _PUNCTUATION
    return {
        "keys": "\n".join(keys),
        "spellings": {key: word for key, word in zip(keys[1:], shares, strict=True) if key != word},
        "letters": letters_of(keys),
        "frequencies": frequencies,
        "unigrams": frequencies,
        "orders": [],
    }


def _english_with_pairs() -> Tree:
    warnings.warn(_NO_TRIGRAM, stacklevel=1)
    tree = _word_list(english_words(word_lists.frequencies("en"), []))
    ids = {key: number for number, key in enumerate(tree["keys"].split("\n"))}
    return tree | {"orders": [vars(word_pairs.bigrams(ids, tree["unigrams"]))]}


def _english_with_trigram() -> Tree:
    """Number the trigram's words as the list's are, and let it back off to wordfreq's words too."""
    trigram = sphinx.Trigram()
    tree = _word_list(english_words(word_lists.frequencies("en"), trigram.words))
    numbers = {key: number for number, key in enumerate(tree["keys"].split("\n"))}
    numbers |= {"<s>": BOUNDARY, "</s>": BOUNDARY}
    ids = np.array([numbers.get(word, -1) for word in trigram.words], np.int32)
    del numbers
    heap.trim()
    spoken = np.bincount(ids[ids >= 0], trigram.probs[ids >= 0], len(tree["frequencies"]))
    tree["unigrams"] = _SPOKEN * spoken + (1 - _SPOKEN) * tree["frequencies"]
    return tree | {"orders": [*map(vars, trigram.orders(ids))]}
