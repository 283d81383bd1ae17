"""The kinds of expert that can run in a worker: those built in, and those of other packages.

A recipe is one expert's kind, under `model`, and all its settings, as plain values. It is what a
config table gives and what a snapshot stores. Importing this loads no numerical library.
"""

from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from foreword.protocol.errors import InputError
from foreword.protocol.recipes import filled
from foreword.protocol.spec import ExpertSpec, Outputs
from foreword.workers.neural import settings as neural
from foreword.workers.pretrained import settings as pretrained

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "foreword.experts"
BUILT_IN = dict.fromkeys(neural.MODELS, neural.SPEC) | {pretrained.KIND: pretrained.SPEC}


@cache
def _installed() -> "dict[str, EntryPoint]":
    from importlib.metadata import entry_points  # Slow to import, and rarely needed.

    return {each.name: each for each in entry_points(group=GROUP)}


def kinds() -> list[str]:
    """List every kind's name, without importing another package."""
    return [*BUILT_IN, *sorted(_installed().keys() - BUILT_IN.keys())]


def is_kind(name: str) -> bool:
    return name in BUILT_IN or name in _installed()


def find(kind: str) -> ExpertSpec:
    """Return a kind's spec. Another package is imported only when its kind is asked for."""
    if kind in BUILT_IN:
        return BUILT_IN[kind]
    if kind not in _installed():
        raise InputError(f"no package that is installed has the expert '{kind}'")
    entry = _installed()[kind]
    try:
        spec = entry.load()
    except Exception as error:
        raise InputError(f"the expert '{kind}' cannot be loaded: {error!r}") from error
    if not (isinstance(spec, ExpertSpec) and is_dataclass(spec.settings)):
        raise InputError(f"{entry.value} must be an ExpertSpec whose settings are a dataclass")
    return spec


def complete(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the settings that were given for an expert, and fill in the rest of its recipe."""
    kind = given.get("model", name)
    if not isinstance(kind, str) or not is_kind(kind):
        raise InputError(
            f"expert '{name}': 'model' must be one of {', '.join(kinds())}, "
            "or its package must be installed"
        )
    if kind in neural.MODELS:
        return neural.complete(name, given)
    recipe = filled(name, given, find(kind).settings)
    try:
        settings(recipe)
    except ValueError as error:
        raise InputError(f"expert '{name}': {error}") from None
    return recipe


def settings(recipe: Mapping[str, Any]) -> Any:
    """Return the settings to pass to a recipe's factory: a dataclass, or a neural recipe as is."""
    if recipe["model"] in neural.MODELS:
        return recipe
    values = {key: tuple(each) if isinstance(each, list) else each for key, each in recipe.items()}
    del values["model"]
    return find(recipe["model"]).settings(**values)


def outputs(recipe: Mapping[str, Any]) -> Outputs:
    return find(recipe["model"]).outputs(settings(recipe))
