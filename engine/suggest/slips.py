"""How likely someone who means one word is to type another, on a language's keyboard."""

import re
from collections.abc import Mapping
from functools import cache
from itertools import permutations
from typing import Any

from rapidfuzz.distance import OSA, Postfix, Prefix

from foreword.engine.suggest.folding import plain
from foreword.engine.suggest.starters.conventions import table

CHANCES = {
    "swap": 2e-3,
    "omit": 2e-3,
    "omit double": 1e-2,
    "omit last": 6e-3,
    "double": 3e-3,
    "add near": 2e-4,
    "add vowel": 3e-4,
    "add": 4e-5,
    "near": 5e-4,
    "vowel": 8e-4,
    "alike": 1e-3,
    "other": 2e-5,
    "sound": 3e-4,
    "confuse": 0.1,
    "omit marks": 0.1,
    "add marks": 5e-3,
    "add accent": 5e-4,
    "omit space": 1e-3,
    "add space": 2e-4,
}
"""The chance of each kind of slip, at one place in a word and with one letter."""
_AT_START, _AGAIN = 0.25, 6.0
"""Slips are rarer at a word's start, and likelier in a word that has one already."""
_SOUND_EDIT = 0.2  # The factor for each edit past the second, in a word that is spelt by sound.
_HARD_TO_SPELL = 8  # Letters. Shorter words are less often spelt by sound.
_DESPITE_CARE = 0.02  # Scales a slip in a word whose accents were typed, though it has none.
VOWELS = "aeiouyаеиоуыэюяіїєαεηιουω"
_ROW_SHIFTS = 0, 0.5, 1.25  # In keys' widths, between a computer's keyboard and a phone's.


class Slips:
    """The slips of one language: by neighbouring keys, by sound, and between confused words."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        places = {
            plain(letter): (row, column + _ROW_SHIFTS[row])
            for row, letters in enumerate(data["layout"].split())
            for column, letter in reversed([*enumerate(letters)])
            if plain(letter) == letter or not plain(letter).isascii()
        }
        self._near = {
            a + b
            for (a, (y, x)), (b, (v, u)) in permutations(places.items(), 2)
            if abs(y - v) <= 1 and abs(x - u) <= 1
        }
        alike = (a + b for each in data.get("alike", "").split() for a, b in permutations(each, 2))
        self._replaced = dict.fromkeys(self._near, "near") | dict.fromkeys(alike, "alike")
        self._replaced |= dict.fromkeys(map("".join, permutations(VOWELS, 2)), "vowel")
        rules = (
            [*data["sounds"], [f"[{VOWELS}]+", "a"], [r"(\w)\1+", r"\1"]]
            if "sounds" in data
            else []
        )
        self._sounds = [(re.compile(old), new) for old, new in rules]
        self._spelt_out: dict[str, str] = data.get("spelt_out", {})
        self.confused = dict[str, list[str]]()
        """Maps a word's key to those of the words that it is often written for."""
        for group in data.get("confused", "").split():
            for typed, meant in permutations(group.split("/"), 2):
                self.confused.setdefault(typed, []).append(meant)

    def with_accents(self, typed: str) -> str:
        """Return a word with the accents that it may have spelt out, as ae stands for ä."""
        for letters, accented in self._spelt_out.items():
            typed = typed.replace(letters, accented)
        return typed

    def sounds(self, keys: str) -> str:
        """Respell a word, or one on each line, so that those that sound alike are the same."""
        if self._sounds:
            keys = "\n".join(map(plain, keys.split("\n")))
        for pattern, new in self._sounds:
            keys = pattern.sub(new, keys)
        return keys

    def chance(self, typed: str, meant: str, sounds_alike: bool = False) -> float:
        """Return the chance of typing one key for another."""
        bare, wanted = plain(typed), plain(meant)
        if meant == bare and typed.isalpha():  # An accent is seldom typed for nothing.
            return CHANCES["add accent"]
        if meant in self.confused.get(typed, ()):
            return CHANCES["confuse"]
        if bare == wanted:
            return CHANCES["omit marks" if typed == bare else "add marks"]
        if meant == self.with_accents(typed):
            return CHANCES["omit marks"]
        chance = self._by_edits(bare, wanted)
        if sounds_alike:
            further = max(OSA.distance(bare, wanted) - 2, 0)
            hardness = min(len(wanted) / _HARD_TO_SPELL, 1) ** 2
            chance = max(chance, CHANCES["sound"] * _SOUND_EDIT**further * hardness)
        has_marks = typed != bare, meant != wanted
        if has_marks == (True, False):
            return chance * CHANCES["add marks"] * _DESPITE_CARE
        return chance * (CHANCES["omit marks"] if has_marks == (False, True) else 1)

    def _by_edits(self, typed: str, meant: str) -> float:
        """Return the chance of the likeliest series of slips, as in an edit distance."""
        same = Prefix.similarity(typed, meant)
        tail = Postfix.similarity(typed[same:], meant[same:])
        first, at_start = max(same - 1, 0), (_AT_START * _AGAIN, _AGAIN)
        added = [
            self._added(typed, at) * at_start[at > 0] for at in range(first, len(typed) - tail)
        ]
        row, older = [1.0], [1.0]
        for each in added:
            row.append(row[-1] * each)
        for i in range(first, len(meant) - tail):
            doubled = meant[i] == meant[i - 1 : i] or meant[i] == meant[i + 1 : i + 2]
            kind = "omit double" if doubled else "omit" if meant[i + 1 :] else "omit last"
            omitted = CHANCES[kind] * at_start[i > 0]
            new = [row[0] * omitted]
            for at, j in enumerate(range(first, len(typed) - tail)):
                kept = row[at]
                if typed[j] != meant[i]:
                    kept *= CHANCES[self._replaced.get(typed[j] + meant[i], "other")]
                    kept *= at_start[i > 0]
                    if i > first and at and (typed[j - 1], typed[j]) == (meant[i], meant[i - 1]):
                        kept = max(kept, older[at - 1] * CHANCES["swap"] * _AGAIN)
                new.append(max(kept, row[at + 1] * omitted, new[at] * added[at]))
            older, row = row, new
        return row[-1] / _AGAIN

    def _added(self, typed: str, at: int) -> float:
        """Return the chance that a letter was typed needlessly, given those beside it."""
        letter, beside = typed[at], typed[max(at - 1, 0) : at] + typed[at + 1 : at + 2]
        if letter in beside:
            return CHANCES["double"]
        if letter in VOWELS:
            return CHANCES["add vowel"]
        return CHANCES["add near" if any(letter + each in self._near for each in beside) else "add"]


@cache
def slips_of(code: str | None) -> Slips:
    """Return a language's slips. Any that has none listed has those of a QWERTY keyboard."""
    languages = table("slips")
    return Slips(languages.get(code or "") or {"layout": languages["en"]["layout"]})
