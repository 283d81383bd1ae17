"""Suggestions for key presses that each stand for several letters, as on a touch screen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod

from foreword.engine.suggest import words
from foreword.engine.suggest.folding import plain
from foreword.engine.suggest.personal_model import Ask, Asking, PersonalModel
from foreword.engine.suggest.ranking import Suggestion, best_of
from foreword.engine.suggest.starters.whole_words import starting_with
from foreword.engine.suggest.suggestions import best_first, suggest
from foreword.engine.suggest.words import Cursor

_UNKNOWN_LETTER = 0.1
"""The chance that an unknown word has each letter of a key press."""
_OWN_ABBREVIATION, _COMMON_ABBREVIATION = 3e-3, 2e-5  # The chance that a word is one of these.
_READ = 3  # The most strings that are read as if they had been typed.
_BEAM = 200  # The most beginnings of pinyin that are followed.

Letters = Sequence[Mapping[str, float]]
"""For each press, the chance of each unmarked letter."""


def suggest_for_presses(
    ask: Ask, text: str, presses: Letters, k: int, longer: bool
) -> Asking[list[Suggestion]]:
    """Return the best `k` for key presses that follow a text.

    Words are matched against all the alternatives. Phrases, pinyin and slips come from the few
    likeliest strings.
    """
    cursor, letters = Cursor.after(text), _letters(presses)
    personal = yield from ask(cursor.before)
    start = words.key(cursor.prefix)
    numbers, fits = personal.search(lambda lexicon, _: lexicon.pressed(cursor.prefix, letters))
    total = float(personal.probs[numbers] @ fits)
    unknown = prod(_UNKNOWN_LETTER * max(each.values()) for each in letters)
    unknown *= personal.unknown_start(start)
    others = _abbreviations(personal, start, letters) | _pinyin(personal, start, letters)
    others = _likeliest(others, _READ)
    total += unknown + sum(others.values())
    if letters and all(max(each.values()) > 0.5 for each in letters):
        aimed = "".join(max(each, key=each.__getitem__) for each in letters)
        chance = _fit(aimed, letters) * personal.chance_of_start(cursor.prefix + aimed)
        others[aimed] = others.get(aimed, 0) + chance + unknown
    found = [*best_of(personal, cursor, numbers, fits, k, total).values()]
    listed = {words.key(each.text) for each in found}
    for typed, chance in others.items():
        for each in (yield from suggest(ask, text + typed, k, longer, True)):
            if words.key(each.text) not in listed and each.start <= len(text):
                probability = each.probability * min(chance / total, 1)
                found.append(replace(each, probability=probability, end=len(text)))
    return best_first(text, found)[:k]


def _likeliest(chances: Mapping[str, float], most: int) -> dict[str, float]:
    return dict(sorted(chances.items(), key=lambda item: -item[1])[:most])


def _letters(presses: Letters) -> Letters:
    letters = list[dict[str, float]]()
    for press in presses:
        weights, total = dict[str, float](), sum(press.values())
        for character, weight in press.items():
            if letter := plain(words.key(character))[:1]:
                weights[letter] = weights.get(letter, 0) + weight / total
        letters += [weights] if weights else []  # An apostrophe or the like may be left out.
    return letters


def _fit(typed: str, letters: Letters) -> float:
    return prod(press.get(each, 0) for each, press in zip(plain(typed), letters, strict=False))


def _abbreviations(personal: PersonalModel, start: str, letters: Letters) -> dict[str, float]:
    """Return the ends of the abbreviations that the presses may finish, with their chances."""

    def fitting(keys: Iterable[str], prior: float) -> dict[str, float]:
        ends = (key[len(start) :] for key in keys if key.startswith(start))
        whole = (end for end in ends if len(end) == len(letters))
        return {end: prior * fit for end in whole if (fit := _fit(end, letters))}

    known = personal.base.conventions(personal.prediction)
    common = fitting((key for each in known for key in each.shortcuts), _COMMON_ABBREVIATION)
    return common | fitting(personal.memory.phrase_book.abbreviations, _OWN_ABBREVIATION)


def _pinyin(personal: PersonalModel, start: str, letters: Letters) -> dict[str, float]:
    """Return the strings with which the presses may go on with a word's pinyin, and its chance."""
    language = personal.base.language(personal.prediction)
    if not (language and (pinyin := language[1].pinyin)):
        return {}

    def chance(typed: str) -> float:
        some = starting_with(pinyin.readings, start + typed)
        return _fit(typed, letters) * float(pinyin.weights[some].sum())

    found = {"": 1.0}
    for press in letters:
        found = _likeliest({a + b: chance(a + b) for a in found for b in press}, _BEAM)
        found = {typed: each for typed, each in found.items() if each}
    return found
