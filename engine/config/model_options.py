"""Checks the keywords of `Model`, and turns them into the flags that a command would have."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from foreword.engine.config.budget import parse_size, parse_tokens
from foreword.engine.config.loader import PRESETS, Flags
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
    """Return the flags. `sizes` has `order`, `seed`, `vocab_size`, `memory` and `half_life`."""
    if preset is not None and preset not in PRESETS:
        raise InputError(f"'preset' must be one of {', '.join(PRESETS)}")
    counts = {key: sizes[key] for key in ("order", "seed", "vocab_size") if sizes[key] is not None}
    if not all(type(each) is not bool and isinstance(each, Integral) for each in counts.values()):
        raise InputError("'order', 'seed' and 'vocab_size' must be whole numbers")
    given = {
        **{key: int(each) for key, each in counts.items()},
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
