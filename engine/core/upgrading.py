"""Fitting a snapshot to the experts that are wanted now, whichever release wrote it."""

from dataclasses import asdict

from foreword.engine.config.settings import CHANGEABLE, Settings
from foreword.engine.core.expert_pool import outputs_of
from foreword.engine.core.mixer import row_names
from foreword.engine.experts.arpa_model import upgrade_levels
from foreword.protocol.errors import InputError
from foreword.protocol.trees import Tree
from foreword.workers import registry


def upgrade(tree: Tree, settings: Settings) -> bool:
    """Bring a snapshot to format 2 with the experts of `settings`, and say if those are others.

    An expert that is gained has no state in the tree, and so starts afresh.
    """
    if "levels" in tree["experts"].get("arpa", ()):
        upgrade_levels(tree["experts"]["arpa"], tree["vocabulary"]["words"])
    if "columns" not in tree["mixer"]:  # In format 1, a mixer's rows go by position.
        tree["mixer"] |= row_names(outputs_of(Settings(**tree["settings"]), tree["experts"]))
    changed = set(tree["settings"]["experts"]) != set(settings.experts)
    tree["experts"] = {n: each for n, each in tree["experts"].items() if n in settings.experts}
    for name in tree["experts"].keys() & settings.recipes.keys():
        saved = tree.get("versions", {}).get(name, 1)
        installed = registry.find(settings.recipes[name]["model"]).version
        if saved != installed:
            raise InputError(
                f"the expert '{name}' was saved by version {saved} of its code, but version "
                f"{installed} is installed: install that one, or add --drop-experts {name}"
            )
    if changed:
        budget = {key: tree["settings"].get(key, 0) for key in CHANGEABLE}
        tree["settings"] = asdict(settings) | budget
    return changed
