"""Finds the slurs, obscenities and adult words that a starter leaves out."""

import re
import tomllib
from importlib.resources import files

LISTS = files(__package__).joinpath("withheld.toml")
_JOINERS = re.compile("['\u2019-]")


class _Entries:
    """Words, of which some have `*` for any letters at their start or end."""

    def __init__(self, entries: list[str]) -> None:
        self._whole = {each for each in entries if "*" not in each}
        self._starts = tuple(e[:-1] for e in entries if e[-1] == "*" and e[0] != "*")
        self._ends = tuple(e[1:] for e in entries if e[0] == "*" and e[-1] != "*")
        inner = (re.escape(e[1:-1]) for e in entries if e[0] == e[-1] == "*")
        self._within = re.compile("|".join(inner) or "(?!)").search

    def __contains__(self, word: str) -> bool:
        at_an_end = word.startswith(self._starts) or word.endswith(self._ends)
        return at_an_end or word in self._whole or bool(self._within(word))


class Withheld:
    """The words of one language that are offered only once they have been typed."""

    def __init__(self, language: str) -> None:
        lists = tomllib.loads(LISTS.read_text(encoding="utf-8"))
        tables = lists["any"], lists.get(language, {})
        self._words, self._exceptions = (
            _Entries([entry for table in tables for entry in table.get(name, "").split()])
            for name in ("words", "except")
        )

    def __contains__(self, word: str) -> bool:
        word = word.casefold()
        parts = [word] if word.isalpha() else [word, *_JOINERS.split(word)]
        return any(each in self._words and each not in self._exceptions for each in parts)
