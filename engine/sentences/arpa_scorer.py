"""Scores sentences with an ARPA file's table alone, where a call must take only microseconds.

It runs the same loops as the `arpa` expert, on the same table, with no engine to build.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba

from foreword.engine.experts import backoff_table
from foreword.engine.experts.arpa_reader import Arpa
from foreword.engine.experts.backoff_table import UNK, Cells
from foreword.engine.sentences.kenlm_types import STATE_BYTES
from foreword.workers import compiling

_CELLS = numba.types.Array(numba.uint64, 1, "C", readonly=True)
_BYTES, _STATE = numba.typeof(b""), numba.typeof(bytearray())


@cache
def _entry(kernel: Any, *types: Any) -> Callable[..., Any]:
    """Return a kernel's machine code for a table and these types, which it does not check."""
    if not compiling.is_compiled(kernel):
        compiling.announce()
    entry: Callable[..., Any] = kernel.compile((_CELLS, *types))
    return entry


class FixedScorer:
    """A thread-safe ARPA table scorer. Its kernels take `cells` first, and check no types."""

    score: Callable[[Cells, bytes, bool, bool], float]
    advance: Callable[[Cells, bytearray, bytes, bytearray], float]
    has_word: Callable[[Cells, bytes], bool]

    def __init__(self, arpa: Arpa) -> None:
        self.cells, self.order = arpa.cells, int(arpa.cells[backoff_table.ORDER])
        self._load_on_use("score", backoff_table.score_sentence, _BYTES, numba.bool_, numba.bool_)
        self._load_on_use("advance", backoff_table.advance, _STATE, _BYTES, _STATE)
        self._load_on_use("has_word", backoff_table.has_word, _BYTES)

    def _load_on_use(self, name: str, kernel: Any, *types: Any) -> None:
        def first_call(*arguments: Any) -> Any:
            setattr(self, name, entry := _entry(kernel, *types))
            return entry(*arguments)

        setattr(self, name, first_call)

    def begin(self) -> bytearray:
        """Return the state at a sentence's start."""
        state = bytearray(STATE_BYTES)
        self.advance(self.cells, state, b"<s>", state)
        return state

    def full_scores(self, data: bytes, bos: bool, eos: bool) -> list[tuple[float, int, bool]]:
        words = backoff_table.sentence_codes(data, bos, eos)
        logs, lengths = backoff_table.score_codes(self.cells, words)
        return [*zip(logs.tolist(), lengths.tolist(), (words == UNK).tolist(), strict=True)][1:]
