"""The split softmax and whitening. `tests/test_experts.py` checks their distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from foreword.protocol.expert import ExpertContext
from foreword.workers.devices.cpu import Cpu
from foreword.workers.neural.factory import build
from foreword.workers.neural.settings import complete
from foreword.workers.neural.shortlist import Shortlist
from foreword.workers.neural.whitening import PERIOD, Whitener
from tests.support import learn_one, numbered, tiny_expert, zipf


def test_words_that_become_common_move_into_the_head():
    shortlist = Shortlist(8, 2)
    shortlist.read(numbered([*range(1, 7)] * 2 + [6] * 9 + [5] * 5 + [4]), learn=True)
    shortlist.promote()
    sources, targets = shortlist.reorder(3)
    assert sorted(zip(sources.tolist(), targets.tolist(), strict=True)) == [
        (1, 6),
        (2, 5),
        (5, 2),
        (6, 1),
    ]
    assert shortlist.slots(np.int32([7, 6, 5, 3, 2])).tolist() == [1, 2, 4, 5, 6]
    assert not len(shortlist.reorder(3)[0])


@pytest.mark.parametrize("name", ["fofe", "tfrbm"])
def test_the_gate_learns_when_the_tail_comes(name):
    rare = np.random.default_rng(0).integers(10, 16, 600)
    ids = numbered([word for each in rare.tolist() for word in (1, 2, each)])
    expert = tiny_expert(name, slots=12, head=3)
    probs = learn_one(expert, ids).probs[-90:, 0].reshape(-1, 3)
    assert probs[:, :2].mean() > 0.9
    assert probs[:, 2].mean() > 0.9 / 6


def test_the_scoring_table_follows_words_that_are_moved():
    expert = tiny_expert("tfrbm", slots=40, head=5)
    model = expert.model
    for ids in np.array_split(numbered([*range(50, 70)] * 2 + zipf(0, 600, 40).tolist()), 80):
        learn_one(expert, ids)
        size = expert._shortlist.size
        b = model.tables["features"].values[:size] @ model.layers["word"].values
        assert_allclose(model._gain[:size], np.expm1(b), atol=1e-5)


def test_whitening_evens_out_what_each_direction_adds_to_a_step():
    rng, whiten = np.random.default_rng(0), Whitener(Cpu(), 2)
    for _ in range(PERIOD):
        inputs = (rng.normal(size=(500, 2)) @ [[3, 3], [1, -1]]).astype(np.float32)
        whiten(inputs)
        whiten.finish_step()
        whiten.update()
    white = whiten(inputs)
    before, after = (np.linalg.eigvalsh(each.T @ inputs) for each in (inputs, white))
    assert before[1] / before[0] > 7
    assert after[1] / after[0] < 2.5


@pytest.mark.parametrize("kind", ["table", "layer"])
def test_a_larger_first_accumulator_makes_only_those_weights_start_gently(kind):
    def moved(**changes):
        recipe = complete("lbl", {"slots": 9, "width": 6, "batch": 8} | changes)
        expert = build(recipe, ExpertContext("lbl", known=2))
        weights = getattr(expert.model, kind + "s").values()
        before = [each.values.copy() for each in weights]
        learn_one(expert, zipf(0, 40, 6))
        return sum(np.abs(a.values - b).sum() for a, b in zip(weights, before, strict=True))

    other = {"table": "layer", "layer": "table"}[kind]
    gentle, usual = (moved(**{f"{each}_accumulator": 10_000}) for each in (kind, other))
    assert gentle < usual / 10
