"""The next character's distribution, as sums over the words and the marks that may come."""

import string
from collections import defaultdict
from functools import lru_cache

import numpy as np
import regex

from foreword.engine.suggest import words
from foreword.engine.suggest.gaps import NUMBER, USUAL_MARK, WORD, next_in_gap, usual_gaps
from foreword.engine.suggest.personal_model import Ask, Asking, PersonalModel
from foreword.engine.suggest.unknown_words import END
from foreword.engine.suggest.words import Cursor

Letters = defaultdict[str, float]

FLOOR = 2e-4
"""Probability that is shared among ASCII and the alphabet in use, so that all can be written."""
_ALWAYS = string.ascii_letters + string.digits + string.punctuation + " \n"
_IDEOGRAPHS = 0x3400  # From here on, scripts are too large for that.
_WORTH_A_MIXTURE = 0.02  # The least chance of a word's end at which what follows is worked out.
_JOINS = {"'": 0.004, "-": 0.002}
"""The chance that a whole word goes on after one of these, in a way that no source knows."""
_CAPITALS = {True: (0.97, 0.93), None: (0.6, 0.6), False: (0.05, 0.15)}
"""By whether the user starts sentences with one: the chance of a capital there, and for a name."""
_STRAY_CAPITAL = 0.01
_CHECKED = 24  # The likeliest words, which are looked at one by one for capitals and for hiding.
_WITHIN_NUMBER = {".": 1.0, ",": 0.5, ":": 10.0, "/": 10.0}
"""The odds that a number goes on after each of these."""
_ends_in_word = regex.compile(r"(?r)\w").match
_is_written = regex.compile(r"[\p{L}\p{M}\p{N}\p{P}]").match


