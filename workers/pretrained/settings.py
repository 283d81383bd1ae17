"""The pretrained expert's entry in the registry. Importing this loads no numerical library."""

import os
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from foreword.protocol.errors import InputError
from foreword.protocol.spec import ExpertSpec, Outputs

KIND = "pretrained"


@dataclass(frozen=True)
class PretrainedSettings:
    name: str = ""
    """A model on Hugging Face, or a folder that holds one."""
    window: Annotated[int, Meta(ge=32, le=1 << 17)] = 2048
    """The most subword pieces of context. When it is full, the later half is kept."""
    cache_mb: Annotated[int, Meta(ge=0)] = 512
    """Megabytes for the key-value cache of all streams together."""
    adapt: bool = True
    """Whether predictions are corrected by the text that has been learnt."""
    recall: Annotated[int, Meta(ge=0, le=1 << 20)] = 32768
    """The latest pieces to keep with their states. At 0, only each piece's frequency is learnt."""


def model_name(given: str) -> str:
    """Return a name that means the same model from any working directory."""
    if not given:
        raise InputError("--pretrained needs a model's name or a folder")
    return os.path.abspath(given) if os.path.isdir(given) else given


SPEC = ExpertSpec(
    factory="foreword.workers.pretrained.expert:PretrainedExpert",
    settings=PretrainedSettings,
    outputs=lambda _: Outputs(["main"], ["top", "entropy", "context"]),
    needs_text=True,
    spells=True,
    patience=12.0,
)
