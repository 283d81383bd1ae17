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
        "fofe": {
            "alphas": [0, 0.6, 0.95],
            "window": 50,
            "separate": True,
            "width": 192,
            "hidden": 256,
            "gated": True,
            "direct": True,
            "objective": "sampled",
            "rehearsals": 2,
            "dropout": 0.1,
            "echo": 512,
        },
        "tfrbm": {
            "window": 4,
            "topic": 48,
            "width": 128,
            "hidden": 96,
            "direct": True,
            "table_rate": 0.25,
        },
    },
}
