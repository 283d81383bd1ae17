"""An alphabet of the whole numbers below some size, such as a tokenizer's ids, or bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foreword.engine.alphabets.base import Alphabet, Symbols
from foreword.engine.config.settings import BYTES
from foreword.engine.text.tokenise import Tokens
from foreword.protocol.errors import InputError
from foreword.protocol.messages import Ids


class TokenIds(Alphabet):
    """Each token is its own id. None is set aside, so a prediction over them sums to 1."""

    def __init__(self, size: int) -> None:
        self.words, self.fixed = range(size), size

    def tokeniser(self, held: str = "") -> "ByteTokeniser":
        return ByteTokeniser()

    def check(self, text: str, tokens: Symbols) -> None:
        if (text and self.fixed != BYTES) or (len(tokens) and not isinstance(tokens, np.ndarray)):
            raise InputError(f"this model reads token ids below {self.fixed}, not text")
        if len(outside := np.flatnonzero(self.ids(tokens).view(np.uint32) >= self.fixed)):
            raise InputError(
                f"the id {tokens[outside[0]]} is outside this model's alphabet, "
                f"which is 0 to {self.fixed - 1}"
            )

    def ids(self, words: Symbols) -> Ids:
        return np.array(words, np.int32)


class ByteTokeniser:
    """Reads text as the bytes of its UTF-8."""

    separator, held = " ", ""

    def feed(self, text: str) -> Tokens:
        ids = np.frombuffer(text.encode(), np.uint8).astype(np.int32)
        return Tokens(ids, len(ids))

    def show(self, words: Sequence[Any], previous: str = "\n") -> list[Any]:
        return [*map(int, words)]

    def written(self, words: Sequence[Any], previous: str) -> list[str]:
        return [*map(str, words)]
