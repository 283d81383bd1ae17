"""A language's commonest words from wordfreq, without misspellings, and its dictionaries."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from foreword.engine.suggest.folding import plain
from foreword.engine.suggest.starters.withheld import Withheld

WORDS = 100_000
_MORE_WORDS = {"de": 150_000, "ru": 200_000}
"""For languages whose words have many forms."""
SPELL_CHECKED = "de", "es", "fr", "it", "nl", "pt", "ru"
"""The languages besides English that both dictionaries know well."""
_MISSPELT, _UNACCENTED = 1 / 40, 1 / 2
"""The most uses of a misspelling, and of a word without its accents, for each of the right word."""
_OFTEN_MISSPELT = 10_000  # The commonest words, whose misspellings may be common enough to list.
_has_digit = re.compile(r"\d").search


def frequencies(language: str) -> dict[str, float]:
    """Return the share of a text's words that each makes up, commonest first."""
    withheld = Withheld(language)
    listed = {
        word: share
        for word, share in islice(entries(language), _MORE_WORDS.get(language, WORDS))
        if word[0].isalpha() and not (_has_digit(word) or word in withheld)
    }
    if language == "de":
        sharp = _spelt_with_sharp_s()
        return {sharp.get(word, word): share for word, share in listed.items()}
    if language == "el":
        return {re.sub("σ$", "ς", word): share for word, share in listed.items()}
    return listed


def entries(language: str) -> Iterator[tuple[str, float]]:
    """Yield all of wordfreq's words with their shares, commonest first."""
    import wordfreq

    # Read from the file, since the library's lookup would keep the whole list in memory for good.
    path = wordfreq.available_languages()[language]
    for centibels, words in enumerate(wordfreq.read_cBpack(path)):
        yield from ((word, wordfreq.cB_to_freq(-centibels)) for word in words)


def dictionary(language: str) -> Counter[str]:
    """Return pyspellchecker's words in lower case, with their counts in film subtitles."""
    from spellchecker import SpellChecker

    return Counter(SpellChecker(language).word_frequency.dictionary)


def lemmas(language: str) -> Mapping[str, str]:
    """Return simplemma's lemma for each word form, with capitals. It lacks some languages."""
    from simplemma.strategies.dictionaries import DefaultDictionaryFactory

    try:
        return DefaultDictionaryFactory().get_dictionary({"sh": "hbs"}.get(language, language))
    except ValueError:
        return {}


def _spelt_with_sharp_s() -> dict[str, str]:
    """Return the German words with ß, by the spelling with ss that wordfreq has for them."""
    counts = dictionary("de")
    sharp = (word for word in counts if "ß" in word)
    return {word.casefold(): word for word in sharp if counts[word] > counts[word.casefold()]}


def misspellings(shares: Mapping[str, float], is_known: Callable[[str], bool]) -> set[str]:
    """Return the unknown words that are a far commoner one with a slip, or with other accents."""
    by_letters, by_shortened = defaultdict[str, float](float), defaultdict[str, float](float)
    for rank, (word, share) in enumerate(shares.items()):
        by_letters[plain(word)] = max(by_letters[plain(word)], share)
        for each in _shortened(word) if rank < _OFTEN_MISSPELT else ():
            by_shortened[each] = max(by_shortened[each], share)

    def has_better(word: str, share: float) -> bool:
        near = max(by_shortened.get(each, 0) for each in _shortened(word))
        return share < _UNACCENTED * by_letters[plain(word)] or (
            len(word) > 4 and share < _MISSPELT * near
        )

    return {
        word for word, share in shares.items() if not is_known(word) and has_better(word, share)
    }


def _shortened(word: str) -> list[str]:
    """Return a word, and it less each letter. Words that are one slip apart share one of these."""
    return [word[:at] + word[at + 1 :] for at in range(len(word) + 1)]
