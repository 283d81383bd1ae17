"""The sizes and rates of the neural experts. Importing this loads no numerical library.

A stored expert lacks the fields that were added after it was made, so a new field's default must
be the old behaviour. Presets are the place for better values.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta

from foreword.protocol.errors import InputError
from foreword.protocol.recipes import filled
from foreword.protocol.spec import ExpertSpec, Outputs

RECALL = 3
"""Steps over which the TFRBM's state is rebuilt from rest, to learn an earlier token again."""
WARM_UP = 8
"""Tokens that a gated state reads, starting from rest, before earlier text is learnt again."""
SPAN = 32
"""Consecutive tokens that a model with a gated state learns again after each warm-up."""
TAG_WINDOW = 12
"""How many earlier part-of-speech tags a FOFE code covers."""
MAX_SLOTS = 1 << 18
MAX_WEIGHTS = 100_000_000
FIRST_ENERGY = 1e-3
"""The least start for an Adagrad accumulator. From 0, a rounding error would get a full step."""

Slots = Annotated[int, Meta(ge=2, le=MAX_SLOTS)]
Width = Annotated[int, Meta(ge=1, le=2048)]
Hidden = Annotated[int, Meta(ge=1, le=4096)]
Window = Annotated[int, Meta(ge=1, le=64)]
Rate = Annotated[float, Meta(ge=0, le=1)]
Alpha = Annotated[float, Meta(ge=0, le=0.999)]
Accumulator = Annotated[float, Meta(ge=FIRST_ENERGY, le=10_000)]
Objective = Literal["nce", "nce-context", "nce-estimated", "softmax", "sampled"]
OBJECTIVES = get_args(Objective)


@dataclass(frozen=True)
class Schedule:
    """The settings that all neural experts share: how they learn, and their softmax and cache."""

    batch: Annotated[int, Meta(ge=1, le=4096)] = 128
    """Weights change each time this many tokens have been learnt, wherever messages end."""
    noise: Annotated[int, Meta(ge=1, le=8192)] = 256
    noise_power: Annotated[float, Meta(ge=0, le=1)] = 0.75
    dropout: Annotated[float, Meta(ge=0, le=0.9)] = 0.0
    rehearsals: Annotated[int, Meta(ge=0, le=64)] = 0
    """Batches of earlier tokens that are learnt after each new one."""
    memory: Annotated[int, Meta(ge=4096, le=1 << 25)] = 1 << 20
    """How many of the latest tokens are kept for rehearsals to draw from."""
    decay: Annotated[float, Meta(ge=0, le=10)] = 0.0
    """Weights shrink by a factor of exp(decay) as rehearsals draw as many tokens as are kept."""
    trained_rate: Annotated[float, Meta(ge=0, le=10)] = 0.4
    """Scales the learning rates once the expert has been trained in passes."""
    echo: Annotated[int, Meta(ge=0, le=4096)] = 0
    """The size of the echo, a cache of each stream's recent words that the model reweights."""
    head: Annotated[int, Meta(ge=0, le=MAX_SLOTS)] = 0
    """How many of the commonest words get a softmax of their own. 0 is one softmax for all."""
    middle: Annotated[int, Meta(ge=0, le=MAX_SLOTS)] = 0
    """The rank at which the words after `head` are split into two softmaxes. 0 keeps them one."""
    table_accumulator: Accumulator = FIRST_ENERGY
    """Where Adagrad's sums of squares start for the words. Larger ones make first steps gentler."""
    layer_accumulator: Accumulator = FIRST_ENERGY
    precondition: bool = False
    """Whether the layers' gradients are decorrelated across each layer's outputs."""


@dataclass(frozen=True)
class FofeSettings:
    """The sizes and learning rates of the FOFE net."""

    slots: Slots = 10240
    alphas: Annotated[tuple[Alpha, ...], Meta(min_length=1, max_length=8)] = (0.0, 0.5, 0.9)
    order: Annotated[int, Meta(ge=1, le=2)] = 2
    width: Width = 128
    hidden: Hidden = 400
    depth: Annotated[int, Meta(ge=1, le=4)] = 1
    tied: bool = True
    gated: bool = False
    direct: bool = False
    separate: bool = False
    """Whether each FOFE code is made orthogonal to the codes that forget faster."""
    pos: Literal["none", "mono", "fofe-mono", "fofe-tie"] = "none"
    pos_alpha: Alpha = 0.7
    objective: Objective = "nce"
    window: Window = 24
    """How far back the embedding gradient reaches. The codes themselves are never cut off."""
    table_rate: Rate = 0.1
    layer_rate: Rate = 0.005
    whiten: bool = False
    """Whether the first layers learn as if their inputs were uncorrelated."""
    context_rate: Rate = 0.0
    """If not 0, each word has a second vector, which is added to its own where it is context."""


