"""Combines a command's model flags, its config file and a preset into `Settings`."""

import hashlib
import json
import logging
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from foreword.engine.config.budget import parse_size, parse_tokens
from foreword.engine.config.settings import BYTES, CHANGEABLE, COUNTING, Settings
from foreword.engine.text.reader import Source
from foreword.engine.text.tagged_corpus import read_tagged
from foreword.engine.text.tokenise import new_tokeniser
from foreword.protocol.errors import InputError
from foreword.protocol.lines import Masks
from foreword.workers.neural.settings import MODELS
from foreword.workers.pretrained.settings import KIND as PRETRAINED
from foreword.workers.registry import complete

PRESETS = "fast", "balanced", "best", "ids", "bytes"
MAX_CONFIG = 1 << 16
_OF_ALPHABET = "order", "memory"
"""What a model takes from its alphabet's default preset, unless it is told otherwise."""
_TYPES = {list[str]: "a list of names", int: "a whole number", bool: "true or false"}
_KEYS: dict[str, Any] = {"experts": list[str], "order": int, "seed": int, "pretokenized": bool}
_KEYS |= dict.fromkeys(CHANGEABLE, int)
_AMOUNTS = {"memory": parse_size, "half_life": parse_tokens}

log = logging.getLogger("foreword.flags")


def read_preset(name: str) -> dict[str, Any]:
    """Return a preset, in the form of a `--config` file."""
    return tomllib.loads((Path(__file__).with_name("presets") / f"{name}.toml").read_text("utf-8"))


def default_preset(vocab_size: int | None) -> str:
    return "balanced" if vocab_size is None else "bytes" if vocab_size <= BYTES else "ids"


@dataclass(frozen=True)
class Flags:
    """A command's model options. A flag overrides the config, which overrides the preset.

    Without a preset, a config that lists its experts starts from their plain settings, so that its
    meaning never changes.
    """

    given: dict[str, Any]
    """Fields of `Settings`."""
    vocabulary: Source | None = None
    preset: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    tagger: Source | None = None
    arpa: Source | None = None
    pretrained: str | None = None
    add: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    arpa_digest: str | None = None
    """Of the text of `arpa`, if that is known already."""
    masks: tuple[str, ...] = ()
    """Patterns to add to those of the stored model."""
    drop_masks: bool = False

    def masking(self, masks: Sequence[str], drop: bool) -> "Flags":
        return replace(self, masks=tuple(Masks(masks).sources), drop_masks=drop)

    def defaulting(self, **fields: Any) -> "Flags":
        """Return these flags with values for what is not given. A preset gives the experts."""
        kept = {key: each for key, each in fields.items() if key != "experts" or not self.preset}
        return replace(self, given=kept | self.given)

    def with_arpa(self, source: Source, digest: str) -> "Flags":
        return replace(self, arpa=source, arpa_digest=digest)

    def adding(self, experts: Iterable[str]) -> "Flags":
        return replace(self, add=(*self.add, *experts))

    @property
    def gained(self) -> tuple[str, ...]:
        """Return the experts to add to those of the preset, the config or the stored model."""
        return (*self.add, PRETRAINED) if self.pretrained else self.add

    def settings(self, stored: dict[str, Any] | None = None, owner: object = None) -> Settings:
        """Combine the flags with a `stored` model's settings, which they must agree with."""
        asked = self._asked(stored)
        settings = Settings(**self._with_changes(stored or asked, asked, is_stored=bool(stored)))
        settings = replace(settings, **{key: asked[key] for key in CHANGEABLE if key in asked})
        if "experts" not in self.config | self.given:
            for name in sorted(self.config.keys() - _KEYS.keys() - {*settings.experts, *self.drop}):
                raise InputError(f"--config: [{name}] needs a list of 'experts' to be in")
        if self.vocabulary:
            asked["vocabulary"] = _read_vocabulary(self.vocabulary, settings.pretokenized)
        if not stored:
            preset = self._preset_of_new(settings.vocab_size)
            return replace(settings, vocabulary=asked.get("vocabulary"), preset=preset)
        if not settings.tokenizer:  # It was given only the number of ids.
            asked.pop("tokenizer", None)
        if "experts" in asked:
            asked["experts"] = self._changed_experts(asked["experts"])
        if self.preset not in (None, settings.preset):  # It stands for the default settings too.
            plain: dict[str, Any] = {name: {} for name in asked["experts"] if name in MODELS}
            asked["recipes"] = plain | asked.get("recipes", {})
        settings.insist(asked, owner)
        return settings

    def _preset_of_new(self, vocab_size: int | None) -> str | None:
        return self.preset or (None if "experts" in self.config else default_preset(vocab_size))

    def _base(self, stored: dict[str, Any] | None) -> dict[str, Any]:
        """Return what the config extends. A stored model stands for its own preset, as that was."""
        preset = self._preset_of_new(size := self.given.get("vocab_size"))
        if stored and self.preset in (None, stored.get("preset")):
            recipes = stored["recipes"] if preset else {}
            return {name: recipes[name] for name in self.config if name in recipes}
        base = read_preset(preset) if preset else {}
        if stored:
            return {key: each for key, each in base.items() if key not in CHANGEABLE}
        default = read_preset(default_preset(size))
        return {key: default[key] for key in _OF_ALPHABET if key in default} | base

    def _asked(self, stored: dict[str, Any] | None) -> dict[str, Any]:
        """Layer the preset, the config and the flags into fields of `Settings`."""
        asked: dict[str, Any] = {}
        for layer in self._base(stored), self.config:
            for key, value in layer.items():
                if key in _KEYS:
                    asked[key] = value
                else:
                    recipes = asked.setdefault("recipes", {})
                    kept = {} if "model" in value else recipes.get(key, {})
                    recipes[key] = kept | value
        asked |= self.given
        if self.pretrained:
            recipes = asked.setdefault("recipes", {})
            kept = recipes.get(PRETRAINED) or (stored or {}).get("recipes", {}).get(PRETRAINED, {})
            recipes[PRETRAINED] = kept | {"name": self.pretrained}
        if self.tagger:
            asked["tagger"] = _tagged_digest(self.tagger)
        if self.arpa:
            if asked.get("pretokenized") is False:
                raise InputError("an ARPA file's words are split on spaces, so set 'pretokenized'")
            asked |= {"arpa": self.arpa_digest or _text_digest(self.arpa), "pretokenized": True}
            if "experts" in asked:
                asked["experts"] = (*asked["experts"], "arpa")
        return asked

    def _changed_experts(self, experts: Sequence[str]) -> tuple[str, ...]:
        dropped = (*self.drop, "counts") if "kn" in self.drop else self.drop
        return tuple(name for name in (*experts, *self.gained) if name not in dropped)

    def _with_changes(
        self, fields: dict[str, Any], asked: dict[str, Any], is_stored: bool
    ) -> dict[str, Any]:
        """Add and drop experts. A dropped one is never looked up, so it need not be installed."""
        if not (self.gained or self.drop):
            return fields
        for name in {*self.gained} & {*self.drop}:
            raise InputError(f"the expert '{name}' cannot be both added and dropped")
        for name in sorted({*self.drop} - {*fields["experts"]}):
            log.warning(f"--drop-experts {name} has no effect: the model has no such expert")
        if not (experts := self._changed_experts(fields["experts"])):
            raise InputError("--drop-experts would leave the model with no expert")
        recipes = {
            name: each for name, each in fields.get("recipes", {}).items() if name in experts
        }
        preset = self.preset or default_preset(fields.get("vocab_size"))
        for name in sorted({*experts} - {*fields["experts"], *recipes}):
            if name == "arpa" and is_stored:
                raise InputError("a stored model cannot gain 'arpa', whose words must come first")
            if name in asked.get("recipes", {}):
                recipes[name] = asked["recipes"][name]
            elif name in MODELS:
                recipes[name] = read_preset(preset).get(name, {})
        changed = fields | {"experts": experts, "recipes": recipes}
        if "arpa" in self.drop:
            changed["arpa"] = None
        if is_stored and not any(each.get("pos", "none") != "none" for each in recipes.values()):
            changed["tagger"] = None
        return changed