def next_letters(ask: Ask, text: str) -> Asking[dict[str, float]]:
    """Return the distribution of the character after a text, the likeliest first."""
    cursor, found = Cursor.after(text), Letters(float)
    if cluster := cursor.last_cluster():  # Its vowels and marks may be still to come.
        found, ended = _of_words((yield from ask(cluster.before)), cluster)
        yield from _add_after_word(ask, text, found, ended or float(not found))
    elif not cursor.prefix:
        yield from _add_after_word(ask, text, found, 1.0)
    else:
        yield from _add_within_word(ask, cursor, found)
    total = sum(found.values()) or 1.0
    letters = {each: (1 - FLOOR) * weight / total for each, weight in found.items() if weight}
    spare, last = 1 - sum(letters.values()), text.rstrip(_ALWAYS[len(string.ascii_letters) :])[-1:]
    for each in (always := _ALWAYS + _alphabet(ord(last or " ") // 128)):
        letters[each] = letters.get(each, 0) + spare / len(always)
    return dict(sorted(letters.items(), key=lambda item: -item[1]))


@lru_cache(16)
def _alphabet(page: int) -> str:
    """Return what is written among 128 code points. Most alphabets fit in one such page."""
    is_alphabet = 0 < page < _IDEOGRAPHS // 128
    return "".join(filter(_is_written, map(chr, range(128 * page, 128 * (page + is_alphabet)))))


def _add_within_word(ask: Ask, cursor: Cursor, found: Letters) -> Asking[None]:
    """Add the letters that go on with a word, and what follows if it has ended."""
    personal, text = (yield from ask(cursor.before)), cursor.before + cursor.prefix
    going_on, ended = _of_words(personal, cursor)
    part = cursor.last_part()
    if part != cursor:  # The last part may be a word of its own, or the dot a sentence's end.
        head = cursor.prefix[: -len(part.prefix) - 1]
        _, whole = _of_words(personal, Cursor(cursor.before, head))
        joiner = part.before[-1]
        if not part.prefix and joiner not in _JOINS:
            yield from _add_after_word(ask, text, found, whole * USUAL_MARK)
            odds = _WITHIN_NUMBER.get(joiner, 0) * head[-1:].isdigit()
            _add_digits(found, whole * USUAL_MARK * odds)
            ended = 0
        else:
            more, over = _of_words((yield from ask(part.before)), part)
            share = whole * _JOINS.get(joiner.replace("\u2019", "'"), _JOINS["-"])
            ended += share * over
            for each, weight in more.items():
                going_on[each] += share * weight
    for each, weight in going_on.items():
        found[each] += weight
    for each, chance in _JOINS.items():
        found[each] += ended * chance
    if ended > _WORTH_A_MIXTURE * sum(found.values()):
        yield from _add_after_word(ask, text, found, ended)
    else:
        for gap, chance in usual_gaps(personal, USUAL_MARK).items():
            found[gap[0]] += ended * chance
    if text.rfind("\u2019") > text.rfind("'"):
        found["\u2019"], found["'"] = found["'"], found["'"] * _STRAY_CAPITAL


def _add_after_word(ask: Ask, text: str, found: Letters, weight: float) -> Asking[None]:
    """Add the marks and spaces that may yet come between two words, and the next word's start."""
    # After a space, that is the model that the next word will need too.
    is_spaced = _ends_in_word(text) and not Cursor(text, "").last_cluster()
    personal = yield from ask(text + " " if is_spaced else text)
    marks = np.flatnonzero(~personal.text.are_words) + personal.base_size
    nexts = next_in_gap(personal, text, float(personal.probs[0] + personal.probs[marks].sum()))
    weight /= sum(nexts.values())
    if starts := nexts.pop(WORD, 0):
        firsts, _ = _of_words(personal, Cursor(text, ""))
        scale = weight * starts / sum(firsts.values())
        for each, chance in firsts.items():
            found[each] += scale * chance
    _add_digits(found, weight * nexts.pop(NUMBER, 0))
    for each, chance in nexts.items():
        found[each] += weight * chance


def _add_digits(found: Letters, weight: float) -> None:
    for each in string.digits if weight else ():
        found[each] += weight / 10


def _of_words(personal: PersonalModel, cursor: Cursor) -> tuple[Letters, float]:
    """Return the chances that a word has the prefix and then each letter, or is just the prefix."""
    start, style = words.key(cursor.prefix), personal.spellings.style
    numbers, codes = personal.search(lambda lexicon, _: lexicon.starting(start))
    weights = personal.probs[numbers]
    capitalised = np.zeros(len(numbers), np.bool_) if start else personal.base.capitalised(numbers)
    likely = np.flatnonzero(weights > weights.sum() / 200)
    for each in likely[np.argsort(-weights[likely])[:_CHECKED]].tolist():
        key = personal.key(numbers[each])
        if personal.memory.hides(key, cursor.before):
            weights[each] = 0
        elif len(key) > len(start):
            spelt = personal.spellings.within_sentence(key)
            capitalised[each] = spelt[len(start) : len(start) + 1].isupper()
    sums = np.bincount(2 * codes + capitalised, weights)
    found, ended = Letters(float), 0.0
    opening, name = _CAPITALS[style.uses_capitals]
    in_capitals = cursor.prefix.isupper() and (len(start) > 1 or style.shouting)
    usual = _STRAY_CAPITAL / (1 + 9 * bool(start))
    if in_capitals or (style.shouting and not start):
        usual = name = _CAPITALS[True][0]
    elif not start and style.starts_sentence:
        usual = name = opening

    def add(letter: str, weight: float, capital: float) -> None:
        upper = letter.upper() if len(letter.upper()) == 1 else letter
        found[upper] += weight * capital
        found[letter] += weight * (1 - capital)

    places = np.flatnonzero(sums)
    for place, weight in zip(places.tolist(), sums[places].tolist(), strict=True):
        if place < 2:
            ended += weight
        else:
            add(chr(place // 2), weight, name if place % 2 else usual)
    unknown = personal.unknown_start(start)
    for letter, chance in personal.base.unknown_words.after(start).items():
        if letter != END:
            add(letter, unknown * chance, usual if start else max(usual, name / 2))
        elif start:
            ended += unknown * chance
    return found, ended
