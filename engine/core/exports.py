"""Writes a model's n-grams and word vectors in other programs' formats."""

from pathlib import Path

import numpy as np

from foreword.engine.core.checkpoint import snapshot_of
from foreword.engine.core.engine import Engine
from foreword.engine.core.learner import Learner
from foreword.engine.experts.arpa_writer import write_arpa
from foreword.engine.storage.files import replacing
from foreword.protocol.errors import InputError
from foreword.protocol.messages import LINE_END, UNKNOWN


def export_arpa(engine: Engine, target: Path) -> None:
    if (table := engine.experts.table) is None:
        raise InputError("an ARPA file comes from the expert 'kn', which this model lacks")
    engine.drain()
    restart = engine.settings.pretokenized
    write_arpa(table.estimates(), table.order, engine.vocabulary.words, restart, target)


def export_vectors(learner: Learner, expert: str | None, target: Path) -> None:
    """Write word vectors, frequent words first, in word2vec's text format, which bans spaces."""
    settings = learner.engine.settings
    if (expert := expert or next(iter(settings.neural), "")) not in settings.neural:
        choices = ", ".join(settings.neural) or "there are none"
        raise InputError(f"word vectors come from a neural expert: {choices}")
    words, saved = learner.engine.vocabulary.words, snapshot_of(learner)["experts"][expert]
    table = (saved["weights"].get("embedding") or saved["weights"]["features"])["values"]
    ids, slots = saved["shortlist"]["words"], dict[str, int]()
    for slot in np.argsort(-saved["shortlist"]["tail"]["counts"][ids], kind="stable"):
        if ids[slot] != UNKNOWN:
            name = "</s>" if ids[slot] == LINE_END else "_".join(words[ids[slot]].split())
            slots.setdefault(name, slot)
    slots.pop("", None)
    with replacing(target) as file:
        file.write(f"{len(slots)} {table.shape[1]}\n".encode())
        for name, slot in slots.items():
            values = " ".join(f"{value:.6g}" for value in table[slot].tolist())
            file.write(f"{name} {values}\n".encode())
