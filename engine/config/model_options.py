"""Checks the keywords of `Model`, and turns them into the flags that a command would have."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from foreword.engine.config.budget import parse_size, parse_tokens
from foreword.engine.config.loader import Flags
from foreword.engine.config.presets import PRESETS
from foreword.protocol.errors import InputError
from foreword.workers.pretrained.settings import model_name


def _names(experts: Sequence[str]) -> tuple[str, ...]:
    return tuple(experts.split(",") if isinstance(experts, str) else experts)


def flags_of(
    preset: str | None,
    experts: Sequence[str] | None,
    pretokenized: bool | None,
    pretrained: str | os.PathLike[str] | None,
    add: Sequence[str],
    drop: Sequence[str],
    sizes: Mapping[str, Any],
) -> Flags:
    """Return the flags. `sizes` has `order`, `seed`, `memory` and `half_life`."""
    if preset is not None and preset not in PRESETS:
        raise InputError(f"'preset' must be one of {', '.join(PRESETS)}")
    if {type(sizes["order"]), type(sizes["seed"])} - {int, type(None)}:
        raise InputError("'order' and 'seed' must be whole numbers")
    given = {
        **sizes,
        "experts": None if experts is None else _names(experts),
        "pretokenized": None if pretokenized is None else pretokenized is not False,
        "memory": sizes["memory"] and parse_size(str(sizes["memory"])),
        "half_life": sizes["half_life"] and parse_tokens(str(sizes["half_life"])),
    }
    return Flags(
        {key: value for key, value in given.items() if value is not None},
        preset=preset,
        pretrained=None if pretrained is None else model_name(os.fsdecode(pretrained)),
        add=_names(add),
        drop=_names(drop),
    )
