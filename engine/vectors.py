"""A neural expert's word vectors, in word2vec's text format."""

from pathlib import Path

import numpy as np

from foreword.engine.opening import open_learner, snapshot_of
from foreword.engine.settings import Settings
from foreword.engine.storage.directory import read_state
from foreword.engine.storage.files import naming
from foreword.protocol.errors import InputError
from foreword.protocol.messages import LINE_END, UNKNOWN
from foreword.workers.kernels.cpu import Cpu


def export_vectors(state: Path, expert: str | None, target: Path) -> None:
    """Frequent words come first. The format has no way to write a space, so symbols lose theirs."""
    stored = read_state(state)
    settings = Settings(**stored.tree["settings"])
    if (expert := expert or next(iter(settings.recipes), "")) not in settings.recipes:
        choices = ", ".join(settings.recipes) or "there are none"
        raise InputError(f"{state}: word vectors come from a neural expert: {choices}")
    tree = snapshot_of(open_learner(settings, stored, Cpu())) if stored.records else stored.tree
    words, saved = tree["vocabulary"]["words"], tree["experts"][expert]
    table = (saved["weights"].get("embedding") or saved["weights"]["features"])["values"]
    ids, slots = saved["shortlist"]["words"], dict[str, int]()
    for slot in np.argsort(-saved["shortlist"]["tail"]["counts"][ids], kind="stable"):
        if ids[slot] != UNKNOWN:
            name = "</s>" if ids[slot] == LINE_END else "_".join(words[ids[slot]].split())
            slots.setdefault(name, slot)
    slots.pop("", None)
    with naming(target, "written"), target.open("w", encoding="utf-8", newline="\n") as file:
        print(len(slots), table.shape[1], file=file)
        for name, slot in slots.items():
            print(name, *(f"{value:.6g}" for value in table[slot].tolist()), file=file)
