"""The hyperparameters of `foreword train`. Importing this loads no numerical library."""

from dataclasses import dataclass, fields

from foreword.protocol.errors import InputError

_RANGES = {
    "passes": (1, 1000),
    "patience": (1, 1000),
    "rate": (0.001, 100),
    "dropout": (0, 0.9),
    "decay": (0, 10),
}


@dataclass(frozen=True)
class Hyperparameters:
    """The number of passes, early stopping, learning rate and regularisation of a training run."""

    passes: int = 5
    patience: int = 2
    """An expert stops after this many passes in a row that did not improve it."""
    rate: float = 1.5
    """Scales each expert's own rates."""
    dropout: float = 0.25
    decay: float = 0.4
    """Weights shrink by a factor of exp(decay) in a pass at the full rate."""

    def __post_init__(self) -> None:
        for each in fields(self):
            low, high = _RANGES[each.name]
            if not low <= getattr(self, each.name) <= high:
                raise InputError(f"--{each.name} must be from {low} to {high}")
