"""The model flags of a command, and the settings that they come to."""

import hashlib
import json
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from foreword.engine.config.budget import parse_size, parse_tokens
from foreword.engine.config.presets import DEFAULT, PRESETS
from foreword.engine.config.settings import CHANGEABLE, COUNTING, Settings
from foreword.engine.text.reader import Source
from foreword.engine.text.tagged_corpus import read_tagged
from foreword.engine.text.tokenise import new_tokeniser
from foreword.protocol.errors import InputError
from foreword.workers.neural.settings import MODELS, complete

MAX_CONFIG = 1 << 16
_KEYS = {"experts": list, "order": int, "seed": int, "pretokenized": bool}
_KEYS |= dict.fromkeys(CHANGEABLE, int)
_AMOUNTS = {"memory": parse_size, "half_life": parse_tokens}


@dataclass(frozen=True)
class Flags:
    """A flag overrides the config, which overrides the preset.

    A config without a preset starts from the plain settings, so that its meaning never changes.
    """

    given: dict[str, Any]
    """Fields of `Settings`."""
    vocabulary: Source | None = None
    preset: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    tagger: Source | None = None
    arpa: Source | None = None

    def settings(self, stored: dict[str, Any] | None = None, owner: object = None) -> Settings:
        """A `stored` model supplies what was not given, and must agree with the rest."""
        preset = PRESETS[self.preset or DEFAULT] if self.preset or not stored else {}
        if self.config and not self.preset:
            preset = {key: value for key, value in preset.items() if key in _KEYS}
        asked: dict[str, Any] = {}
        for layer in preset, self.config:
            for key, value in layer.items():
                if key in _KEYS:
                    asked[key] = value
                else:
                    recipes = asked.setdefault("recipes", {})
                    kept = {} if "model" in value else recipes.get(key, {})
                    recipes[key] = kept | value
        asked |= self.given
        if self.tagger:
            asked["tagger"] = _digest(self.tagger)
        if self.arpa:
            if asked.get("pretokenized") is False:
                raise InputError("an ARPA file's words are split on spaces, so set 'pretokenized'")
            asked |= {"arpa": _fingerprint(self.arpa), "pretokenized": True}
            if "experts" in asked:
                asked["experts"] = (*asked["experts"], "arpa")
        settings = Settings(**(stored or asked))
        settings = replace(settings, **{key: asked[key] for key in CHANGEABLE if key in asked})
        if "experts" not in self.config | self.given:
            for name in sorted(self.config.keys() - _KEYS.keys() - {*settings.experts}):
                raise InputError(f"--config: [{name}] needs a list of 'experts' to be in")
        if self.vocabulary:
            asked["vocabulary"] = _words(self.vocabulary, settings.pretokenized)
        if not stored:
            return Settings(**asked)
        if self.preset:  # It stands for the default settings too.
            asked["recipes"] = {
                name: {} for name in asked["experts"] if name in MODELS
            } | asked.get("recipes", {})
        settings.insist(asked, owner)
        return settings


def read_config(source: Source) -> dict[str, Any]:
    """Top-level keys as the flags are named, and a table for each neural expert."""
    text = ""
    for block in source:
        if len(text := text + block) > MAX_CONFIG:
            raise InputError(f"{source.name}: a config holds at most {MAX_CONFIG:,} characters")
    try:
        config = tomllib.loads(text)
        for key, value in config.items():
            if isinstance(value, dict) and key not in (*_KEYS, *COUNTING):
                complete(key, value)
            elif key not in _KEYS:
                raise InputError(
                    f"'{key}' is not a neural expert's table, or one of {', '.join(_KEYS)}"
                )
            elif key in _AMOUNTS:
                config[key] = _AMOUNTS[key](str(value))
            elif type(value) is not _KEYS[key] or (
                key == "experts" and {*map(type, config[key])} - {str}
            ):
                kind = {list: "a list of names", int: "a whole number", bool: "true or false"}
                raise InputError(f"'{key}' must be {kind[_KEYS[key]]}")
    except (ValueError, RecursionError, InputError) as error:
        raise InputError(f"{source.name}: {error}") from None
    return config


def _digest(source: Source) -> str:
    if source.size is None:
        raise InputError(f"{source.name}: --tagger reads its file twice, so it cannot be a pipe")
    digest = hashlib.sha256()
    for piece in read_tagged(source):
        digest.update(json.dumps([piece.words, piece.tags]).encode())
    return digest.hexdigest()


def arpa_source(path: str, encoding: str = "utf-8") -> Source:
    source = Source(path, encoding)
    if source.size:
        with suppress(OSError), open(path, "rb") as file:  # `check` reports that.
            if file.read(8) == b"mmap lm ":
                raise InputError(f"{path}: is in KenLM's binary format: give the ARPA file instead")
    source.check()
    if source.size is None:
        raise InputError(f"{source.name}: --arpa reads its file twice, so it cannot be a pipe")
    return source


def _fingerprint(source: Source) -> str:
    digest = hashlib.sha256()
    for block in source:
        digest.update(block.encode())
    return digest.hexdigest()


def _words(source: Source, pretokenized: bool) -> tuple[str, ...]:
    """The tokens of a word list or a sample text. KenLM's markers in it stand for no word."""
    tokeniser = new_tokeniser(pretokenized)
    words = dict.fromkeys(word for block in source for word in tokeniser.feed(block).words)
    if not any(word.strip() for word in words):
        raise InputError(f"{source.name}: there are no words in this vocabulary")
    return tuple(word for word in words if word not in ("<s>", "</s>"))
