"""Suggestions in scripts without spaces, where the mixture predicts one character at a time."""

from dataclasses import replace

import numpy as np

from foreword.engine.suggest import words
from foreword.engine.suggest.history import LATEST_TEXT
from foreword.engine.suggest.personal_model import Ask, Asking, PersonalModel
from foreword.engine.suggest.ranking import Found, Suggestion, best
from foreword.engine.suggest.starters import pinyin
from foreword.engine.suggest.words import Cursor

_SPARE = 5  # Extra first characters, since a likely one may share its chance among many words.
_LISTS_WORTH = 5000  # So many characters of the user's own weigh as much as the word list.
_LATIN = 0.1
"""The weight of a word in Latin letters beside pinyin, since that takes a change of keyboard."""


def scaled(suggestion: Suggestion, share: float) -> Suggestion:
    return replace(suggestion, probability=share * suggestion.probability)


def next_words(personal: PersonalModel, cursor: Cursor, k: int, passed: set[str]) -> Found:
    """Return what may follow where no word is begun, with each character's word finished."""
    language = personal.base.language(personal.prediction)
    if not (language and (whole := language[1].whole_words)):
        return best(personal, cursor, k, passed)
    found, hides = Found(), personal.memory.hides
    for key, first in best(personal, cursor, k + _SPARE, set()).items():
        text = cursor.before + first.text
        for rest, share in whole.rests(text, k).items():
            ends = range(len(rest) if personal.memory.hides_any else 0)
            if key + rest not in passed and not any(hides(rest[i], text + rest[:i]) for i in ends):
                found[key + rest] = scaled(replace(first, text=first.text + rest), share)
    return found


def with_marks(
    ask: Ask, cursor: Cursor, cluster: Cursor, k: int, passed: set[str]
) -> Asking[Found]:
    """After a letter of an unspaced script, offer its vowels and marks, or what comes next."""
    personal = yield from ask(cursor.before)
    key = words.key(cluster.prefix)
    following = next_words(personal, cursor, k, passed)
    if not best(personal, cluster, 1, {key}, key):
        return following
    personal = yield from ask(cluster.before)
    numbers, _ = personal.match(cluster.prefix)
    odds = {personal.key(each): float(personal.probs[each]) for each in numbers.tolist()}
    total = sum(each for other, each in odds.items() if other.startswith(key)) or 1
    marked = best(personal, cluster, k, passed | {key}, key)
    unmarked_share = odds.get(key, 0) / total
    found = {f"{key} {n}": scaled(each, unmarked_share) for n, each in following.items()}
    found |= {n: replace(each, probability=odds[n] / total) for n, each in marked.items()}
    return {n: each for n, each in found.items() if each.probability}


def with_pinyin(
    personal: PersonalModel, cursor: Cursor, found: Found, k: int, passed: set[str]
) -> Found:
    """Add to the words for a prefix the Chinese ones that it is the pinyin of."""
    starter, typed = personal.base.starter, pinyin.as_read(words.key(cursor.prefix))
    if not (starter and typed):
        return found
    for language, numbers in zip(starter.languages, starter.numbers, strict=True):
        if language.pinyin and (whole := language.whole_words):
            suiting = personal.probs[numbers] / np.maximum(whole.firsts, 1e-7)
            read = language.pinyin.read(typed, whole, suiting, k + _SPARE)
            own = personal.memory.han_text + cursor.before[-LATEST_TEXT:]
            for text, uses in language.pinyin.found_in(own, typed, whole).items():
                read[text] = read.get(text, 0) + uses / (len(own) + _LISTS_WORTH)
            matches, fits = personal.match(cursor.prefix, typos=False)
            latin = float(personal.probs[matches] @ fits)
            latin *= _LATIN if len(starter.languages) == 1 else 1
            if total := latin + sum(read.values()):
                found = {key: scaled(each, latin / total) for key, each in found.items()}
                found |= {
                    text: Suggestion(text, weight / total, *cursor.span)
                    for text, weight in read.items()
                    if text not in passed and not personal.memory.hides(text)
                }
    return {key: each for key, each in found.items() if each.probability}
