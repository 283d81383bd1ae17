"""What decides a model's scores. Importing this loads no numerical library."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from foreword.protocol.errors import InputError

EXPERTS = ("kn", "cache", "fofe", "tfrbm")
NEURAL = ("fofe", "tfrbm")
DEVICES = ("auto", "cpu", "cuda")
MAX_ORDER = 16
MAX_SEED = 2**63 - 1


@dataclass(frozen=True)
class Settings:
    experts: tuple[str, ...] = EXPERTS
    order: int = 5
    seed: int = 0
    pretokenized: bool = False
    vocabulary: tuple[str, ...] | None = None
    """The words of a closed vocabulary."""

    def __post_init__(self) -> None:
        for name in self.experts or ("",):
            if name not in EXPERTS:
                raise InputError(f"unknown expert '{name}': choose from {', '.join(EXPERTS)}")
        if not 1 <= self.order <= MAX_ORDER:
            raise InputError(f"--order must be from 1 to {MAX_ORDER}, not {self.order}")
        if not 0 <= self.seed <= MAX_SEED:
            raise InputError(f"--seed must be from 0 to {MAX_SEED}, not {self.seed}")
        # A set of experts is one model, however it was listed.
        object.__setattr__(self, "experts", tuple(n for n in EXPERTS if n in self.experts))
        if self.vocabulary is not None:
            object.__setattr__(self, "vocabulary", tuple(self.vocabulary))

    def insist(self, asked: Mapping[str, Any], owner: object) -> None:
        """Refuse flags that ask for another model than this one, which `owner` already is."""
        wanted = replace(self, **asked)
        for name in asked:
            if (value := getattr(self, name)) != getattr(wanted, name):
                if name == "vocabulary":
                    made = "with another --vocab" if value else "without --vocab"
                elif name == "pretokenized":
                    made = "without --pretokenized"
                else:
                    made = f"with --{name} {','.join(value) if name == 'experts' else value}"
                raise InputError(f"{owner}: this model was made {made}, which cannot be changed")
