"""The model flags of a command, and the settings that they come to."""

from dataclasses import dataclass
from typing import Any

from foreword.engine.reader import Source
from foreword.engine.settings import Settings
from foreword.engine.tokenise import new_tokeniser
from foreword.protocol.errors import InputError


@dataclass(frozen=True)
class Flags:
    given: dict[str, Any]
    """Fields of `Settings`."""
    vocabulary: Source | None = None

    def __post_init__(self) -> None:
        Settings(**self.given)

    def settings(self, stored: dict[str, Any] | None = None, owner: object = None) -> Settings:
        """A `stored` model supplies the flags that were not given, and must agree with the rest."""
        settings, asked = Settings(**(stored or self.given)), dict(self.given)
        if self.vocabulary:
            asked["vocabulary"] = _words(self.vocabulary, settings.pretokenized)
        if not stored:
            return Settings(**asked)
        settings.insist(asked, owner)
        return settings


def _words(source: Source, pretokenized: bool) -> tuple[str, ...]:
    """The tokens of a word list or a sample text. KenLM's markers in it stand for no word."""
    tokeniser = new_tokeniser(pretokenized)
    words = dict.fromkeys(word for block in source for word in tokeniser.feed(block).words)
    if not any(word.strip() for word in words):
        raise InputError(f"{source.name}: there are no words in this vocabulary")
    return tuple(word for word in words if word not in ("<s>", "</s>"))
