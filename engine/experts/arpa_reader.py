"""Reads the ARPA text format for back-off n-gram models into a table."""

import hashlib
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foreword.engine.config.settings import MAX_ORDER
from foreword.engine.experts.arpa_lines import gram_codes, read_lines
from foreword.engine.experts.backoff_table import Builder, Cells
from foreword.engine.text.reader import Source
from foreword.engine.text.spans import Codes, codes_of
from foreword.protocol.errors import InputError
from foreword.protocol.messages import Floats

NO_CHANCE = -100.0
"""The lowest log10 probability. As in KenLM, a missing `<unk>`, `</s>` or `<s>` gets it."""
LONGEST_LINE = 1 << 17
ROUNDING = 1e-3
"""A log10 probability up to this far above 0 is taken for 0."""
MARKERS = "<unk>", "</s>", "<s>"
_FIELD = re.compile(rb"[^ \t\r]+")
_ROWS = 1 << 15

log = logging.getLogger("foreword")


@dataclass(frozen=True)
class Arpa:
    """The contents of an ARPA file."""

    cells: Cells
    """The n-grams, as a read-only array in the layout of `backoff_table`."""
    names: bytes | memoryview
    """The words other than `<unk>`, `</s>` and `<s>`, in UTF-8, each followed by a line end."""
    digest: str
    """The SHA-256 of the file's text."""

    @property
    def words(self) -> list[str]:
        return str(self.names, "utf-8").split("\n")[:-1]


def read_arpa(source: Source, waiting: Callable[[], None] = lambda: None) -> Arpa:
    """Parse an ARPA file. `waiting` is called now and then, and may raise to give up."""
    return _Reader(source, waiting).read()


