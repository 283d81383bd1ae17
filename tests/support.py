"""Inputs and helpers that several test files share."""

import json
import subprocess
import sys
import time
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import strategies as st

from foreword.engine.config.kinds import TableSettings
from foreword.engine.experts.kneser_ney import KneserNey
from foreword.protocol.expert import ExpertContext, TokenBatch
from foreword.workers.devices.base import Running
from foreword.workers.devices.cpu import Cpu
from foreword.workers.neural.expert import NeuralExpert
from foreword.workers.neural.factory import MODELS
from foreword.workers.neural.settings import complete, split

ROOT = Path(__file__).resolve().parent.parent
REPLAY = [sys.executable, str(ROOT / "tools" / "replay")]
CORPORA = ROOT.parent / "shared" / "corpora"
needs_corpora = pytest.mark.skipif(not CORPORA.is_dir(), reason="needs ../shared/corpora")
needs_trigram = pytest.mark.skipif(not find_spec("pocketsphinx"), reason="needs pocketsphinx")

cuts = st.lists(st.integers(0, 400), max_size=8)


def pieces(sequence, places):
    """`sequence` cut at `places`. Some pieces may be empty."""
    edges = sorted(place % (len(sequence) + 1) for place in places)
    return [sequence[a:b] for a, b in pairwise([0, *edges, len(sequence)])]


def table_of(order, words=2, restart=False, uniform=True):
    return KneserNey(TableSettings(order, restart, uniform), ExpertContext("kn", words))


def read_one(expert, stream, ids, learn):
    """A message of one stream."""
    return expert.score(TokenBatch.of(stream, ids), learn)


def learn_one(expert, ids, tags=None):
    return expert.score(TokenBatch.of(0, ids, tags), True)


def one_run(state, tokens):
    return Running(state[None], np.int32([0]), np.int32([0, tokens]))


def advance_one(model, state, context, slots):
    return model.advance(one_run(state, len(slots)), context, slots)


def numbered(words):
    """Ids in order of first sight, as an open vocabulary gives them. Word 0 is the line end."""
    ids = {None: 0, 0: 1}
    return np.array([ids.setdefault(word, len(ids)) for word in words], np.int32)


def zipf(seed, length, words=30):
    return numbered((np.random.default_rng(seed).zipf(1.3, length) % words).tolist())


texts = st.one_of(
    st.lists(st.integers(0, 5), min_size=1, max_size=60).map(numbered),
    st.builds(zipf, st.integers(0, 999), st.integers(1, 300)),
)


def tiny_recipe(name, **changes):
    sizes = {"slots": 9, "width": 6, "batch": 8, "noise": 4} | (
        {} if name == "lbl" else {"hidden": 5}
    )
    return split(complete(name, sizes | changes))


def tiny_model(name, device=None, **changes):
    return MODELS[name](device or Cpu(), np.random.default_rng(0), tiny_recipe(name, **changes)[0])


def tiny_expert(name, words=2, device=None, **changes):
    """Small enough that a short text fills its shortlist and takes many learning steps."""
    model, schedule = tiny_model(name, device, **changes), tiny_recipe(name, **changes)[1]
    return NeuralExpert(model, np.random.default_rng(0), schedule, ExpertContext(name, words))


REHEARSING = {"rehearsals": 1, "dropout": 0.02}
GATED = {"gated": True, "direct": True, "separate": True}
CELLS = {"cells": 4, "direct": True, "whiten": True, "context_rate": 0.3}
FILTERED = CELLS | {"cells": 0, "gated": True, "centred": True, "rest": 0.0, "precondition": True}
VARIANTS = {
    "fofe": ("fofe", {}),
    "tfrbm": ("tfrbm", {}),
    "fofe as published": (
        "fofe",
        {"alphas": [0.7], "depth": 2, "tied": False, "objective": "softmax"},
    ),
    "fofe rehearsing": ("fofe", {"order": 1, "objective": "nce-context"} | REHEARSING),
    "tfrbm rehearsing": ("tfrbm", {"direct": True} | REHEARSING),
    "fofe of best": (
        "fofe",
        GATED | {"objective": "nce-estimated", "echo": 20, "context_rate": 0.1},
    ),
    "fofe with tags": ("fofe", {"pos": "fofe-tie"} | REHEARSING),
    "fofe split": ("fofe", GATED | {"objective": "sampled", "echo": 20, "head": 3, "whiten": True}),
    "tfrbm split": ("tfrbm", {"direct": True, "head": 2, "whiten": True} | REHEARSING),
    "tfrbm gated": ("tfrbm", FILTERED | {"period": 1, "echo": 5, "topic": 3}),
    "tfrbm gated, split twice": ("tfrbm", FILTERED | {"head": 2, "middle": 4} | REHEARSING),
    "rnn": ("rnn", CELLS | {"hidden": 0, "precondition": True} | REHEARSING),
    "rnn with hidden units": ("rnn", CELLS | {"period": 1}),
    "frbm": ("frbm", {"gibbs": True}),
    "lbl": ("lbl", {"window": 3}),
}


def randomise(model):
    """Weights large enough for every term to matter. Returns them by name, in float64."""
    rng, weights = np.random.default_rng(1), model.tables | model.layers
    for each in weights.values():
        each.values[:] = rng.normal(0, 0.5, each.values.shape)
    model.refresh(9, np.arange(9))
    return {name: each.values.astype(float) for name, each in weights.items()}


def contexts(slots, window):
    """For each slot, those before it, latest first. Slot 0 stands before the start."""
    rows = [
        [slots[t - j] if t >= j else 0 for j in range(1, window + 1)] for t in range(len(slots))
    ]
    return np.array(rows, np.int32).reshape(len(slots), window)


def numeric_gradient(loss, values, step=1e-6):
    gradient = np.zeros_like(values)
    for place in np.ndindex(values.shape):
        before = values[place]
        values[place] = before + step
        above = loss()
        values[place] = before - step
        gradient[place] = (above - loss()) / (2 * step)
        values[place] = before
    return gradient


def run_replay(*args, **options):
    return subprocess.run([*REPLAY, *map(str, args)], capture_output=True, timeout=900, **options)


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def stored(folder):
    return b"".join(each.read_bytes() for each in folder.rglob("*") if each.is_file())


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
