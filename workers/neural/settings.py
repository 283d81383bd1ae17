"""The sizes and rates of the neural experts. Importing this loads no numerical library.

A stored expert lacks the fields that were added after it was made, so a new field's default must
be the old behaviour. Presets are the place for better values.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from foreword.protocol.errors import InputError
from foreword.protocol.spec import ExpertSpec, Outputs

OBJECTIVES = ("nce", "nce-context", "softmax", "sampled")
POS = ("none", "mono", "fofe-mono", "fofe-tie")
RECALL = 3
"""Steps over which the TFRBM's state is worked out again, starting from rest."""
WARM_UP, SPAN = 8, 32
"""The same for its gated state, and how many tokens that follow on are then learnt again."""
TAG_WINDOW = 12
"""Tags in a FOFE code."""
MAX_WEIGHTS = 100_000_000
FIRST_ENERGY = 1e-3
"""The least start for an accumulator. From 0, a mere rounding error would get a full step."""


@dataclass(frozen=True)
class Schedule:
    """The settings that all neural experts share: when and how they learn, and their echo."""

    batch: int = 128
    """Weights change each time this many tokens have been learnt, wherever messages end."""
    noise: int = 256
    noise_power: float = 0.75
    dropout: float = 0.0
    rehearsals: int = 0
    """Batches of earlier tokens that are learnt after each new one."""
    memory: int = 1 << 20
    """How many tokens back those are drawn from."""
    trained_rate: float = 0.4
    """Scales the rates once the expert has been trained in passes."""
    echo: int = 0
    """The size of the echo, a cache of each stream's recent words that the model reweights."""
    head: int = 0
    """The commonest slots, which get a softmax apart from the rest. 0 is one softmax for all."""
    middle: int = 0
    """If neither is 0, the rest are split again at this slot."""
    table_accumulator: float = FIRST_ENERGY
    """Where Adagrad's sums of squares start for the words. Larger ones make first steps gentler."""
    layer_accumulator: float = FIRST_ENERGY


@dataclass(frozen=True)
class FofeSettings:
    """The sizes and learning rates of the FOFE net."""

    slots: int = 10240
    alphas: tuple[float, ...] = (0.0, 0.5, 0.9)
    order: int = 2
    width: int = 128
    hidden: int = 400
    depth: int = 1
    tied: bool = True
    gated: bool = False
    direct: bool = False
    separate: bool = False
    """Whether each code is cleared of what those of shorter memory say."""
    pos: str = "none"
    pos_alpha: float = 0.7
    objective: str = "nce"
    window: int = 24
    """How far back the embedding gradient reaches. The codes themselves are never cut off."""
    table_rate: float = 0.1
    layer_rate: float = 0.005
    whiten: bool = False
    """Whether the first layers learn as if their inputs were uncorrelated."""
    context_rate: float = 0.0
    """If not 0, each word has a second vector, which is added to its own where it is context."""


@dataclass(frozen=True)
class LblSettings:
    """The sizes and learning rates of the log-bilinear model."""

    slots: int = 10240
    width: int = 100
    objective: str = "nce"
    window: int = 5
    """Words of context."""
    table_rate: float = 0.1
    layer_rate: float = 0.01
    whiten: bool = False
    context_rate: float = 0.0


@dataclass(frozen=True)
class RbmSettings:
    """The sizes and learning rates of the factored RBM, plain or temporal."""

    slots: int = 10240
    width: int = 100
    hidden: int = 128
    window: int = 2
    """Words of context."""
    direct: bool = False
    gibbs: bool = False
    topic: int = 0
    """Words, before those of `window`, whose features come in as one fading sum."""
    rest: float = -2.0
    """Where hidden biases start. The last state is centred on its sigmoid."""
    table_rate: float = 0.15
    layer_rate: float = 0.03
    whiten: bool = False
    context_rate: float = 0.0
    period: int = 8
    """Batches between changes to `word`, each of which means computing B anew for every word."""
    cells: int = 0
    """Gated cells that are the TFRBM's state, in place of its last hidden units."""
    unroll: int = 64
    """The most tokens that the cells' gradient goes back through."""
    cell_rate: float = 0.013


MODELS: dict[str, type[Any]] = {
    "fofe": FofeSettings,
    "tfrbm": RbmSettings,
    "frbm": RbmSettings,
    "lbl": LblSettings,
}