class _Reader:
    """An ARPA parser. It works on bytes, since only spaces, tabs and CRs separate the fields."""

    def __init__(self, source: Source, waiting: Callable[[], None]) -> None:
        self._source, self._waiting, self._line_number = source, waiting, 0
        self._blocks, self._digest = iter(source), hashlib.sha256()
        self._data, self._at, self._held = b"", 0, b""
        self._table, self._codes = Builder(), dict[bytes, int]()

    def _fill(self) -> None:
        """Read on until the buffer holds a whole line that has not been parsed."""
        while self._at == len(self._data):
            self._waiting()
            if len(self._held) > LONGEST_LINE:
                raise self._error(f"the next line is over {LONGEST_LINE:,} bytes long")
            if not (block := next(self._blocks, "").encode()):
                problem = "is cut short, or no ARPA file: it has no \\end\\"
                raise InputError(f"{self._source.name}: {problem}")
            self._digest.update(block)
            lines, end, self._held = (self._held + block).rpartition(b"\n")
            self._data, self._at = lines + end, 0

    def _fields(self) -> list[bytes]:
        """Return the fields of the next line that has any."""
        while True:
            self._fill()
            start, self._at = self._at, self._data.index(b"\n", self._at) + 1
            self._line_number += 1
            if fields := _FIELD.findall(self._data, start, self._at - 1):
                return fields

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self._source.name}: line {self._line_number}: {problem}")

    def read(self) -> Arpa:
        self._skip_preamble()
        counts, fields, words = list[int](), self._fields(), list[str]()
        while found := re.fullmatch(rb"ngram%d=(\d{1,9})" % (len(counts) + 1), b"".join(fields)):
            counts.append(int(found[1]))
            fields = self._fields()
        if not 1 <= len(counts) <= MAX_ORDER:
            raise self._error(f"expected 'ngram N=COUNT' for each order, up to {MAX_ORDER}")
        for order, count in enumerate(counts, 1):
            if fields != [b"\\%d-grams:" % order]:
                if order > 1 and not any(counts[order - 1 :]):  # Empty sections may be left out.
                    break
                raise self._error(f"expected \\{order}-grams:")
            if order == 1:
                words, fields = self._unigrams(count)
            else:
                fields = self._section(order, count)
        if fields != [b"\\end\\"]:
            raise self._error("expected \\end\\")
        for block in self._blocks:
            self._digest.update(block.encode())
        self._table.cells.flags.writeable = False
        return Arpa(self._table.cells, "\n".join([*words, ""]).encode(), self._digest.hexdigest())

    def _skip_preamble(self) -> None:
        remarks = 0
        while (fields := self._fields()) != [b"\\data\\"]:
            if fields[0] in (b"iARPA", b"qARPA"):
                name = fields[0].decode()
                raise self._error(
                    f"this is IRSTLM's {name}, whose numbers are not ARPA's: "
                    "convert it with 'compile-lm --text=yes'"
                )
            if not fields[0].startswith(b"#"):
                remarks += 1
            if remarks > 100:
                raise self._error("no \\data\\ so far, so this is not an ARPA file")

    def _numbers(self, fields: list[bytes], order: int) -> tuple[float, float]:
        if not 0 < len(fields) - order <= 2:
            raise self._error(f"expected a number, {order} words, and perhaps a number")
        try:
            score, weight = float(fields[0]), float(fields[-1]) if fields[order + 1 :] else 0
        except ValueError:
            raise self._error("a probability or back-off weight is not a number") from None
        if not (score <= ROUNDING and weight <= -NO_CHANCE):
            raise self._error("a log10 probability or back-off weight is out of range")
        return min(max(score, NO_CHANCE), 0), max(weight, NO_CHANCE)

    def _check_count(self, order: int, found: int, count: int) -> None:
        if found != count:
            raise self._error(f"there are {found:,} {order}-grams, not {count:,}")

    def _unigrams(self, count: int) -> tuple[list[str], list[bytes]]:
        """Read the 1-grams. Return the words other than `MARKERS`, and the next line's fields."""
        names, numbers = list[str](), list[tuple[float, float]]()
        while not (fields := self._fields())[0].startswith(b"\\"):
            numbers.append(self._numbers(fields, 1))
            names.append(fields[1].decode())
        self._check_count(1, len(names), count)
        # Some programs write the markers in capitals.
        other = {each.upper(): each for each in MARKERS if each not in names}
        meant = [other.get(name, name) for name in names]
        markers = dict.fromkeys(MARKERS, (NO_CHANCE, 0.0))
        for name, pair in sorted(
            (n, p) for n, p in zip(meant, numbers, strict=True) if n in markers
        ):
            markers[name] = pair  # Of a marker's entries, the likeliest counts.
        numbers = [markers.get(name, pair) for name, pair in zip(meant, numbers, strict=True)]
        codes = codes_of([*meant, *MARKERS])
        self._codes = dict(zip(map(str.encode, [*names, *MARKERS]), codes.tolist(), strict=True))
        self._add(1, codes, np.array([*numbers, *markers.values()], np.float32))
        listed = dict(zip(meant, numbers, strict=True))
        if abs((total := sum(10 ** p[0] for n, p in listed.items() if n != "<s>")) - 1) > 0.01:
            log.warning(f"{self._source.name}: its words' probabilities sum to {total:.3g}, not 1")
        return [name for name in listed if name not in MARKERS], fields

    def _section(self, order: int, count: int) -> list[bytes]:
        """Read the n-grams of one order above 1, and return the next line's fields."""
        words, numbers = np.empty((_ROWS, order), np.uint64), np.empty((_ROWS, 2), np.float32)
        parts, rows, listed, ending = list[tuple[Codes, Floats]](), 0, True, list[bytes]()
        while not ending:
            self._fill()
            rest = words[rows:], numbers[rows:]
            self._at, read = read_lines(self._table.cells, self._data, self._at, *rest)
            self._line_number += read
            rows += read
            if rows < _ROWS and self._at < len(self._data):
                if (fields := self._fields())[0].startswith(b"\\"):
                    ending = fields
                else:
                    numbers[rows] = self._numbers(fields, order)
                    words[rows] = self._words(fields, order)
                    rows += 1
            if ending or rows == _ROWS:
                codes, has_contexts = gram_codes(self._table.cells, words[:rows])
                parts.append((codes, numbers[:rows].copy()))
                rows, listed = 0, listed and has_contexts
        codes, numbers = map(np.concatenate, zip(*parts, strict=True))
        del parts
        self._check_count(order, len(codes), count)
        if not listed:
            raise self._error(f"one of the {order}-grams above has a context that is not listed")
        self._add(order, codes, numbers)
        return ending

    def _words(self, fields: list[bytes], order: int) -> list[int]:
        try:
            return [self._codes[each] for each in fields[1 : order + 1]]
        except KeyError:
            raise self._error("a word is not among the 1-grams") from None

    def _add(self, order: int, codes: Codes, numbers: Floats) -> None:
        places = np.argsort(codes)
        codes, numbers = codes[places], numbers.take(places, axis=0)
        if len(repeats := np.flatnonzero(codes[1:] == codes[:-1])):
            if (numbers[repeats] != numbers[repeats + 1]).any():
                raise self._error(
                    f"one of the {order}-grams above is listed twice, with other numbers"
                )
            codes, numbers = np.delete(codes, repeats), np.delete(numbers, repeats, axis=0)
        self._table.add(codes, numbers)
