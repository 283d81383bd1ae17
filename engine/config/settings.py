"""The settings that decide a model's scores. Importing this loads no numerical library."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from foreword.engine.config import kinds
from foreword.engine.config.budget import (
    LEAST_HALF_LIFE,
    LEAST_MEMORY,
    MOST_HALF_LIFE,
    MOST_MEMORY,
    Budget,
)
from foreword.protocol.errors import InputError
from foreword.protocol.spec import ExpertSpec
from foreword.workers import registry
from foreword.workers.neural.settings import MODELS
from foreword.workers.pretrained.settings import KIND as PRETRAINED

COUNTING = ("kn", "counts", "cache", "copies", "arpa")
DEVICES = ("auto", "cpu", "cuda")
MAX_ORDER = MAX_EXPERTS = 16
MAX_SEED = 2**63 - 1
BYTES, MAX_VOCAB_SIZE = 256, 1 << 24
CHANGEABLE = ("memory", "half_life")
"""The settings that a stored model can be given anew."""
_FILE_FLAGS = {"vocabulary": "--vocab", "tagger": "--tagger", "arpa": "--arpa"}
_FILE_FLAGS |= {"tokenizer": "--tokenizer"}


def part_names(count: int) -> list[str]:
    """Return the names, as experts, of so many merged models."""
    return [f"part{number}" for number in range(1, count + 1)]


@dataclass(frozen=True)
class Settings:
    """A model's validated configuration, which is stored with it."""

    experts: tuple[str, ...]
    order: int = 5
    seed: int = 0
    pretokenized: bool = False
    vocabulary: tuple[str, ...] | None = None
    """The words of a closed vocabulary."""
    recipes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each expert that runs in a worker, its kind and settings. Gaps are filled in."""
    tagger: str | None = None
    """A digest of the text that the tagger learnt from."""
    arpa: str | None = None
    """A digest of the ARPA file."""
    memory: int = 0
    half_life: int = 0
    vocab_size: int | None = None
    """How many token ids there are, in a model that reads ids and not words."""
    tokenizer: str | None = None
    """A digest of the vocabulary of the tokenizer whose ids those are, if that is known."""
    preset: str | None = None
    """The name of the preset that it was made from."""
    line_ends: bool = True
    """Whether the cache predicts where the lines of raw text wrap."""

    def __post_init__(self) -> None:
        built_in = [*filter(self._is_local, COUNTING), *MODELS]
        known = [*built_in, *sorted({*self.experts} - {*built_in})]
        for name in self.experts or ("",):
            if not (self._is_local(name) or name in self.recipes or registry.is_kind(name)):
                choices = ", ".join(dict.fromkeys([*COUNTING, *registry.kinds(), *self.recipes]))
                raise InputError(f"unknown expert '{name}': choose from {choices}")
            if name == "mixture" or not re.fullmatch(r"[a-z][a-z0-9_-]{0,23}", name):
                raise InputError(
                    f"'{name}' cannot name an expert: use up to 24 of a-z, 0-9, _ and -"
                )
        if len(set(self.experts)) > MAX_EXPERTS:
            raise InputError(f"there can be at most {MAX_EXPERTS} experts")
        if not 1 <= self.order <= MAX_ORDER:
            raise InputError(f"--order must be from 1 to {MAX_ORDER}, not {self.order}")
        if not 0 <= self.seed <= MAX_SEED:
            raise InputError(f"--seed must be from 0 to {MAX_SEED}, not {self.seed}")
        if self.memory and not LEAST_MEMORY <= self.memory <= MOST_MEMORY:
            raise InputError("--memory must be from 1MB to 1000TB")
        if self.half_life and not LEAST_HALF_LIFE <= self.half_life <= MOST_HALF_LIFE:
            raise InputError(f"--half-life must be from {LEAST_HALF_LIFE} to 1000T tokens")
        if self.unsmoothed and "kn" not in self.experts:
            raise InputError("the expert 'counts' needs 'kn', whose table it reads")
        if "arpa" in self.experts and not self.arpa:
            raise InputError("the expert 'arpa' needs --arpa FILE")
        if self.unsmoothed and self.order == 1:  # There is no context for it to offer.
            known.remove("counts")
        # A set of experts is one model, however it was listed.
        object.__setattr__(self, "experts", tuple(n for n in known if n in self.experts))
        in_workers = (name for name in self.experts if not self._is_local(name))
        recipes = {name: registry.complete(name, self.recipes.get(name, {})) for name in in_workers}
        object.__setattr__(self, "recipes", recipes)
        for name, recipe in recipes.items():
            if recipe["model"] == PRETRAINED and not recipe["name"]:
                raise InputError(f"the expert '{name}' needs --pretrained NAME")
        if self.vocabulary is not None:
            object.__setattr__(self, "vocabulary", tuple(self.vocabulary))
        if self.tagger and not self.uses_tags:
            raise InputError("--tagger needs an expert that uses tags: set 'pos' in --config")
        if self.vocab_size is not None:
            self._check_ids(self.vocab_size)
        elif "copies" in self.experts and self._is_local("copies"):
            raise InputError("the expert 'copies' needs a model of token ids or bytes")

    def _check_ids(self, size: int) -> None:
        if not 2 <= size <= MAX_VOCAB_SIZE:
            raise InputError(f"the vocab size must be from 2 to {MAX_VOCAB_SIZE}, not {size}")
        needs_words = {
            "--pretokenized or --arpa": self.pretokenized,
            "--vocab": self.vocabulary,
            "the setting 'pos'": self.uses_tags,
        } | {f"the expert '{name}'": self.spec(name).needs_text for name in self.recipes}
        for what in filter(needs_words.get, needs_words):
            raise InputError(f"{what} needs a model of words, not of token ids or bytes")

    def spec(self, name: str) -> ExpertSpec:
        if name in self.recipes:
            return registry.find(self.recipes[name]["model"])
        return kinds.SPECS.get(name, kinds.PART)

    def _is_local(self, name: str) -> bool:
        if name in ("counts", "copies", *part_names(MAX_EXPERTS)):  # A config may take these.
            return name not in self.recipes
        return name in COUNTING

    @property
    def unsmoothed(self) -> bool:
        """Whether the count table also gives the columns of the `counts` expert."""
        return "counts" in self.experts and self._is_local("counts")

    @property
    def budget(self) -> Budget:
        return Budget(self.memory, self.half_life)

    @property
    def neural(self) -> dict[str, dict[str, Any]]:
        """Return the recipes of the built-in neural experts, which can be trained in passes."""
        return {name: each for name, each in self.recipes.items() if each["model"] in MODELS}

    @property
    def uses_tags(self) -> bool:
        return any(recipe.get("pos", "none") != "none" for recipe in self.neural.values())

    def insist(self, asked: Mapping[str, Any], owner: object) -> None:
        """Raise `InputError` if `asked` conflicts with these settings, the model at `owner`."""
        if asked.get("vocab_size", self.vocab_size) != self.vocab_size:
            made = f"{self.vocab_size} token ids" if self.vocab_size else "words"
            raise InputError(f"{owner}: this model was made for {made}, which cannot be changed")
        recipes = self.recipes | asked.get("recipes", {})
        wanted = replace(self, **{**asked, "recipes": recipes})
        for name in sorted(asked):
            if (value := getattr(self, name)) != getattr(wanted, name):
                if flag := _FILE_FLAGS.get(name):
                    made = f"{'with another' if value else 'without'} {flag}"
                elif name == "pretokenized":
                    made = f"{'with' if value else 'without'} --pretokenized"
                elif name == "recipes":
                    made = "with another --preset or --config"
                    if PRETRAINED in asked["recipes"]:
                        made = "with another --pretrained, --preset or --config"
                else:
                    made = f"with --{name} {','.join(value) if name == 'experts' else value}"
                how = " but by --add-experts and --drop-experts" if name == "experts" else ""
                raise InputError(
                    f"{owner}: this model was made {made}, which cannot be changed{how}"
                )
