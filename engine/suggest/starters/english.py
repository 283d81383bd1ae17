"""English words: those of the trigram and of wordfreq, with capitals and without misspellings."""

import re
from collections.abc import Container, Iterable

from foreword.engine.suggest.starters.withheld import Withheld
from foreword.engine.suggest.words import is_word
from foreword.engine.text.pos_lexicon import likeliest_tags

_EVERYDAY = 2e-6
"""A word that is this common is kept, even if it is in no dictionary: lol, btw."""
_RAREST = 2e-8
"""The frequency given to a word that the trigram has and wordfreq's list lacks."""
_RUN_TOGETHER = "alot aswell atleast eachother everytime incase infact noone thankyou"
"""Misspellings that are common enough to be in the word lists, and are left out."""
_BRITISH = {"our": "or", "is(?=[eai])": "iz", "yse": "yze", "re(?=s?$)": "er", "ll": "l"}
_BRITISH |= {"ence": "ense", "[ao]e": "e"}
"""Patterns in British spellings, and what American ones have in their place."""


def _is_british(word: str, american: Container[str]) -> bool:
    return any(re.sub(old, new, word) in american for old, new in _BRITISH.items())


def are_variants(one: str, other: str) -> bool:
    """Return whether two words may be the British and the American spelling of one."""
    return len(one) > 4 and (_is_british(one, [other]) or _is_british(other, [one]))


def english_words(
    listed: dict[str, float], spoken: list[str], dictionary: Iterable[str]
) -> dict[str, float]:
    """Return the words to offer and their shares, given wordfreq's list and the trigram's words."""
    known, withheld = {*dictionary, *spoken}, Withheld("en")
    hurried = {word.replace("'", "") for word in listed if "'" in word} - known
    shares = {
        word: share
        for word, share in listed.items()
        if word in known or (word not in hurried if share > _EVERYDAY else _is_british(word, known))
    }
    for word in spoken:
        if word not in shares and is_word(word) and word not in withheld:
            shares[word] = _RAREST
    del known
    for word in _RUN_TOGETHER.split():
        shares.pop(word, None)
    cased = likeliest_tags()
    return {_with_capitals(word, cased): share for word, share in shares.items()}


def _with_capitals(word: str, cased: Container[str]) -> str:
    """Give a word its capitals, if a lexicon of newspapers and books never has it without."""
    stem, apostrophe, ending = word.partition("'")
    if stem == "i" or not (stem in cased or word in cased):
        for written in stem.capitalize(), stem.upper():
            if written in cased:
                return written + apostrophe + ending
    return word
