"""Writes the count table in the ARPA text format for back-off n-gram models."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xopen import xopen

from foreword.engine.experts.kneser_ney import Estimates
from foreword.engine.experts.ngram_table import PREFIX, ROOT, START_ROW, WORD
from foreword.engine.storage.files import replacing
from foreword.engine.text.reader import PACKED
from foreword.protocol.messages import LINE_END

_UNWRITABLE = re.compile(r"[\s\0]", re.ASCII)
_AT_ONCE = 1 << 15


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

    with replacing(path) as file, ExitStack() as stack:
        if (suffix := path.suffix.lower()) in PACKED:
            packer = xopen(file, "wb", compresslevel=6, threads=0, format=suffix[1:])
            file = stack.enter_context(packer)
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