@dataclass(frozen=True)
class LblSettings:
    """The sizes and learning rates of the log-bilinear model."""

    slots: Slots = 10240
    width: Width = 100
    objective: Objective = "nce"
    window: Window = 5
    """Words of context."""
    table_rate: Rate = 0.1
    layer_rate: Rate = 0.01
    whiten: bool = False
    context_rate: Rate = 0.0


@dataclass(frozen=True)
class RbmSettings:
    """The sizes and learning rates of the factored RBM, plain or temporal."""

    slots: Slots = 10240
    width: Width = 100
    hidden: Hidden = 128
    window: Window = 2
    """Words of context."""
    direct: bool = False
    gibbs: bool = False
    topic: Annotated[int, Meta(ge=0, le=64)] = 0
    """How many words before the `window` are read as one decaying sum of their features."""
    rest: Annotated[float, Meta(ge=-5, le=5)] = -2.0
    """Where hidden biases start. The last state is centred on its sigmoid."""
    table_rate: Rate = 0.15
    layer_rate: Rate = 0.03
    whiten: bool = False
    context_rate: Rate = 0.0
    period: Annotated[int, Meta(ge=1, le=64)] = 8
    """Batches between updates of the word-to-hidden weights, which cost a pass over all words."""
    centred: bool = False
    """Whether a word's free energy is taken relative to what it is with the units at `rest`."""
    direct_rate: Rate = 0.0
    """The rate of the direct connections. 0 is a sixth of `layer_rate`."""
    gated: bool = False
    """Whether the TFRBM's state is a gated average of its hidden means, and learns through time."""
    unroll: Annotated[int, Meta(ge=1, le=4096)] = 64
    """The most tokens that a gated state's gradient goes back through."""
    cells: Annotated[int, Meta(ge=0, le=2048)] = 0
    """How many LSTM cells the `rnn` has. A `tfrbm` that is given some becomes an `rnn`."""
    cell_rate: Rate = 0.013


@dataclass(frozen=True)
class RnnSettings(RbmSettings):
    """The sizes and learning rates of the LSTM, which needs no hidden units of an RBM."""

    hidden: Annotated[int, Meta(ge=0, le=4096)] = 0
    window: Window = 1
    direct: bool = True
    cells: Annotated[int, Meta(ge=1, le=2048)] = 128


MODELS: dict[str, type[Any]] = {
    "fofe": FofeSettings,
    "tfrbm": RbmSettings,
    "frbm": RbmSettings,
    "lbl": LblSettings,
    "rnn": RnnSettings,
}


def _outputs(recipe: Mapping[str, Any]) -> Outputs:
    if recipe.get("echo"):
        return Outputs(["main", "echo"], ["top", "entropy", "echo weight"])
    return Outputs(["main"], ["top", "entropy"])


SPEC = ExpertSpec(factory="foreword.workers.neural.factory:build", settings=dict, outputs=_outputs)
"""The spec of all `MODELS`. Their settings are the recipe itself, which `complete` checks."""


def complete(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check a neural expert's settings, and fill in the rest of its recipe."""
    model, label = given.get("model", name), f"expert '{name}'"
    recipe = filled(name, given, MODELS[model], Schedule)
    if 0 < recipe["middle"] <= recipe["head"]:
        raise InputError(f"{label}: 'middle', {recipe['middle']}, must be 0 or above 'head'")
    if model == "frbm" and recipe["cells"]:
        raise InputError(f"{label}: the frbm has no state, so 'cells' needs the rnn")
    if model == "tfrbm" and recipe["cells"]:
        recipe["model"] = "rnn"
    if model == "rnn" and not (recipe["hidden"] or recipe["direct"]):
        raise InputError(f"{label}: without 'direct', the rnn needs some 'hidden' units")
    if recipe["slots"] * (recipe["width"] + recipe.get("hidden", 0)) > MAX_WEIGHTS:
        raise InputError(f"{label}: slots × (width + hidden) must be at most {MAX_WEIGHTS:,}")
    return recipe


def reach(recipe: Mapping[str, Any]) -> int:
    """Return how many tokens of context are enough for the expert to learn a token again."""
    steps = WARM_UP + 1 if span(recipe) > 1 else RECALL
    return max(int(recipe["window"] + recipe.get("topic", 0)) + steps, TAG_WINDOW + 2)


def span(recipe: Mapping[str, Any]) -> int:
    """Return how many consecutive tokens the expert needs at a time to learn them again."""
    model = recipe["model"]
    return SPAN if model == "rnn" or (model == "tfrbm" and recipe.get("gated")) else 1


def split(recipe: Mapping[str, Any]) -> tuple[Any, Schedule]:
    """Return a recipe as two dataclasses: its model's own settings, and its `Schedule`."""
    settings, schedule = (
        kind(**{field.name: recipe[field.name] for field in fields(kind) if field.name in recipe})
        for kind in (MODELS[recipe["model"]], Schedule)
    )
    return settings, schedule
