"""The models that `--preset` names, in the form of a `--config` file."""

from typing import Any

DEFAULT = "balanced"
_FOFE = {"separate": True, "direct": True, "objective": "sampled"}
_LONG = _FOFE | {"alphas": [0, 0.6, 0.95], "window": 50, "gated": True, "echo": 512}
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {
        "experts": ["kn", "cache", "fofe"],
        "fofe": _FOFE
        | {"slots": 3072, "width": 32, "hidden": 32, "echo": 256}
        | {"alphas": [0, 0.6, 0.9], "order": 1, "window": 12}
        | {"batch": 256, "noise": 64, "table_rate": 0.2, "layer_rate": 0.02},
    },
    "balanced": {
        "experts": ["kn", "cache", "fofe", "tfrbm"],
        "fofe": _LONG
        | {"hidden": 128, "head": 1024, "whiten": True}
        | {"table_rate": 0.1, "layer_rate": 0.013},
        "tfrbm": {"slots": 4096, "width": 96, "hidden": 32, "direct": True}
        | {"window": 3, "topic": 32, "head": 512, "whiten": True}
        | {"noise": 128, "table_rate": 0.3},
    },
    "best": {
        "experts": ["kn", "cache", "fofe", "tfrbm"],
        "fofe": _LONG | {"width": 192, "hidden": 256, "rehearsals": 2, "dropout": 0.1},
        "tfrbm": {"width": 128, "hidden": 96, "direct": True}
        | {"window": 4, "topic": 48, "table_rate": 0.25},
    },
}
