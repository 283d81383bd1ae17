"""A word as this typist would write it here."""

from foreword.engine.suggesting.words import Cursor, openings, starts_sentence
from foreword.engine.tokenise import LONGEST_WORD

_RECENT = 300


class Style:
    """What the text before the cursor shows."""

    def __init__(self, before: str) -> None:
        last = before[-2 * LONGEST_WORD :].split()[-2:]
        self._shouting = len(last) > 1 and all(map(str.isupper, last)) and len("".join(last)) > 4
        self.starts_sentence = self._capital = starts_sentence(before)
        if self.starts_sentence:  # Unless the last one began without.
            earlier = openings(before[-_RECENT:])[len(before) > _RECENT :]
            self._capital = not (earlier and earlier[-1].islower())

    def apply(self, word: str, cursor: Cursor) -> str:
        """`word` is as it would stand within a sentence, so a name keeps its capital."""
        typed = "".join(filter(str.isalpha, cursor.prefix))
        if (typed.isupper() and len(typed) > 1) or (self._shouting and typed == typed.upper()):
            word = word.upper()
        elif word.islower() and (typed[0].isupper() if typed else self._capital):
            word = word[0].title() + word[1:]
        text = "" if word.isalpha() else cursor.before + cursor.prefix
        straight, curly = text.rfind("'"), text.rfind("\u2019")
        if straight != curly:
            word = word.replace("'", "\u2019") if curly > straight else word.replace("\u2019", "'")
        return word
