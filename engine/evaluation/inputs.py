"""Reads a file for `replay` as a field of JSON lines, as bytes, or as a tokenizer's ids."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, TypeVar

import msgspec
import numpy as np

from foreword.engine.text.reader import BLOCK, PACKED, Source, open_bytes, read_errors
from foreword.engine.text.tokenise import Tokens
from foreword.protocol.errors import InputError
from foreword.protocol.token_ids import as_input

T = TypeVar("T")
LONGEST_RECORD = 1 << 26
"""Characters in a JSON line."""
_WORD_END = re.compile(r"(?<=[^\W\d_])(?= )")
"""Tokenizers cut text between a letter and a space anyway, so a block may end there."""


def json_lines(source: Source, what: str, convert: Callable[[Any], T]) -> Iterator[T]:
    """Yield each JSON line, converted. `what` says what one must have."""
    held, size, number = list[str](), 0, 0
    for block in source:
        held.append(block)
        if (size := size + len(block)) > LONGEST_RECORD:
            problem = f"is over {LONGEST_RECORD:,} characters"
            raise InputError(f"{source.name}: line {number + 1}: {problem}")
        if "\n" not in block:
            continue
        *lines, rest = "".join(held).split("\n")
        held, size = [rest], len(rest)
        for line in lines:
            number += 1
            try:
                values = [convert(json.loads(line))] if line.strip() else []
            except (
                ValueError,
                msgspec.ValidationError,
                RecursionError,
                LookupError,
                TypeError,
                InputError,
            ) as error:
                problem = f"is not a JSON object with {what}"
                problem += f": {error}" * isinstance(error, msgspec.ValidationError)
                raise InputError(f"{source.name}: line {number}: {problem}") from None
            yield from values


def field_texts(source: Source, key: str) -> Iterator[str]:
    """Yield the string under `key` of each JSON line, ending in a newline."""

    def as_line(text: Any) -> str:
        return str.encode(text).decode().removesuffix("\n") + "\n"

    return json_lines(source, f"valid text under '{key}'", lambda row: as_line(row[key]))


def field_ids(source: Source, key: str) -> Iterator[Tokens]:
    """Yield the list of token ids under `key` of each JSON line. They stand for no bytes."""

    def as_tokens(ids: Any) -> Tokens:
        return Tokens(as_input(msgspec.convert(ids, list[int]))[1], 0)

    return json_lines(source, f"a list of ids under '{key}'", lambda row: as_tokens(row[key]))


def exact_bytes(source: Source) -> Iterator[Tokens]:
    """Yield a file's bytes as they are, unpacked only if its name says that it is packed."""
    with read_errors(source.name), ExitStack() as stack:
        stored, file = open_bytes(source.path, stack, unpack=source.path.endswith(PACKED))
        while block := file.read1(BLOCK):
            source.position = stored.tell() if source.size else source.position + len(block)
            yield Tokens(np.frombuffer(block, np.uint8).astype(np.int32), len(block))
    if not source.position:
        raise InputError(f"{source.name}: there is nothing to read: it is empty")


class HubTokenizer:
    """A Hugging Face tokenizer, from its file, its folder, or its name on the hub."""

    def __init__(self, name: str) -> None:
        from tokenizers import Tokenizer

        path = os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name
        try:
            load = Tokenizer.from_file if os.path.exists(name) else Tokenizer.from_pretrained
            self._tokenizer = load(path)
        except Exception as error:  # It raises no class of its own.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"--tokenizer {name}: cannot be loaded: {cause}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        pieces = sorted(self._tokenizer.get_vocab().items())
        self.settings: dict[str, Any] = {
            "vocab_size": 1 + max((number for _, number in pieces), default=0),
            "tokenizer": hashlib.sha256(json.dumps(pieces).encode()).hexdigest(),
        }
        self.lossless = True
        """Whether the ids so far give their text back, without which bits per byte mean nothing."""

    def ids(self, text: str) -> list[int]:
        return [*self._tokenizer.encode(text, add_special_tokens=False).ids]

    def read(self, texts: Iterable[str]) -> Iterator[Tokens]:
        """Yield the ids of a text, in blocks that do not depend on how it arrives."""
        before: list[int] = []
        for text in _blocks(texts):
            ids = self.ids(text)
            restored = self._tokenizer.decode(before + ids, skip_special_tokens=False)
            if self.lossless and not restored.endswith(text):
                self.lossless = False
                logging.getLogger("foreword").warning(
                    "the tokenizer changes or drops some text, so there are no bits per byte"
                )
            before = ids[-1:]
            yield Tokens(np.array(ids, np.int32), len(text.encode()))


def _blocks(texts: Iterable[str]) -> Iterator[str]:
    held = ""
    for text in texts:
        held, start = held + text, 0
        while len(held) - start > 2 * BLOCK:
            end = _WORD_END.search(held, start + BLOCK, start + 2 * BLOCK)
            yield held[start : (start := end.start() if end else start + 2 * BLOCK)]
        held = held[start:]
    if held:
        yield held
