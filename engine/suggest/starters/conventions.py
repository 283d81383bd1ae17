"""A language's model-written data: its sample text, abbreviations, shortcuts and emoji."""

import tomllib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from foreword.engine.suggest import words

_FOLDER = files(__package__).joinpath("texts")


@dataclass(frozen=True)
class Conventions:
    """All of it goes by words' keys."""

    abbreviations: frozenset[str]
    """Words whose dot ends no sentence."""
    titles: frozenset[str]
    """Those of them that a name follows."""
    shortcuts: Mapping[str, str]
    """What omw and the like stand for."""
    emoji: Mapping[str, str]


def table(name: str) -> dict[str, Any]:
    """Return one of the TOML files, or nothing if there is none of that name."""
    file = _FOLDER.joinpath(f"{name}.toml")
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}


@cache
def conventions(code: str) -> Conventions:
    found = table(code)
    titles = frozenset(found.get("titles", "").split())
    emoji = {
        words.key(word): picture
        for picture, names in found.get("emoji", {}).items()
        for word in names.split()
    }
    abbreviations = titles.union(found.get("abbreviations", "").split())
    return Conventions(abbreviations, titles, found.get("shortcuts", {}), emoji)


def sample_text(code: str) -> str:
    """Return a language's sample, which may be empty. Chinese and Japanese have spaces put in."""
    names = "en-chat", "en-work"
    found = (_FOLDER.joinpath(f"{name}.txt") for name in (names if code == "en" else [code]))
    return "".join(each.read_text(encoding="utf-8") for each in found if each.is_file())


@cache
def checksum() -> int:
    """Return a number that changes when any of the files does."""
    return zlib.crc32(b"".join(each.read_bytes() for each in sorted(_FOLDER.iterdir(), key=str)))
