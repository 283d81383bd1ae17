"""A language's commonest words, spelt as they are written, from wordfreq."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from foreword.engine.suggest.starters.ngrams import Order
from foreword.engine.suggest.starters.withheld import Withheld
from foreword.engine.suggest.words import PIECE, is_word

WORDS = 100_000
_LEAST_ENDING = 0.02  # The least chance that a character of an unspaced script ends its word.
_ELIDED = {
    "ca": "d l m n s t",
    "fr": "c d j jusqu l lorsqu m n puisqu qu s t",
    "it": "all c d dall dell l nell quest sull",
}
"""Elided forms by language, like the l of l'école. wordfreq lists them, but they are no words."""
_has_digit = re.compile(r"\d").search


def frequencies(language: str) -> dict[str, float]:
    """Return the share of a text's words that each makes up, commonest first."""
    withheld, elided = Withheld(language), _ELIDED.get(language, "").split()
    listed = {
        word: share
        for word, share in islice(_entries(language), WORDS)
        if word[0].isalpha() and not (_has_digit(word) or word in elided or word in withheld)
    }
    if language == "de":
        sharp = _spelt_with_sharp_s()
        return {sharp.get(word, word): share for word, share in listed.items()}
    if language == "el":
        return {re.sub("σ$", "ς", word): share for word, share in listed.items()}
    return listed


def _entries(language: str) -> Iterator[tuple[str, float]]:
    import wordfreq

    # Read from the file, since the library's lookup would keep the whole list in memory for good.
    path = wordfreq.available_languages()[language]
    for centibels, words in enumerate(wordfreq.read_cBpack(path)):
        yield from ((word, wordfreq.cB_to_freq(-centibels)) for word in words)


def dictionary(language: str) -> Counter[str]:
    """Return pyspellchecker's words in lower case, with their counts in film subtitles."""
    from spellchecker import SpellChecker

    return Counter(SpellChecker(language).word_frequency.dictionary)


def _spelt_with_sharp_s() -> dict[str, str]:
    """Return the German words with ß, by the spelling with ss that wordfreq has for them."""
    counts = dictionary("de")
    sharp = (word for word in counts if "ß" in word)
    return {word.casefold(): word for word in sharp if counts[word] > counts[word.casefold()]}


def by_character(listed: dict[str, float], first_id: int) -> tuple[dict[str, float], Order]:
    """Turn the words of a script without spaces into its characters, and bigrams within words."""
    shares, pairs = defaultdict[str, float](float), defaultdict[tuple[str, str], float](float)
    for word, share in listed.items():
        characters = [*filter(is_word, PIECE.findall(word))]
        for each in characters:
            shares[each] += share
        for pair in pairwise(characters):
            pairs[pair] += share
    ids = {each: number for number, each in enumerate(shares, first_id)}
    firsts, seconds = np.array([(ids[a], ids[b]) for a, b in pairs]).T
    within = np.array([share / shares[a] for (a, _), share in pairs.items()])
    # After a word's last character, any may come.
    ending = np.maximum(1 - np.bincount(firsts, within)[firsts], _LEAST_ENDING)
    anywhere = np.array([shares[b] for _, b in pairs]) / sum(shares.values())
    probs = (within + ending * anywhere).astype(np.float32)
    bigrams = Order.of(firsts.copy(), seconds.astype(np.int32), probs)
    bigrams.set_backoffs(firsts, ending.astype(np.float32))
    return shares, bigrams
