"""The models that `--preset` names, in the form of a `--config` file."""

from typing import Any

Presets = dict[str, dict[str, Any]]

DEFAULT = "balanced"
_FOFE = {"separate": True, "direct": True, "objective": "sampled"}
_LONG = _FOFE | {"alphas": [0, 0.6, 0.95], "window": 50, "gated": True, "echo": 512}

FORMER_PRESETS: Presets = {
    "fast": {
        "experts": ["kn", "cache", "fofe"],
        "fofe": _FOFE
        | {"slots": 3072, "width": 32, "hidden": 32, "echo": 256}
        | {"alphas": [0, 0.6, 0.9], "order": 1, "window": 12}
        | {"batch": 256, "noise": 64, "table_rate": 0.2, "layer_rate": 0.02},
    },
    "balanced": {
        "experts": ["kn", "cache", "fofe", "tfrbm"],
        "fofe": _LONG | {"hidden": 128, "table_rate": 0.15, "layer_rate": 0.008},
        "tfrbm": {"slots": 4096, "width": 96, "hidden": 64, "direct": True}
        | {"window": 3, "topic": 32, "table_rate": 0.25},
    },
    "best": {
        "experts": ["kn", "cache", "fofe", "tfrbm"],
        "fofe": _LONG | {"width": 192, "hidden": 256, "rehearsals": 2, "dropout": 0.1},
        "tfrbm": {"width": 128, "hidden": 96, "direct": True}
        | {"window": 4, "topic": 48, "table_rate": 0.25},
    },
}
"""Those of release 0.1. A model that it stored still opens under the same `--preset`."""

_COUNTED = ["kn", "counts", "cache"]
_STEADY = {"whiten": True, "table_accumulator": 0.04, "layer_accumulator": 20}
_GATED = _STEADY | {"window": 1, "hidden": 8, "direct": True, "period": 32}
_GATED |= {"table_rate": 0.09, "context_rate": 0.3, "layer_rate": 0.01, "cell_rate": 0.02}
_WIDE = _GATED | {"width": 192, "noise": 512, "echo": 512}
_WIDE |= {"table_rate": 0.1, "cell_rate": 0.012, "trained_rate": 0.25}

PRESETS: Presets = {
    "fast": {
        "experts": [*_COUNTED, "fofe"],
        "fofe": FORMER_PRESETS["fast"]["fofe"]
        | _STEADY
        | {"slots": 2816, "head": 256, "echo": 128, "batch": 512}
        | {"table_rate": 0.15, "layer_rate": 0.03},
    },
    "balanced": {
        "experts": [*_COUNTED, "fofe", "tfrbm"],
        "fofe": _LONG
        | _STEADY
        | {"width": 64, "hidden": 48, "order": 1, "head": 512, "middle": 2560}
        | {"noise": 128, "table_rate": 0.12, "layer_rate": 0.024},
        "tfrbm": _GATED | {"width": 80, "cells": 80, "head": 384, "middle": 2304, "noise": 160},
    },
    "best": {
        "experts": [*_COUNTED, "fofe", "tfrbm", "tfrbm2"],
        "fofe": FORMER_PRESETS["best"]["fofe"] | {"trained_rate": 0.25},
        "tfrbm": _WIDE | {"cells": 256, "rehearsals": 1, "dropout": 0.1},
        "tfrbm2": _WIDE | {"model": "tfrbm", "cells": 192, "window": 2},
    },
}
