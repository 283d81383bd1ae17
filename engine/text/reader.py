"""Reads plain or compressed files as text, a block at a time."""

import codecs
import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import cast

from foreword.protocol.errors import InputError

BLOCK = 1 << 16
STDIN = "-"

PACKED = ".gz", ".xz", ".bz2", ".zst"
"""The endings of the names of compressed files."""
_BAD = "\udfff"
"""Stands for an undecodable byte until it is counted. No valid text has this lone surrogate."""


def _mark_bad_bytes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return _BAD * (error.end - error.start), error.end


codecs.register_error("foreword", _mark_bad_bytes)


def printable(text: str) -> str:
    """Escape `text` so that it fits on one line and has nothing that a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def open_bytes(
    path: str, stack: ExitStack, unpack: bool = True
) -> tuple[io.BufferedReader, io.BufferedIOBase]:
    """Open a file or standard input. Return it as stored, and unpacked if it is compressed."""
    from xopen import xopen

    stdin = path == STDIN
    stored = stack.enter_context(open(0 if stdin else path, "rb", closefd=not stdin))  # noqa: SIM115
    if not unpack:
        return stored, stored
    return stored, cast(io.BufferedIOBase, stack.enter_context(xopen(stored, "rb", threads=0)))


@contextmanager
def read_errors(name: str) -> Iterator[None]:
    """Turn a failure to read or unpack a file into an `InputError` that names it."""
    try:
        yield
    except Exception as error:
        # Each decompressor has an error class of its own, derived straight from `Exception`.
        of_library = type(error).__name__ in ("error", "IsalError", "LZMAError", "ZstdError")
        if not (of_library or isinstance(error, OSError | EOFError)):
            raise
        reason = getattr(error, "strerror", None) or f"cannot be unpacked: {error}"
        raise InputError(f"{name}: {reason}") from None


def check_readable(path: str) -> None:
    """Fail now if a file cannot be opened. A pipe is not opened."""
    with read_errors(path):
        if path != STDIN and not Path(path).is_fifo():
            open(path, "rb").close()


def walk(top: str, follow_links: bool = False) -> Iterator[tuple[str, list[str], list[str]]]:
    """Do as `os.walk`, but fail at a folder that cannot be read."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    return os.walk(top, onerror=refuse, followlinks=follow_links)


def refuse_utf16(name: str, start: bytes, has_flag: bool = False) -> None:
    """Fail if a file starts with a UTF-16 or UTF-32 BOM. With `has_flag`, advise `--encoding`."""
    if (found := json.detect_encoding(start)) in ("utf-16", "utf-32"):
        advice = f"or give --encoding {found}" if has_flag else "as with iconv"
        raise InputError(f"{name}: is in {found.upper()}: convert it to UTF-8, {advice}")


class Source:
    """A file or standard input, read as text with no BOM, LF for CRLF, and a final newline."""

    def __init__(
        self, path: str, encoding: str = "utf-8", may_be_empty: bool = False, lenient: bool = False
    ) -> None:
        """Set up the source. If `lenient`, bad bytes become U+FFFD and count in `replaced`."""
        self._errors = "foreword" if lenient else "strict"
        self.replaced = 0
        self.path, self.encoding, self._may_be_empty = path, encoding, may_be_empty
        self.name = "standard input" if path == STDIN else path
        self.size = os.path.getsize(path) if path != STDIN and os.path.isfile(path) else None
        """The file's size in bytes on disk, or None for a pipe."""
        self.position = 0
        """How many bytes have been read, out of `size` if there is one."""
        try:
            "".encode(encoding)  # Unlike a lookup, this refuses codecs that are not for text.
        except (LookupError, ValueError):
            raise InputError(f"--encoding {encoding}: not a known text encoding") from None

    def check(self) -> None:
        """Fail now if the file is missing or empty, or starts badly. A pipe is left unread."""
        if self.path == STDIN and sys.__stdin__ is None:
            raise InputError(f"{self.name}: is closed")
        pipe = self.size is None and os.path.exists(self.path) and not os.path.isdir(self.path)
        if self.path != STDIN and not pipe:
            next(iter(self), None)

    def __iter__(self) -> Iterator[str]:
        held, last = "", ""
        for text in self._decode():
            if not (last or held):
                text = text.removeprefix("\ufeff")
            text = (held + text).replace("\r\n", "\n")
            held = "\r" if text.endswith("\r") else ""
            if text := text.removesuffix(held):
                last = text[-1]
                yield text
        if not (last or held):
            if self._may_be_empty:
                return
            raise InputError(f"{self.name}: there is no text: it is empty")
        if held or last != "\n":
            yield held + "\n"

    def _decode(self) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(self.encoding)(self._errors)
        line, offset, self.replaced = 1, 0, 0
        for block in self.unpacked(BLOCK):
            if not offset and codecs.lookup(self.encoding).name == "utf-8":
                refuse_utf16(self.name, block, has_flag=True)
            offset += len(block)
            try:
                text = decoder.decode(block, final=not block)
                if self._errors != "strict":
                    self.replaced += text.count(_BAD)
                    text = text.replace(_BAD, "\ufffd")
                text.encode()  # A few codecs let lone surrogates through.
            except UnicodeError as error:
                place = f"after line {line}"
                if isinstance(error, UnicodeDecodeError):
                    line += error.object[: error.start].count(b"\n")
                    place = f"line {line}, byte {offset - len(error.object) + error.start + 1}"
                raise InputError(
                    f"{self.name}: {place}: not valid {self.encoding.upper()}; "
                    "name the file's encoding with --encoding, such as --encoding cp1252"
                ) from None
            line += text.count("\n")
            if text:
                yield text

    def unpacked(self, size: int) -> Iterator[bytes]:
        """Yield up to `size` bytes at a time, as soon as they arrive, and then one empty block."""
        with read_errors(self.name), ExitStack() as stack:
            stored, file = open_bytes(self.path, stack)
            while block := file.read1(size):
                self.position = stored.tell() if self.size else self.position + len(block)
                yield block
        yield b""