def read_config(source: Source) -> dict[str, Any]:
    """Parse and check a TOML config: top-level keys named as flags, and a table per expert."""
    text = ""
    for block in source:
        if len(text := text + block) > MAX_CONFIG:
            raise InputError(f"{source.name}: a config holds at most {MAX_CONFIG:,} characters")
    try:
        config = tomllib.loads(text)
        for key, value in config.items():
            if isinstance(value, dict) and (
                key in ("counts", "copies") or key not in (*_KEYS, *COUNTING)
            ):
                complete(key, value)
            elif key not in _KEYS:
                raise InputError(
                    f"'{key}' is not a neural expert's table, or one of {', '.join(_KEYS)}"
                )
            elif key in _AMOUNTS:
                config[key] = _AMOUNTS[key](str(value))
            else:
                try:
                    msgspec.convert(value, _KEYS[key])
                except msgspec.ValidationError:
                    raise InputError(f"'{key}' must be {_TYPES[_KEYS[key]]}") from None
    except (ValueError, RecursionError, InputError) as error:
        raise InputError(f"{source.name}: {error}") from None
    return config


def _tagged_digest(source: Source) -> str:
    if source.size is None:
        raise InputError(f"{source.name}: --tagger reads its file twice, so it cannot be a pipe")
    digest = hashlib.sha256()
    for piece in read_tagged(source):
        digest.update(json.dumps([piece.words, piece.tags]).encode())
    return digest.hexdigest()


def arpa_source(path: str, encoding: str = "utf-8") -> Source:
    """Return a checked source for an ARPA file, refusing pipes and KenLM's binary format."""
    from foreword.engine.storage.mapped_head import is_mapped

    source = Source(path, encoding)
    if source.size and is_mapped(path):
        return source
    if source.size:
        with suppress(OSError), open(path, "rb") as file:  # `check` reports that.
            if file.read(8) == b"mmap lm ":
                raise InputError(
                    f"{path}: is in KenLM's binary format, which only KenLM reads: give the ARPA "
                    "file that it was built from, or what 'foreword convert' makes of that"
                )
    source.check()
    if source.size is None:
        raise InputError(f"{source.name}: --arpa reads its file twice, so it cannot be a pipe")
    return source


def _text_digest(source: Source) -> str:
    from foreword.engine.storage.mapped_head import is_mapped, read_head

    if is_mapped(source.path):
        with open(source.path, "rb") as file:
            return str(read_head(Path(source.path), file)["digest"])
    digest = hashlib.sha256()
    for block in source:
        digest.update(block.encode())
    return digest.hexdigest()


def _read_vocabulary(source: Source, pretokenized: bool) -> tuple[str, ...]:
    """Return the distinct tokens of a word list or sample text, without KenLM's markers."""
    tokeniser = new_tokeniser(pretokenized)
    words = dict.fromkeys(word for block in source for word in tokeniser.feed(block).words)
    if not any(word.strip() for word in words):
        raise InputError(f"{source.name}: there are no words in this vocabulary")
    return tuple(word for word in words if word not in ("<s>", "</s>"))
