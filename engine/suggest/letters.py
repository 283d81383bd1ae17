"""The next character's distribution, as sums over the words and the marks that may come."""

import string
from collections import Counter, defaultdict
from functools import lru_cache

import numpy as np
import regex

from foreword.engine.suggest import words
from foreword.engine.suggest.personal_model import Ask, Asking, PersonalModel
from foreword.engine.suggest.sentences import ends_sentence
from foreword.engine.suggest.starters.marks import GAPS, kind_of
from foreword.engine.suggest.unknown_words import END
from foreword.engine.suggest.words import Cursor

Letters = defaultdict[str, float]

FLOOR = 2e-4
"""Probability that is shared among the characters of ASCII, so that each can always be written."""
_ALWAYS = string.ascii_letters + string.digits + string.punctuation + " \n"
_WORTH_A_MIXTURE = 0.02  # The least chance of a word's end at which what follows is worked out.
_USUAL_MARK = 0.15  # The chance that a mark follows a word, where it is not.
_JOINS = {"'": 0.004, "-": 0.002}
"""The chance that a whole word goes on after one of these, in a way that no source knows."""
_USUAL_GAPS = {" ": 200, ", ": 10, ". ": 6, ".\n": 8, "?\n": 2, "? ": 1, "!\n": 1, "\n": 2}
"""For a language without a sample text."""
_RARE_GAPS = ": ", "; ", " (", ") ", ' "', '" ', " - ", "...", "... ", ".  ", "?  ", "\n\n", "/"
_GAPS_READ = 3000  # The latest characters of the user's text, which show their own punctuation.
_USUAL_GAPS_WORTH = 60  # So many of the user's own.
_CAPITALS = {True: (0.97, 0.93), None: (0.6, 0.6), False: (0.05, 0.15)}
"""By whether the user starts sentences with one: the chance of a capital there, and for a name."""
_STRAY_CAPITAL = 0.01
_CHECKED = 24  # The likeliest words, which are looked at one by one for capitals and for hiding.
_last_gap = regex.compile(r"(?r)\W{0,8}").match


def next_letters(ask: Ask, text: str) -> Asking[dict[str, float]]:
    """Return the distribution of the character after a text, the likeliest first."""
    cursor, found = Cursor.after(text), Letters(float)
    if not cursor.prefix:
        yield from _add_after_word(ask, text, found, 1.0)
    else:
        yield from _add_within_word(ask, cursor, found)
    total = sum(found.values()) or 1.0
    letters = {each: (1 - FLOOR) * weight / total for each, weight in found.items() if weight}
    spare = 1 - sum(letters.values())
    for each in _ALWAYS:
        letters[each] = letters.get(each, 0) + spare / len(_ALWAYS)
    return dict(sorted(letters.items(), key=lambda item: -item[1]))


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
            yield from _add_after_word(ask, text, found, whole * _USUAL_MARK)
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
        for gap, chance in _gaps(personal, _USUAL_MARK).items():
            found[gap[0]] += ended * chance
    if text.rfind("\u2019") > text.rfind("'"):
        found["\u2019"], found["'"] = found["'"], found["'"] * _STRAY_CAPITAL


def _add_after_word(ask: Ask, text: str, found: Letters, weight: float) -> Asking[None]:
    """Add the marks and spaces that may yet come between two words, and the next word's start."""
    begun = ending[0] if (ending := _last_gap(text)) else ""
    is_unspaced = not begun and bool(words.is_unspaced(text[-1:]))
    if begun or is_unspaced or not text:
        personal = yield from ask(text)
    else:  # That is the model that the next word will need too.
        personal = yield from ask(text + " ")
    marks = np.flatnonzero(~personal.text.are_words) + personal.base_size
    marked = float(personal.probs[0] + personal.probs[marks].sum())
    gaps = _gaps(personal, _USUAL_MARK if begun else marked)
    if is_unspaced:
        gaps = {gap: chance for gap, chance in gaps.items() if gap != " "} | {"": 1 - marked}
    elif (len(begun) == len(text) and not text.strip()) or begun.endswith("\n"):
        gaps = {begun: 0.98, begun + "\n": 0.015, begun + '"': 0.003, begun + "(": 0.002}
    # A gap that is new as a whole goes by its end.
    while begun and not any(gap.startswith(begun) for gap in gaps):
        begun = begun[1:]
    nexts = Letters(float)
    for gap, chance in gaps.items():
        if gap.startswith(begun):
            nexts[gap[len(begun) : len(begun) + 1]] += chance
    if ending and ending[0]:
        nexts[""] += 1e-4
        nexts[" "] += 1e-5
    weight /= sum(nexts.values())
    if starts := nexts.pop("", 0):
        firsts, _ = _of_words(personal, Cursor(text, ""))
        scale = weight * starts / sum(firsts.values())
        for each, chance in firsts.items():
            found[each] += scale * chance
    for each, chance in nexts.items():
        found[each] += weight * chance


@lru_cache(8)
def _own_gaps(text: str) -> Counter[str]:
    return Counter(GAPS.findall(text))


def _gaps(personal: PersonalModel, marked: float) -> dict[str, float]:
    """Return the distribution of what stands before the next word, given the chance of a mark."""
    row, language = personal.base.language(personal.prediction) or (0, None)
    marks, starter = language.marks if language else None, personal.base.starter
    usual = marks.gaps if marks else _USUAL_GAPS
    worth = _USUAL_GAPS_WORTH / sum(usual.values())
    gaps = defaultdict(float, dict.fromkeys(_RARE_GAPS, 0.03))
    written = personal.text.written[-_GAPS_READ:]
    for counts, each in (
        (usual, worth),
        (_own_gaps(written[: written.rfind("\n") + 1] or written), 1),
    ):
        for gap, count in counts.items():
            gaps[gap] += each * count
    del gaps[" " if " " in gaps else ": "]
    if marks and starter:
        keys = personal.prediction.last_keys
        last = max((at for at, key in enumerate(keys) if key[0].isalnum()), default=0)
        first = max(
            (at + 1 for at, key in enumerate(keys[:last]) if ends_sentence(key) or key == ","),
            default=0,
        )
        factors = marks.kind_factors(*(starter.id_of(row, keys[at]) for at in (first, last)))
        for gap in gaps:
            gaps[gap] *= float(factors[kind_of(gap)])
    scale = marked / sum(gaps.values())
    return {gap: scale * weight for gap, weight in gaps.items()} | {" ": 1 - marked}


def _of_words(personal: PersonalModel, cursor: Cursor) -> tuple[Letters, float]:
    """Return the chances that a word has the prefix and then each letter, or is just the prefix."""
    start, style = words.key(cursor.prefix), personal.spellings.style
    numbers, codes = personal.search(lambda lexicon, _: lexicon.starting(start))
    weights = personal.probs[numbers]
    capitalised = personal.base.capitalised(numbers) & (not start)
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
