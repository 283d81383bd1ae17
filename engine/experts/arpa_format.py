"""The ARPA text format for back-off n-gram models: reading a file, and writing the count table."""

import logging
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from foreword.engine.config.settings import MAX_ORDER
from foreword.engine.experts.arpa_model import Level, find, keys_of
from foreword.engine.experts.kneser_ney import Estimates
from foreword.engine.experts.ngram_table import PREFIX, ROOT, START_ROW, WORD
from foreword.engine.storage.files import replacing
from foreword.engine.text.reader import PACKERS, Source
from foreword.protocol.errors import InputError
from foreword.protocol.messages import LINE_END, UNKNOWN, Ids

NO_CHANCE = -100.0
"""The log10 probability of a marker that a file leaves out, as in KenLM, and the least of any."""
LONGEST_LINE = 1 << 17
ROUNDING = 1e-3
"""A log10 probability this far above 0 is taken for 0."""
_MARKERS = b"<s>", b"</s>", b"<unk>"
_FIELD = re.compile(rb"[^ \t\r]+")
_UNWRITABLE = re.compile(r"[\s\0]", re.ASCII)
_AT_ONCE = 1 << 15

log = logging.getLogger("foreword")


@dataclass(frozen=True)
class Arpa:
    """The contents of an ARPA file: its words, and its n-grams by order."""

    words: list[str]
    """They get the ids after LINE_END."""
    levels: list[Level]


def read_arpa(source: Source, waiting: Callable[[], None] = lambda: None) -> Arpa:
    """Parse an ARPA file. `waiting` is called now and then, and may raise to give up."""
    return _Reader(source, waiting).read()


class _Reader:
    """An ARPA parser. It works on bytes, since only spaces, tabs and CRs separate the fields."""

    def __init__(self, source: Source, waiting: Callable[[], None]) -> None:
        self._source, self._waiting, self._line_number = source, waiting, 0
        self._lines = self._split()
        self._ids = {b"<unk>": UNKNOWN, b"</s>": LINE_END}
        self._words: list[str] = []

    def _split(self) -> Iterator[list[bytes]]:
        """Yield the fields of each line that has any."""
        held = b""
        for block in self._source:
            self._waiting()
            data = held + block.encode()
            split = _FIELD.findall if b"\f" in data or b"\v" in data else bytes.split
            *lines, held = data.split(b"\n")
            for line in lines:
                self._line_number += 1
                if fields := split(line):
                    yield fields
            if len(held) > LONGEST_LINE:
                raise self._error(f"the next line is over {LONGEST_LINE:,} bytes long")
        raise InputError(f"{self._source.name}: is cut short, or no ARPA file: it has no \\end\\")

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self._source.name}: line {self._line_number}: {problem}")

    def read(self) -> Arpa:
        self._skip_preamble()
        counts = list[int]()
        fields = next(self._lines)
        while found := re.fullmatch(rb"ngram%d=(\d{1,9})" % (len(counts) + 1), b"".join(fields)):
            counts.append(int(found[1]))
            fields = next(self._lines)
        if not 1 <= len(counts) <= MAX_ORDER:
            raise self._error(f"expected 'ngram N=COUNT' for each order, up to {MAX_ORDER}")
        levels = list[Level]()
        for order, count in enumerate(counts, 1):
            if fields == [b"\\%d-grams:" % order]:
                grams, numbers, fields = self._section(order)
            elif levels and not any(counts[order - 1 :]):  # Empty sections may be left out.
                break
            else:
                raise self._error(f"expected \\{order}-grams:")
            if len(grams) != count:
                raise self._error(f"there are {len(grams):,} {order}-grams, not {count:,}")
            levels.append(self._level(levels, grams, numbers))
        if fields != [b"\\end\\"]:
            raise self._error("expected \\end\\")
        if abs((total := (10.0 ** levels[0].logs[:-1]).sum()) - 1) > 0.01:
            log.warning(f"{self._source.name}: its words' probabilities sum to {total:.3g}, not 1")
        return Arpa(self._words, levels)

    def _skip_preamble(self) -> None:
        remarks = 0
        while (fields := next(self._lines)) != [b"\\data\\"]:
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

    def _section(self, order: int) -> tuple[Ids, NDArray[np.float32], list[bytes]]:
        """Read one order. Return its n-grams, their logs and weights, and the next line."""
        ids, numbers, unigrams, known = array("i"), array("f"), list[bytes](), self._ids.__getitem__
        for fields in self._lines:
            if fields[0].startswith(b"\\"):
                break
            if not 0 < len(fields) - order <= 2:
                raise self._error(f"expected a number, {order} words, and perhaps a number")
            try:
                score, weight = float(fields[0]), float(fields[-1]) if fields[order + 1 :] else 0
                if order == 1:
                    unigrams.append(fields[1])
                else:
                    ids.extend(map(known, fields[1 : order + 1]))
            except ValueError:
                raise self._error("a probability or back-off weight is not a number") from None
            except KeyError:
                raise self._error("a word is not among the 1-grams") from None
            if not (score <= ROUNDING and weight <= -NO_CHANCE):
                raise self._error("a log10 probability or back-off weight is out of range")
            numbers.extend((score, weight))
        if order == 1:
            # Some programs write the markers in capitals.
            other = {each.upper(): each for each in _MARKERS if each not in unigrams}
            new = dict.fromkeys(w for w in unigrams if w not in _MARKERS and w not in other)
            self._words = [word.decode() for word in new]
            self._ids |= {word: number for number, word in enumerate([*new, b"<s>"], LINE_END + 1)}
            self._ids |= {word: self._ids[marker] for word, marker in other.items()}
            ids.extend(map(known, unigrams))
        pairs = np.maximum(np.frombuffer(numbers, np.float32), NO_CHANCE).reshape(-1, 2)
        pairs[:, 0] = np.minimum(pairs[:, 0], 0)
        return np.frombuffer(ids, np.int32).reshape(-1, order), pairs, fields

    def _level(self, shorter: Sequence[Level], grams: Ids, numbers: NDArray[np.float32]) -> Level:
        contexts, name = np.zeros(len(grams), np.int64), f"{len(shorter) + 1}-grams"
        for level, words in zip(shorter, grams.T, strict=False):
            contexts = find(level, contexts, words)
        if (contexts < 0).any():
            raise self._error(f"one of the {name} above has a context that is not listed")
        listed = keys_of(contexts, grams[:, -1])
        keys, places = np.unique(listed, return_index=True)
        if len(keys) < len(grams):
            # An entry may be repeated. Of a marker's entries, the likeliest counts.
            order = np.argsort(-numbers[:, 0], kind="stable")
            places = order[np.unique(listed[order], return_index=True)[1]]
            differs = (numbers != numbers[places[np.searchsorted(keys, listed)]]).any(axis=1)
            markers = [] if shorter else [self._ids[each] for each in _MARKERS]
            if (differs & ~np.isin(listed, markers)).any():
                raise self._error(f"one of the {name} above is listed twice, with other numbers")
        if shorter:
            return Level(keys, numbers[places, 0], numbers[places, 1])
        whole = np.tile(np.array([NO_CHANCE, 0], np.float32), (self._ids[b"<s>"] + 1, 1))
        whole[keys] = numbers[places]
        return Level(np.arange(len(whole), dtype=np.int64), *whole.T.copy())


