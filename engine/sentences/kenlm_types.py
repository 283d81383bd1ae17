"""The small types of KenLM's Python module, so that Foreword can be imported in its place."""

from enum import IntEnum
from typing import NamedTuple

Context = tuple[str, ...]
"""The words that matter to the next one. A first line end is the start of the sentence."""

STATE_BYTES, _CODE_BYTES = 192, 128
"""Of a state as `backoff_table.advance` writes it, and of the part that tells states apart."""


class State:
    """A place in a sentence, which a `Model` writes. It is for that model only.

    Equal states give equal scores, and can be keys of a dict for as long as they are not written.
    """

    __slots__ = ("_packed", "_words")

    def __init__(self) -> None:
        self._packed = bytearray(STATE_BYTES)
        self._words: Context = ()

    def _key(self) -> tuple[bytes, Context]:
        return bytes(self._packed[:_CODE_BYTES]), self._words

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __copy__(self) -> "State":
        copy = State()
        copy._packed[:], copy._words = self._packed, self._words
        return copy

    def __deepcopy__(self, _: object = None) -> "State":
        return self.__copy__()


class FullScoreReturn(NamedTuple):
    """The result of `Model.BaseFullScore`."""

    log_prob: float
    ngram_length: int
    oov: bool


class LoadMethod(IntEnum):
    """Values for `Config.load_method`."""

    LAZY, POPULATE_OR_LAZY, POPULATE_OR_READ, READ, PARALLEL_READ = range(5)


class ARPALoadComplain(IntEnum):
    """Values for `Config.arpa_complain`."""

    ALL, EXPENSIVE, NONE = range(3)


class Config:
    """KenLM's options for loading a model. They are accepted, and none has any effect."""

    def __init__(self) -> None:
        self.load_method = LoadMethod.POPULATE_OR_READ
        self.arpa_complain = ARPALoadComplain.ALL
        self.show_progress = True
        self.probing_multiplier = 1.5
        self.unknown_missing_logprob = -100.0
