"""The text before the cursor, as word numbers for the columns and as context for the models."""

import re
import zlib

import numpy as np

from foreword.engine.suggest import words
from foreword.engine.suggest.history import Memory
from foreword.engine.suggest.lexicon import Lexicon, Numbers
from foreword.engine.suggest.passwords import without_secrets

_SENTENCES = re.compile(r"(?<=\n)|(?<=[.,] )|(?<=。)").split
_MIXERS = np.array([zlib.crc32(bytes([each])) | 1 for each in range(32)], np.uint32)
"""The multiplier for each character in the checksum by which `window` chooses its start."""
_SPARE = 500
"""The sentences and words of earlier drafts that a `Document` may keep. Each slows every call."""


class Document:
    """Numbers a text's words, and remembers each sentence, so that only new ones take time.

    Words that the profile has keep its numbers. The rest come after those, from `lexicon`.
    """

    def __init__(self, memory: Memory) -> None:
        self.memory, self._place = memory, memory.place
        self.lexicon = Lexicon()
        self.written: dict[str, str] = {}
        """Maps a word's key to the spelling that it last had in the text."""
        self._sentences: dict[str, tuple[str, Numbers]] = {}
        self._room = _SPARE

    def suits(self, memory: Memory) -> bool:
        """Return whether it can still be used: the profile is the same, and there is room."""
        same = memory is self.memory and memory.place == self._place
        return same and len(self._sentences) + len(self.lexicon) < self._room

    def read(self, before: str) -> tuple[str, Numbers]:
        """Return a text without its secrets, and the numbers of its pieces."""
        sentences = _SENTENCES(before)
        self._add([each for each in dict.fromkeys(sentences) if each not in self._sentences])
        texts, numbers = zip(*map(self._sentences.__getitem__, sentences), strict=True)
        # The last one is still growing, so it is not worth keeping.
        del self._sentences[sentences[-1]]
        self._room = _SPARE + 2 * len(read := np.concatenate(numbers))
        return "".join(texts), read

    def _add(self, sentences: list[str]) -> None:
        known = self.memory.lexicon.numbers
        texts = [without_secrets(each, known.__contains__) for each in sentences]
        pieces = [*map(words.PIECE.findall, texts)]
        keys = {each: words.key(each) for some in pieces for each in some}
        self.written.update((key, each) for each, key in keys.items())
        self.lexicon.add(key for key in keys.values() if key not in known)
        numbers = {
            each: known[key] if key in known else len(known) + self.lexicon.numbers[key]
            for each, key in keys.items()
        }
        for sentence, text, some in zip(sentences, texts, pieces, strict=True):
            self._sentences[sentence] = text, np.fromiter(map(numbers.get, some), np.intp)


def window(text: str, shortest: int, longest: int) -> str:
    """Return the end of a text, from a start that seldom moves as the text grows.

    So a model can go on from what it has read. The start is the word with the lowest checksum.
    """
    if len(text) <= longest:
        return text
    codes = np.frombuffer(text[-longest:].encode("utf-32-le"), "<u4")
    before = codes[: longest - shortest]
    starts = np.flatnonzero((before <= ord(" ")) | (before == ord("。"))) + 1
    if not len(starts):
        return text[-shortest:]
    heads = codes.take(starts[:, None] + np.arange(len(_MIXERS)), mode="clip")
    checksums = (heads * _MIXERS).sum(axis=1, dtype=np.uint32)
    return text[int(starts[checksums.argmin()]) - longest :]
