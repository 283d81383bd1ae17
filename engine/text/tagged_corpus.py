"""Reads tagged text: CoNLL-U, or a word and its tag on each line. Blank lines end sentences."""

from collections.abc import Iterator

from foreword.engine.text.reader import Source
from foreword.engine.text.tokenise import LONGEST_FIELD, Tokens
from foreword.protocol.errors import InputError
from foreword.protocol.lines import LONGEST_LINE, single_lines
from foreword.protocol.tags import NUMBERS

_PIECE = 1024
_COLUMNS, _FORM, _XPOS = 10, 1, 4


def read_tagged(source: Source) -> Iterator[Tokens]:
    """Yield a file's words and tags in pieces. Each sentence ends with the token "\\n"."""
    pairs: list[tuple[str, str]] = []
    in_sentence = found = False
    for number, line in enumerate(single_lines(source), 1):
        try:
            pair = _parse_line(line) if line.strip() else ("\n", "") if in_sentence else None
        except InputError as error:
            raise InputError(f"{source.name}: line {number}: {error}") from None
        if pair:
            pairs.append(pair)
            in_sentence, found = pair[0] != "\n", True
        if len(pairs) == _PIECE:
            yield _tokens(pairs)
            pairs = []
    if not found:
        raise InputError(f"{source.name}: there are no tagged words in it")
    if in_sentence:
        pairs.append(("\n", ""))
    if pairs:
        yield _tokens(pairs)


def _tokens(pairs: list[tuple[str, str]]) -> Tokens:
    words, tags = map(list, zip(*pairs, strict=True))
    return Tokens(words, len(" ".join(words).encode()), tags)


def _parse_line(line: str) -> tuple[str, str] | None:
    """Parse a line into its word and tag, or return None if it is to be skipped."""
    if "\r" in line:
        raise InputError("it has a CR on its own: lines must end in LF or CRLF")
    if len(line) >= LONGEST_LINE:
        raise InputError(f"a line holds fewer than {LONGEST_LINE:,} characters")
    # A word can start with # too, but then it has only a tag after it.
    if line.startswith("#") and not (len(parts := line.split()) == 2 and parts[1] in NUMBERS):
        return None
    fields = line.split("\t")
    if len(fields) == _COLUMNS:
        if not fields[0].isdigit():  # A contraction, whose parts follow, or an implied word.
            return None
        fields = [fields[_FORM], fields[_XPOS]]
    elif len(fields) != 2:
        fields = line.split()
    if len(fields) != 2 or not 0 < len(fields[0]) <= LONGEST_FIELD:
        raise InputError("expected a word and its tag, or the ten columns of CoNLL-U")
    word, tag = fields[0], fields[1].strip()
    if not tag or tag not in NUMBERS:
        raise InputError(f"'{tag[:20]}' is not a Penn Treebank tag")
    return word, tag
