"""Matches a suggestion's capitals and apostrophes to the way the user is writing."""

import unicodedata
from collections.abc import Callable

import regex

from foreword.engine.suggest.sentences import openings, starts_sentence
from foreword.engine.suggest.words import Cursor, key

_RECENT = 300  # Characters before the cursor that show how the user writes capitals.
_GREEK_ACCENT = regex.compile(r"(?<=\p{Greek}\p{M}*)[\u0300\u0301\u0313\u0314\u0342]")
_GREEK_HIATUS = regex.compile(r"(?<=[ΑΕΟΥ]\u0301[ΙΥ])(?!\p{M})")
is_turkic = regex.compile("[ığ]|\\wİ").search
"""Whether a text seems to be in a language in which the capital of i is İ."""
_second_capital_slipped = regex.compile(r"(?!IJ)\p{Lu}{2}\p{Ll}").match
_HABIT = 3  # Sentences of the profile that show that the user starts without a capital.


def upper(word: str, turkic: bool) -> str:
    """Return a word in upper case, with Unicode's tailorings for Turkish and Greek."""
    word = (word.replace("i", "İ") if turkic else word).upper()
    if word.isascii():
        return word
    marked = _GREEK_HIATUS.sub("\u0308", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", _GREEK_ACCENT.sub("", marked))


class Style:
    """The capitalisation that the text before the cursor calls for."""

    def __init__(
        self,
        before: str,
        earlier: str,
        is_abbreviation: Callable[[str], bool],
        is_acronym: Callable[[str], bool],
    ) -> None:
        """`earlier` is the end of the profile's text, which counts until `before` shows a habit."""
        recent = before[-_RECENT:]
        last = before[-64:].split()[-2:]
        self.shouting = len(last) > 1 and all(map(str.isupper, last)) and len("".join(last)) > 4
        if self.shouting and all(is_acronym(key(each).strip(".,;:!?")) for each in last):
            self.shouting = before[-64:].isupper() and len(before[-64:].split()) > 2
        self._turkic = self.shouting and "İ" in recent
        self.starts_sentence = starts_sentence(before, is_abbreviation)
        opened = openings(recent)[len(before) > _RECENT :][-2:]
        if not opened and len(habit := openings(earlier[-_RECENT:])[-_HABIT - 1 :]) >= _HABIT:
            opened = habit
        self.uses_capitals = not all(map(str.islower, opened)) if opened else None
        """Whether the last sentences began with capitals, if there are any."""
        self._capital = self.starts_sentence and self.uses_capitals is not False

    def apply(self, word: str, cursor: Cursor, turkic: bool) -> str:
        """Restyle a word for the cursor. Pass its mid-sentence form, so names keep a capital."""
        typed = "".join(filter(str.isalpha, cursor.prefix))
        turkic = turkic or self._turkic or "İ" in typed or bool(is_turkic(word))
        if "ẞ" in typed:
            word = word.replace("ß", "ẞ")
        if self.shouting and typed == typed.upper():
            word = upper(word, turkic)
        elif typed.isupper() and len(typed) > 1:
            word = word if word.startswith(cursor.prefix) else upper(word, turkic)  # As in URLs.
        elif word.partition("'")[0].islower():  # As in l'Italie.
            identifier = "@" in word or "_" in word
            if typed[0].isupper() if typed else self._capital and not identifier:
                word = ("İ" if turkic and word[0] == "i" else word[0].title()) + word[1:]
            word = _with_typed_capitals(word, cursor.prefix)
        text = "" if word.isalpha() else cursor.before + cursor.prefix
        straight, curly = text.rfind("'"), text.rfind("\u2019")
        if straight != curly and word[0].isalnum():
            word = word.replace("'", "\u2019") if curly > straight else word.replace("\u2019", "'")
        return word


def _with_typed_capitals(word: str, prefix: str) -> str:
    """Copy into a word the capitals typed after its first letter, unless Shift was let go late."""
    if prefix[1:] == prefix[1:].lower() or _second_capital_slipped(prefix):
        return word
    pairs = zip(prefix[1:], word[1:], strict=False)
    typed = "".join(a if key(a) == key(b) else b for a, b in pairs)
    return word[0] + typed + word[1 + len(typed) :]
