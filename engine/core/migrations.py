"""Brings what earlier releases stored up to today's formats, a step at a time and in place.

Each `load` elsewhere knows only today's shape. The steps spell out the old ones for themselves, so
that they do not change with the code. Only the steps that need the kernels import them.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from foreword.protocol.trees import Tree

SNAPSHOT = 5
_PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"width": 32, "hidden": 32, "noise": 64, "window": 12},
    "best": {"width": 192, "hidden": 256, "rehearsals": 2, "dropout": 0.1},
    "balanced": {"separate": True, "direct": True, "gated": True, "echo": 512},
}
"""Marks of each preset's FOFE net before format 4. A config may have changed some of them."""


def migrate(tree: Tree) -> Tree:
    """Bring a snapshot to today's format, and return it."""
    if "format" not in tree:
        tree["format"] = 3 if "masks" in tree else 2 if "columns" in tree["mixer"] else 1
    for step in (_to_2, _to_3, _to_4, _to_5)[tree["format"] - 1 :]:
        step(tree)
        tree["format"] += 1
    return tree


def migrate_watcher(tree: Tree) -> Tree:
    """Bring a watcher's state to format 3 at least, and return it."""
    if "stream" not in tree:  # Format 1 could stop within a line, which it counted.
        for _, position in tree["positions"]:
            position[1] -= position.pop()
        tree |= {"undelivered": [], "stream": []}
    if "format" not in tree["words"]:  # Format 2 numbered its streams itself.
        numbers = {"words": {"words": 1}, "sequence": {t[0]: t.pop(1) for t in tree["trails"]}}
        for model, streams in numbers.items():
            tree[model]["streams"] = [[*each, "", 0, "\n", 0] for each in streams.items()]
            tree[model]["totals"]["streams"] = max(streams.values(), default=0)
    return tree


def migrate_alerts(tree: Tree) -> Tree:
    """Return a server's kept alerts in today's format. Format 1 had only those that wait."""
    if "recent" not in tree:
        complete_alerts(tree["alerts"])
    return {"recent": []} | tree


def complete_alerts(alerts: list[Tree]) -> None:
    """Give alerts of release 0.2 the id, level and time that all now have."""
    for each in alerts:
        place = f"{each['source']}:{each['line']}".encode(errors="replace")
        each |= {"id": f"{zlib.crc32(place):08x}", "level": "warning", "time": None}


def migrate_spool(tree: Tree) -> Tree:
    """Return a server's spool in today's format. In format 1, all its text was of one stream."""
    return {"streams": ["default"] * len(tree["texts"]), "masked": False, "receipts": []} | tree


def _to_2(tree: Tree) -> None:
    """Name the mixer's rows, which went by position."""
    columns, signals = list[str](), list[str]()
    for name in tree["settings"]["experts"]:
        saved, own, said = tree["experts"][name], ["main"], ["top", "entropy"]
        if name == "kn":
            orders = range(1, tree["settings"]["order"] + 1)
            said = [f"{what} {n}" for n in orders for what in ("count", "backoff")]
        elif name == "cache":
            own = ["fast", "slow", "bigram", "trigram", "fourgram"]
            said = [f"{each} count" for each in own[2:]]
        elif name == "arpa":
            said = [f"backoff {n}" for n in range(1, len(saved["levels"]))]
        elif saved["schedule"].get("echo"):
            own, said = [*own, "echo"], [*said, "echo weight"]
        columns += [f"{name}/{each}" for each in own]
        signals += [f"{name}/{each}" for each in said]
    credits = [f"credit {memory}:{each}" for memory in (0, 1) for each in columns]
    tree["mixer"] |= {"inputs": ["bias", *signals, *credits], "columns": columns}


