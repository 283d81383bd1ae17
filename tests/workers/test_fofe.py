import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from foreword.workers.fofe import FofeSettings
from foreword.workers.model import Batch
from tests.support import (
    advance_one,
    contexts,
    cuts,
    numeric_gradient,
    pieces,
    randomise,
    tiny_model,
)

ALPHAS = FofeSettings().alphas


def code(embedding, slots, alpha):
    """As the paper has it: code the one-hot words, then project."""
    z = np.zeros(len(embedding))
    for age, slot in enumerate(slots[::-1]):
        z[slot] += alpha**age
    return z @ embedding * np.sqrt(1 - alpha**2)


def inputs_from_scratch(embedding, slots):
    def row(past):
        return [*(code(embedding, past, a) for a in ALPHAS), code(embedding, past[:-1], ALPHAS[0])]

    return np.array([np.concatenate(row(slots[:t])) for t in range(len(slots))])


@given(st.lists(st.integers(0, 8), min_size=1, max_size=80).map(np.int32), cuts)
def test_running_state_equals_codes_from_scratch(slots, places):
    model = tiny_model("fofe")
    embedding, state = randomise(model)["embedding"], model.start()
    running = np.vstack([advance_one(model, state, None, piece) for piece in pieces(slots, places)])
    assert_allclose(running, inputs_from_scratch(embedding, slots), atol=1e-5)


@settings(max_examples=8)
@given(st.lists(st.integers(0, 7), min_size=1, max_size=7).map(np.int32), st.integers(0, 99))
def test_nce_gradients_match_finite_differences(slots, seed):
    model, rng, tokens = tiny_model("fofe"), np.random.default_rng(seed), len(slots)
    weights = randomise(model)
    candidates = np.append(slots, rng.integers(8, size=5)).astype(np.int32)
    offsets = rng.normal(size=len(candidates)).astype(np.float32)

    def loss():
        x = inputs_from_scratch(weights["embedding"], slots)
        query = np.maximum(x @ weights["hidden"] + weights["hidden_bias"], 0) @ weights["output"]
        odds = (query @ weights["embedding"].T + weights["bias"].T)[:, candidates] + offsets
        return np.logaddexp(0, -odds.diagonal()).sum() + np.logaddexp(0, odds[:, tokens:]).sum()

    # Slot 8 stands before the start, where the codes are zero, so its gradient is left out.
    context = contexts(slots + 1, model.window)
    context = np.where(context == 0, 8, context - 1)
    inputs = advance_one(model, model.start(), context, slots)
    batch = Batch(inputs, np.arange(9, dtype=np.int32), context, candidates, offsets)
    gradients = model.gradients(batch)
    assert gradients.keys() == weights.keys()
    for name, gradient in gradients.items():
        rows = slice(8 if name in model.tables else None)
        expected = numeric_gradient(loss, weights[name])
        assert_allclose(gradient[rows], expected[rows], rtol=1e-3, atol=1e-4, err_msg=name)
