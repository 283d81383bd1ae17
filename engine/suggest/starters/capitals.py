"""Gives a lower-case word list its capitals, from a sample text, labels and a dictionary."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from foreword.engine.suggest import words
from foreword.engine.suggest.starters.conventions import table
from foreword.engine.suggest.starters.elisions import elided_forms

_LABEL_VOTE = 2.5
"""How many uses in the sample the labels' or the dictionary's spelling is worth."""
_LABELLED = 16_000  # So many of each labelled language's commonest words were looked at.
_CLEAR_LEANING = 4
"""By how many words one case must lead after some word, for it to be given to the others."""

Uses = dict[str, Counter[tuple[str, str]]]
"""Maps a word's key to its counts by the key before it and its spelling."""


def uses_within_sentences(pieces: Sequence[str]) -> Uses:
    uses = defaultdict[str, Counter[tuple[str, str]]](Counter)
    inner = {each for each in {*pieces} if each[-1].isalpha() or each == ","}
    for (last, piece), count in Counter(pairwise(pieces)).items():
        if last in inner and piece[0].isalpha():
            uses[words.key(piece)][words.key(last), piece] += count
    return uses


def with_capitals(
    code: str, listed: Iterable[str], lemmas: Mapping[str, str], uses: Uses
) -> list[str]:
    """Return words, which come commonest first, as they are mostly written within a sentence."""
    labels = {words.key(word): word for word in table("capitals").get(code, "").split()}
    found = []
    for rank, word in enumerate(listed):
        key, usual = words.key(word), word
        if word.islower():
            usual = labels.get(key) or _by_dictionary(code, word, lemmas, rank < _LABELLED)
        if key in uses:
            votes = {usual: _LABEL_VOTE}
            for (_, written), count in uses[key].items():
                votes[written] = votes.get(written, 0) + count
            usual = max(votes, key=votes.__getitem__)
        found.append(usual)
    spelt, elided = {words.key(word): word for word in found}, elided_forms(code)
    parted = (word.partition("'") for word in found)
    return [a + b + (spelt.get(c, c) if b and a in elided else c) for a, b, c in parted]


def _by_dictionary(code: str, word: str, lemmas: Mapping[str, str], labelled: bool) -> str:
    """Return the form that the dictionary has. In German, guess where it has both or neither."""
    capitalised, lemma = word.capitalize(), lemmas.get(word)
    if lemma is None and (forms := [e for e in (capitalised, word.upper()) if e in lemmas]):
        return forms[0]
    if code != "de" or labelled:
        return word
    if lemma is None:  # A compound goes by its last part, and the rest are mostly names.
        ends = (word[at:] for at in range(3, len(word) - 4))
        last = next((each for each in ends if each in lemmas or each.capitalize() in lemmas), "")
        return word if last in lemmas and not _is_noun(last, lemmas) else capitalised
    return capitalised if _is_noun(word, lemmas) else word


def _is_noun(word: str, lemmas: Mapping[str, str]) -> bool:
    """Return whether a German word is a noun, and otherwise only an imperative, which is rare."""
    lemma = lemmas[word]
    return word.capitalize() in lemmas and (
        lemma[0].isupper() or lemma in (word + "n", word + "en")
    )


def by_word_before(uses: Uses, usual: Iterable[str]) -> dict[str, str]:
    """Return spellings that are not a word's usual one, by the key before it, a space and its own.

    Where a word has two, as Morgen has, it also goes by what that word does to all such words.
    """
    twofold = {key: own for key, own in uses.items() if len({each for _, each in own}) == 2}
    spellings = {key: word for word in usual if (key := words.key(word)) in twofold}
    leaning = Counter[str]()
    for own in twofold.values():
        for before, written in own:
            leaning[before] += 1 if written[0].isupper() else -1
    found = {}
    for key, own in twofold.items():
        capitalised, lower = sorted({written for _, written in own})
        for before, lean in leaning.items():
            seen = own[before, capitalised] - own[before, lower]
            written = capitalised if (seen or lean) > 0 else lower
            if (seen or abs(lean) >= _CLEAR_LEANING) and written != spellings.get(key, key):
                found[f"{before} {key}"] = written
    return found
