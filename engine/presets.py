"""The models that `--preset` names, in the form of a `--config` file."""

from typing import Any

DEFAULT = "balanced"
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {
        "experts": ["kn", "cache", "fofe"],
        "fofe": {"slots": 2048, "width": 64, "hidden": 128},
    },
    "balanced": {"experts": ["kn", "cache", "fofe", "tfrbm"]},
    "best": {
        "experts": ["kn", "cache", "fofe", "tfrbm"],
        "fofe": {"rehearsals": 4, "dropout": 0.15},
        "tfrbm": {"rehearsals": 2, "window": 3},
    },
}
