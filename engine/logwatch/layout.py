"""Splits a record's shape (its text with values masked) into fixed words and watched values."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from foreword.engine.logwatch import syntax
from foreword.engine.logwatch.syntax import HOLE, Span

VALUE = "*"
"""Among a kind's words, this stands for one value or several."""
FRAME = "at "
"""Prefix for an entry in a kind's words that stands for a whole frame of a stack trace."""
MOST_WORDS = 200  # Words that are kept of one record.
MOST_SLOTS = 48  # Values that are watched in one record.


class Slot(NamedTuple):
    """A place for a value that is worth watching."""

    label: str
    """The key or word that precedes the value, and the value's number among those after it."""
    span: Span
    text: str
    """The value if it is a word, which masking leaves in the shape. Otherwise `HOLE`."""


@dataclass
class Layout:
    """The words and watched values of a masked record. Spans are offsets into the masked text."""

    words: list[str] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    header: int = 0
    """How many of the words come before the message."""
    slots: list[Slot] = field(default_factory=list)


def layout_of(shape: str) -> Layout:
    return _Reader(shape).layout


class _Reader:
    def __init__(self, shape: str) -> None:
        self._shape, self.layout = shape, Layout()
        self._anchor, self._values_after = "", Counter[str]()
        self._in_time = bool(re.search(r"[^\W\d]", shape))
        """Whether no word has come yet, so that values are taken for the time."""
        lines = (each.span() for each in re.finditer("^.*", shape, re.MULTILINE))
        self._first_line(*next(lines))
        frames = set[str]()
        for start, end in lines:
            if not (frame := syntax.FRAME.search(shape, start, end)):
                self._text(start, end, watched=False)
            elif (word := FRAME + (frame[1] or frame[2] or "").replace(HOLE, VALUE)) not in frames:
                frames.add(word)  # So the depth of a recursion does not count.
                self._word(word, frame.span(frame.lastindex or 0))
        half = MOST_WORDS // 2  # The cause of an error is at one end or the other.
        del self.layout.words[half:-half], self.layout.spans[half:-half]
        del self.layout.slots[MOST_SLOTS:]

    def _first_line(self, start: int, end: int) -> None:
        is_json = syntax.is_json(self._shape, start, end)
        pattern = syntax.JSON_FIELD if is_json else syntax.LOGFMT_FIELD
        fields = sorted(pattern.finditer(self._shape, start, end), key=lambda each: each[1])
        named = ({e[1] for e in fields if e[2] and sort(e[1])} for sort in syntax.MESSAGE_KEYS)
        messages = next(filter(None, named), set[str]())
        if is_json or (messages and len(fields) > 1 and self._only_fields(fields, end)):
            self._fields(fields, messages)
        else:
            self._message(start, end)

    def _only_fields(self, fields: list[re.Match[str]], end: int) -> bool:
        """Say whether a line is logfmt: after any header, it has nothing but keys and values."""
        first = min(each.start() for each in fields)
        header = syntax.HEADER.match(self._shape, 0, end)
        rest = syntax.LOGFMT_FIELD.sub("", self._shape[first:end])
        return bool(header and header.end() + 1 >= first and not rest.strip())

    def _fields(self, fields: list[re.Match[str]], messages: set[str]) -> None:
        """Read JSON or logfmt. The message and error decide the kind; with no message, keys do."""
        texts = []
        for each in fields:
            key, (start, end) = each[1].replace(HOLE, VALUE), each.span(2)
            self._in_time, self._anchor = False, key
            if each[2] and (key in messages or syntax.is_error_key(key)):
                quoted = each[2].startswith('"')
                texts.append((key not in messages, start + quoted, end - quoted))
                continue
            if not messages:
                self._word(key or VALUE, each.span(1))
            if not any(sort(key) for sort in syntax.MESSAGE_KEYS):
                for token in syntax.TOKEN.finditer(self._shape, start, end):
                    self._slot(token)
        for is_error, start, end in sorted(texts, key=lambda each: each[0]):
            self._anchor, self._in_time = "", not (is_error or self.layout.words)
            (self._message if self._in_time else self._text)(start, end)

    def _message(self, start: int, end: int) -> None:
        header = syntax.HEADER.match(self._shape, start, end)
        middle = header.end() if header else start
        if middle == end and (last := syntax.LAST_PHRASE.search(self._shape, start, end)):
            middle = last.start()
        values = _covered(syntax.IN_HEADER, self._shape, start, middle)
        values |= (host := _covered(syntax.HOST, self._shape, start, end))
        for token in syntax.TOKEN.finditer(self._shape, start, middle):
            self._in_time &= token.start() not in host
            self._token(token, token.start() in values or bool(syntax.is_name(token[0])))
        self.layout.header = len(self.layout.words)
        self._text(middle, end)

    def _text(self, start: int, end: int, watched: bool = True) -> None:
        values = _covered(syntax.VALUES, self._shape, start, end)
        for quoted in syntax.QUOTED.finditer(self._shape, start, end):
            is_message = not self._shape[start : quoted.start()].strip() and HOLE not in quoted[0]
            if not (is_message or syntax.is_prose(quoted[0])):
                values.update(range(*quoted.span()))
        for place, token in enumerate(syntax.TOKEN.finditer(self._shape, start, end)):
            is_name = place > 0 and syntax.is_name(token[0])
            self._token(token, bool(is_name) or token.start() in values, watched)

    def _token(self, token: re.Match[str], is_value: bool, watched: bool = True) -> None:
        if not (is_value or token[0] == HOLE or syntax.is_time_word(token[0])):
            self._in_time = False
            self._word(token[0], token.span())
            return
        words, spans = self.layout.words, self.layout.spans
        if words[-1:] == [VALUE]:
            spans[-1] = min(spans[-1][0], token.start()), max(spans[-1][1], token.end())
        else:
            words.append(VALUE)
            spans.append(token.span())
        if watched:
            self._slot(token)

    def _word(self, word: str, span: Span) -> None:
        self.layout.words.append(word)
        self.layout.spans.append(span)
        self._anchor = word

    def _slot(self, token: re.Match[str]) -> None:
        start, end = token.span()
        if syntax.is_time_word(token[0]) or (token[0] == HOLE and self._in_time):
            return
        self._in_time = False
        if self._shape[max(start - 1, 0) : end + 2] != f"[{HOLE}]:":  # A process id.
            label = f"{self._anchor} {self._values_after[self._anchor]}"
            self._values_after[self._anchor] += 1
            self.layout.slots.append(Slot(label, (start, end), token[0]))


def _covered(pattern: re.Pattern[str], shape: str, start: int, end: int) -> set[int]:
    """Return the offsets of all the characters that a pattern's matches cover."""
    return {at for each in pattern.finditer(shape, start, end) for at in range(*each.span())}
