"""The pretrained expert's entry in the registry. Importing this loads no numerical library."""

import os
from dataclasses import dataclass

from foreword.protocol.errors import InputError
from foreword.protocol.spec import ExpertSpec, Outputs

KIND = "pretrained"


@dataclass(frozen=True)
class PretrainedSettings:
    name: str = ""
    """A model on Hugging Face, or a folder that holds one."""
    window: int = 2048
    """The most pieces of context. When it is full, the later half is kept."""
    cache_mb: int = 512
    """The budget for the keys and values of all streams together."""
    adapt: bool = True
    """Whether its predictions are corrected by the text's habits, as those are learnt."""

    def __post_init__(self) -> None:
        if not 32 <= self.window <= 1 << 17:
            raise ValueError(f"'window' must be from 32 to {1 << 17}")
        if self.cache_mb < 0:
            raise ValueError("'cache_mb' must be 0 or more")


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