def _outputs(recipe: Mapping[str, Any]) -> Outputs:
    if recipe.get("echo"):
        return Outputs(["main", "echo"], ["top", "entropy", "echo weight"])
    return Outputs(["main"], ["top", "entropy"])


SPEC = ExpertSpec(factory="foreword.workers.neural.factory:build", settings=dict, outputs=_outputs)
"""The spec of all `MODELS`. Their settings are the recipe itself, which `complete` checks."""

_CHOICES: dict[str, tuple[Any, ...]] = {"objective": OBJECTIVES, "pos": POS}
_RANGES: dict[str, tuple[float, float]] = {
    "batch": (1, 4096),
    "noise": (1, 8192),
    "noise_power": (0, 1),
    "dropout": (0, 0.9),
    "rehearsals": (0, 64),
    "memory": (4096, 1 << 25),
    "slots": (2, 1 << 18),
    "trained_rate": (0, 10),
    "echo": (0, 4096),
    "head": (0, 1 << 18),
    "middle": (0, 1 << 18),
    "table_accumulator": (FIRST_ENERGY, 10_000),
    "layer_accumulator": (FIRST_ENERGY, 10_000),
    "alphas": (0, 0.999),
    "pos_alpha": (0, 0.999),
    "order": (1, 2),
    "width": (1, 2048),
    "hidden": (1, 4096),
    "depth": (1, 4),
    "window": (1, 64),
    "topic": (0, 64),
    "rest": (-5, 5),
    "table_rate": (0, 1),
    "layer_rate": (0, 1),
    "context_rate": (0, 1),
    "period": (1, 64),
    "cells": (0, 2048),
    "unroll": (1, 4096),
    "cell_rate": (0, 1),
}


def complete(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check a neural expert's settings, and fill in the rest of its recipe."""
    model, label = given.get("model", name), f"expert '{name}'"
    recipe: dict[str, Any] = {"model": model} | asdict(MODELS[model]()) | asdict(Schedule())
    for key, value in given.items():
        if key not in recipe:
            raise InputError(f"{label}: no setting '{key}': choose from {', '.join(recipe)}")
        if key != "model":
            recipe[key] = _checked(f"{label}: '{key}'", key, value, recipe[key])
    if "alphas" in recipe:
        recipe["alphas"] = list(recipe["alphas"])
    if 0 < recipe["middle"] <= recipe["head"]:
        raise InputError(f"{label}: 'middle', {recipe['middle']}, must be 0 or above 'head'")
    if model == "frbm" and recipe["cells"]:
        raise InputError(f"{label}: the frbm has no state, so 'cells' needs the tfrbm")
    if recipe["slots"] * (recipe["width"] + recipe.get("hidden", 0)) > MAX_WEIGHTS:
        raise InputError(f"{label}: slots × (width + hidden) must be at most {MAX_WEIGHTS:,}")
    return recipe


def _checked(label: str, key: str, value: Any, default: Any) -> Any:
    if isinstance(default, tuple):
        if not (isinstance(value, list | tuple) and 1 <= len(value) <= 8):
            raise InputError(f"{label} must be a list of 1 to 8 numbers")
        return [_checked(label, key, each, 0.0) for each in value]
    if isinstance(default, bool | str):
        choices = _CHOICES.get(key, (False, True))
        if type(value) is not type(default) or value not in choices:
            raise InputError(f"{label} must be one of {', '.join(map(str, choices)).lower()}")
        return value
    low, high = _RANGES[key]
    if type(value) not in (int, type(default)) or not low <= value <= high:
        kind = "a whole number" if isinstance(default, int) else "a number"
        raise InputError(f"{label} must be {kind} from {low} to {high}")
    return type(default)(value)


def reach(recipe: Mapping[str, Any]) -> int:
    """Return how many tokens of context are enough for the expert to learn a token again."""
    steps = WARM_UP if recipe.get("cells") else RECALL
    return max(int(recipe["window"] + recipe.get("topic", 0)) + steps, TAG_WINDOW + 2)


def span(recipe: Mapping[str, Any]) -> int:
    """Return how many tokens at a time must follow on for the expert to learn them again."""
    return SPAN if recipe.get("cells") else 1


def split(recipe: Mapping[str, Any]) -> tuple[Any, Schedule]:
    settings, schedule = (
        kind(**{field.name: recipe[field.name] for field in fields(kind) if field.name in recipe})
        for kind in (MODELS[recipe["model"]], Schedule)
    )
    return settings, schedule
