"""Turns a `Predictor`'s suggestions into an editor's completion items."""

from lsprotocol import types

from foreword.engine.editors.document import Document
from foreword.engine.suggest import words
from foreword.engine.suggest.ranking import Suggestion

_NEEDS_SPACE = tuple(".,;:!?)]}…”")
"""Punctuation after which no word is suggested until a space has been typed."""


def items(
    document: Document, row: int, column: int, found: list[Suggestion]
) -> list[types.CompletionItem]:
    """Make items of the suggestions for a cursor, such that editors keep them all, in order."""
    line, made = document.lines[row], list[types.CompletionItem]()
    _, word_end = word_around(line, column)
    for rank, each in enumerate(found):
        start = max(column - (each.end - each.start), 0)
        typed, rest = line[start:column], line[column:word_end]
        if not typed and line.endswith(_NEEDS_SPACE, 0, column):
            continue
        end = word_end if typed and _includes(each.text, typed, rest) else column
        span = types.Range(document.position(row, start), document.position(row, end))
        item = types.CompletionItem(
            label=each.text,
            kind=types.CompletionItemKind.Text,
            sort_text=f"{rank:03}",
            filter_text=typed + rest or None,  # So a correction matches, and all match alike.
            text_edit=types.TextEdit(span, each.text),
        )
        made.append(item)
    return made


def word_around(line: str, column: int) -> tuple[int, int]:
    """Return the span of the word that a column is in or else just after. It may be empty."""
    span = column, column
    reach = 2 * words.LONGEST
    for piece in words.PIECE.finditer(line, max(column - reach, 0), column + reach):
        if piece.start() <= column <= piece.end() and words.is_word(piece[0]):
            span = piece.span()
    return span


def _includes(suggestion: str, typed: str, rest: str) -> bool:
    """Return whether a suggestion has the `rest` of the word, which is after the cursor.

    If not, `rest` may be the next word, with a new one being typed in front of it.
    """
    key = words.key(suggestion)
    return key.endswith(words.key(rest)) or key.startswith(words.key(typed + rest))
