"""A language's model-written data: its sample text, abbreviations, shortcuts and emoji."""

import re
import tomllib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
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
    common_names: frozenset[str]
    """Names that have only one right spelling, such as those of months and countries."""
    capitalises_nouns: bool
    links: Sequence[str]
    """What may stand between the parts of a compound, where those are written as one word."""
    after_hyphen: frozenset[str]
    """The grammatical words that may follow a hyphen."""


def table(name: str) -> dict[str, Any]:
    """Return one of the TOML files, or nothing if there is none of that name."""
    file = _FOLDER.joinpath(f"{name}.toml")
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}


@cache
def conventions(code: str) -> Conventions:
    found = table(code)

    def listed(name: str) -> frozenset[str]:
        return frozenset(found.get(name, "").split())

    emoji = {
        words.key(word): picture
        for picture, names in found.get("emoji", {}).items()
        for word in names.split()
    }
    return Conventions(
        abbreviations=listed("titles") | listed("abbreviations"),
        titles=listed("titles"),
        shortcuts=found.get("shortcuts", {}),
        emoji=emoji,
        common_names=listed("common_names"),
        capitalises_nouns=found.get("capitalises_nouns", False),
        links=table("compounds").get(code, ()),
        after_hyphen=listed("after_hyphen"),
    )


@cache
def all_titles() -> frozenset[str]:
    """Return the titles of every language."""
    codes = (each.name[:2] for each in _FOLDER.iterdir() if re.fullmatch(r"..\.toml", each.name))
    return frozenset().union(*(conventions(code).titles for code in codes))


def _sample_files(code: str) -> list[Traversable]:
    """Return those named as de.txt or en-chat.txt are."""
    found = (each for each in _FOLDER.iterdir() if re.fullmatch(rf"{code}(-\w+)?\.txt", each.name))
    return sorted(found, key=str)


def sample_text(code: str) -> str:
    """Return a language's sample, which may be empty. Chinese and Japanese have spaces put in."""
    return "".join(each.read_text(encoding="utf-8") for each in _sample_files(code))


def checksum(code: str) -> int:
    """Return a number that changes when any file does that a language is compiled from."""
    tables = sorted((each for each in _FOLDER.iterdir() if each.name.endswith(".toml")), key=str)
    return zlib.crc32(b"".join(each.read_bytes() for each in [*tables, *_sample_files(code)]))
