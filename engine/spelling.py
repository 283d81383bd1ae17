"""The cost of spelling out a new word: a Kneser-Ney model of the bytes of earlier new words."""

import numpy as np

from foreword.engine.ngrams import KneserNey
from foreword.protocol.messages import LINE_END, Probs
from foreword.protocol.trees import Tree

ORDER = 5
BUDGET = 2_000_000
"""Bytes learnt, some 200,000 words. Stopping there bounds the table on noise such as base64."""

_END = b"\xff"
"""Ends each word. UTF-8 never uses this byte."""
_IDS = np.roll(np.arange(256, dtype=np.int32), _END[0] - LINE_END)
"""An id for each byte, with the end of a word as the end of a sentence."""


class Speller:
    """A distribution over all byte strings."""

    def __init__(self) -> None:
        self._table = KneserNey(ORDER, words=256, restart=True, uniform=True)
        self._budget = BUDGET

    def read(self, words: list[str], learn: bool) -> Probs:
        """Each word's log probability."""
        ids = _IDS[np.frombuffer(_END.join([*map(str.encode, words), b""]), np.uint8)]
        runs = [(self._table.start(), slice(None))]
        cut = min(self._budget, len(ids)) if learn else 0
        self._budget -= cut
        parts = [(ids[:cut], True), (ids[cut:], False)]
        probs = [self._table.read(runs, *part).probs[:, 0] for part in parts if len(part[0])]
        starts = np.append(0, np.flatnonzero(ids == LINE_END)[:-1] + 1)
        return np.add.reduceat(np.log(np.concatenate(probs)), starts)

    def save(self) -> Tree:
        return {"table": self._table.save([]), "budget": self._budget}

    def load(self, tree: Tree) -> None:
        self._table.load(tree["table"])
        self._budget = tree["budget"]
