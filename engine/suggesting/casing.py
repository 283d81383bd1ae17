"""A word as this typist would write it here."""

from foreword.engine.suggesting.words import PIECE, Cursor, starts_sentence

_RECENT = 300


class Style:
    """What the text before the cursor shows."""

    def __init__(self, before: str) -> None:
        text = before[-_RECENT:]
        words = [each for each in PIECE.finditer(text) if each[0].lower() != each[0].upper()]
        self.starts_sentence = starts_sentence(before, len(before))
        last = "".join(each[0] for each in words[-2:])
        self._shouting = len(words) > 1 and len(last) > 4 and last.isupper()
        whole = words[len(before) > _RECENT :] if self.starts_sentence else []
        opening = next((w[0] for w in whole[::-1] if starts_sentence(text, w.start())), "")
        self._capital = self.starts_sentence and not opening.islower()

    def apply(self, word: str, cursor: Cursor) -> str:
        """`word` is as it would stand within a sentence, so a name keeps its capital."""
        typed = "".join(filter(str.isalpha, cursor.prefix))
        if (typed.isupper() and len(typed) > 1) or (self._shouting and typed == typed.upper()):
            word = word.upper()
        elif word.islower() and (typed[0].isupper() if typed else self._capital):
            word = word[0].title() + word[1:]
        text = cursor.before + cursor.prefix
        straight, curly = text.rfind("'"), text.rfind("\u2019")
        if straight != curly:
            word = word.replace("'", "\u2019") if curly > straight else word.replace("\u2019", "'")
        return word