def _hash_levels(tree: Tree, words: Sequence[str]) -> None:
    """Turn sorted n-grams into a table. A key is a context's row and a word, and `<s>` is last."""
    from foreword.engine.experts.arpa_lines import gram_codes
    from foreword.engine.experts.arpa_model import codes_by_id
    from foreword.engine.experts.backoff_table import Builder

    levels, table = tree.pop("levels"), Builder()
    by_id = codes_by_id([*words[2 : len(levels[0]["keys"]) - 1], "<s>"])
    codes, grams = by_id, by_id[:, None]
    for order, level in enumerate(levels, 1):
        if order > 1:
            grams = np.column_stack([grams[level["keys"] >> 32], by_id[level["keys"] & 0xFFFFFFFF]])
            codes, _ = gram_codes(table.cells, grams)
        places = np.argsort(codes)
        table.add(codes[places], np.column_stack([level["logs"], level["weights"]])[places])
    tree |= {"cells": table.cells.view(np.int64), "codes": by_id[:-1].view(np.int64)}


def _to_3(tree: Tree) -> None:
    """Add the masks, and whatever else the parts of an older snapshot may lack."""
    experts, vocabulary = tree["experts"], tree["vocabulary"]
    tree |= {"masks": [], "spelling": None, "withheld": [], "versions": {}} | tree
    if "levels" in experts.get("arpa", ()):
        _hash_levels(experts["arpa"], vocabulary["words"])
    if "kn" in experts and "heat" not in experts["kn"]:
        experts["kn"]["heat"], experts["kn"]["rows"][:, 7] = np.empty(0, np.uint16), 0
    for net in (each for each in experts.values() if {"prior", "shortlist"} <= each.keys()):
        nothing, places = {"values": np.empty(0, np.int32)}, [-1] * len(net["streams"])
        absent = {"pace": 1.0, "decay": 0.0, "places": places, "tags": nothing, "echoes": nothing}
        net |= absent | net | {"prior_counts": np.exp(net.pop("prior"), dtype=float)}
    if "table" in (vocabulary["speller"] or ()):
        from foreword.engine.alphabets.spelling import Speller

        (speller := Speller()).read(vocabulary["words"][2:], learn=True)
        vocabulary["speller"] = speller.save()
    known = len(vocabulary["words"])
    fixed = 2 if vocabulary["speller"] else known
    vocabulary |= {"fixed": fixed, "uses": np.zeros(0), "taught": known} | vocabulary


def _to_4(tree: Tree) -> None:
    """Gather the settings in one place, and give every stream's n-gram context the same length."""
    settings, experts = tree["settings"], tree["experts"]
    recipes: dict[str, dict[str, Any]] = settings.setdefault("recipes", {})
    for name, saved in experts.items():
        kind = recipes.get(name, {}).get("model", name)
        if kind in ("fofe", "tfrbm", "frbm", "lbl"):
            recipes[name] = {"model": kind} | saved.pop("settings") | saved.pop("schedule")
        elif name.startswith("part") and name not in recipes:
            migrate(saved["model"])
    for recipe in recipes.values():
        if recipe["model"] == "pretrained":
            recipe.setdefault("recall", 0)
    if "counts" not in recipes:
        experts.pop("counts", None)
    if "cache" in experts:
        settings["line_ends"] = "ends" in experts["cache"] or settings["pretokenized"]
    fofe = recipes.get("fofe", {})
    marked = (n for n, marks in _PRESETS.items() if sum(fofe.get(k) == marks[k] for k in marks) > 1)
    settings["preset"] = next(marked, None)
    if "kn" in experts:
        histories = experts["kn"]["histories"]
        width = settings["order"] - 1
        padded = np.full((len(histories["lengths"]), width), -1, np.int32)
        padded[np.arange(width) >= width - histories["lengths"][:, None]] = histories["values"]
        histories["values"] = padded
    tree.setdefault("last_words", [])


def _to_5(tree: Tree) -> None:
    """Add what only a cluster's servers have, here and in a merged model's parts."""
    tree |= {"ahead": {}, "overheard": 0}
    for name, saved in tree["experts"].items():
        if name.startswith("part") and name not in tree["settings"]["recipes"]:
            migrate(saved["model"])