def write_arpa(table: Estimates, order: int, words: list[str], restart: bool, path: Path) -> None:
    """Write an ARPA file. Without `restart`, line ends act as `<s>` and no n-gram crosses one."""
    rows, names = table.rows, np.array(_names(words), object)
    unigrams = np.flatnonzero(table.orders == 1)[1:]
    row_of = np.full(len(words), ROOT)
    row_of[rows[unigrams, WORD]] = unigrams
    start = START_ROW if restart else row_of[LINE_END]
    goes_on = rows[:, WORD] != LINE_END
    goes_on[START_ROW], goes_on[start] = False, True
    listed = list[NDArray[np.intp]]()
    for length in range(2, max(order, 2) + 1):  # KenLM needs a section of bigrams, if only empty.
        found = np.flatnonzero(table.orders == length)
        goes_on[found] &= (kept := goes_on[rows[found, PREFIX]])
        listed.append(found[kept])

    def sections() -> Iterator[str]:
        counts = [np.count_nonzero(names) + 1, *map(len, listed)]
        yield "\\data\\\n" + "".join(f"ngram {n}={count}\n" for n, count in enumerate(counts, 1))
        yield f"\n\\1-grams:\n-99\t<s>\t{np.log10(table.weights[start]):.7f}\n"
        weights, named = table.weights[row_of], np.flatnonzero(names)
        weights[LINE_END] = 1
        yield _lines(table.unigrams[named], [names[named]], weights[named])
        for length, every in enumerate(listed, 2):
            yield f"\n\\{length}-grams:\n"
            for some in np.array_split(every, len(every) // _AT_ONCE + 1):
                at, columns = some, []
                for _ in range(length):
                    columns.append(np.where(at == start, "<s>", names[rows[at, WORD]]))
                    at = rows[at, PREFIX]
                weights = np.where(goes_on[some], table.weights[some], 1)
                yield _lines(table.probs[some], columns[::-1], weights if length < order else None)
        yield "\n\\end\\\n"

    pack = PACKERS.get(path.suffix.lower())
    with replacing(path) as stored, pack(stored, "wb") if pack else nullcontext(stored) as file:
        file.writelines(map(str.encode, sections()))


def _lines(probs: np.ndarray, words: list[np.ndarray], weights: np.ndarray | None) -> str:
    columns = [np.minimum(np.log10(probs), 0), *words]
    form = "%.7f\t" + " ".join(["%s"] * len(words))
    if weights is not None:
        columns.append(np.log10(weights))
        form += "\t%.7f"
    fields = zip(*(column.tolist() for column in columns), strict=True)
    return (form + "\n") * len(probs) % tuple(chain.from_iterable(fields))


def _names(words: list[str]) -> list[str]:
    """Return distinct, space-free names by id. If `<unk>` is a word, UNKNOWN's name is empty."""
    names, taken = ["" if "<unk>" in words else "<unk>", "</s>"], {"<s>", "</s>", *words}
    for word in words[LINE_END + 1 :]:
        name = _UNWRITABLE.sub(lambda c: "▁" if c[0] == " " else f"<U+{ord(c[0]):04X}>", word)
        if name != word or word in ("<s>", "</s>"):
            while name in taken:
                name += "_"
            taken.add(name)
        names.append(name)
    return names
