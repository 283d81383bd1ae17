"""A transformer's subword pieces, as strings of bytes."""

import re
from bisect import bisect_left, bisect_right
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.errors import InputError

Path = tuple[int, ...]
"""A sequence of subword pieces, by their numbers."""

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + i): byte for i, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
"""The byte that each printable character stands for in a byte-level tokenizer's pieces."""
_RAW_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def _bytes_of(piece: str, byte_level: bool) -> bytes:
    if byte_level and all(each in _BYTE_OF for each in piece):
        return bytes(_BYTE_OF[each] for each in piece)
    if raw := _RAW_BYTE.fullmatch(piece):
        return bytes.fromhex(raw[1])
    return piece.replace("▁", " ").encode()


class Pieces:
    """Cuts text into pieces as a byte-level or SentencePiece tokenizer does, without loss."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        """Index a Hugging Face tokenizer's pieces. `size` is the number of the model's outputs."""
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        named = self._tokenizer.get_vocab()
        added = self._tokenizer.get_added_tokens_decoder()
        byte_level = _BYTE_OF.keys() & named.keys() >= {"Ġ", "Ċ"}
        self.bytes = [b""] * size
        """Each piece's bytes. A special piece, such as the end of a document, has none."""
        for piece, number in named.items():
            if number < size and not (number in added and added[number].special):
                self.bytes[number] = _bytes_of(piece, byte_level)
        self._numbers = {text: number for number, text in enumerate(self.bytes) if text}
        if not all(bytes([each]) in self._numbers for each in b"\n az,0\xc3\xa9"):
            raise InputError("its tokenizer cannot write all text: it must be byte-level")
        self._order = np.array(sorted(range(size), key=self.bytes.__getitem__))
        self._sorted = [self.bytes[number] for number in self._order]
        self._longest = max(map(len, self.bytes))
        self.encode = lru_cache(1 << 15)(self._encode)
        self.extending = lru_cache(1 << 12)(self._extending)

    def _encode(self, text: bytes) -> Path | None:
        """Return the pieces that spell `text` exactly, or None if some byte has no piece."""
        # A tokenizer may put a space before the text, which the line end then takes.
        for before in b"", b"\n":
            string = (before + text).decode(errors="replace")
            path = self._tokenizer.encode(string, add_special_tokens=False).ids
            if (ending := self._ending(path, text)) is not None:
                return ending
        return self._longest_first(text)

    def cut(self, text: str) -> Path:
        """Return a long text's pieces, uncached. A text that the pieces cannot spell has none."""
        return self._encode(text.encode()) or ()

    def firsts(self, words: list[str], before: str) -> list[int]:
        """Return each word's first piece after a space or a line end, quickly.

        A space that is a piece of its own is returned, since that is what comes next.
        """
        start = "a" + before.strip(" ")
        skipped = len(self._tokenizer.encode(start, add_special_tokens=False))
        firsts = list[int]()
        for at in range(0, len(words), 1 << 14):
            texts = ["a" + before + word for word in words[at : at + (1 << 14)]]
            encoded = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            firsts += (each.ids[min(skipped, len(each) - 1)] for each in encoded)
        return firsts

    def _ending(self, path: list[int], text: bytes) -> Path | None:
        """Return the last pieces of a path, if they spell `text`."""
        start, spelt = len(path), b""
        while start and len(spelt) < len(text):
            start -= 1
            if path[start] >= len(self.bytes) or not self.bytes[path[start]]:
                return None
            spelt = self.bytes[path[start]] + spelt
        return tuple(path[start:]) if spelt == text else None

    def _longest_first(self, text: bytes) -> Path | None:
        path = []
        while text:
            heads = (text[:length] for length in range(min(len(text), self._longest), 0, -1))
            if not (head := next((each for each in heads if each in self._numbers), b"")):
                return None
            path.append(self._numbers[head])
            text = text[len(head) :]
        return tuple(path)

    def _extending(self, text: bytes) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """Return the pieces that start with `text` and go on, and the byte that each has next."""
        first = bisect_right(self._sorted, text)
        last = bisect_left(self._sorted, text + b"\xff" * self._longest + b"\xff")
        following = [piece[len(text)] for piece in self._sorted[first:last]]
        return self._order[first:last], np.array(following, np.uint8)
