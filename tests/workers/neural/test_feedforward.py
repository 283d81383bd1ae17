"""The FOFE net and the log-bilinear model against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from foreword.workers.neural.base import Batch
from foreword.workers.neural.settings import OBJECTIVES, FofeSettings
from tests.support import (
    GATED,
    advance_one,
    contexts,
    cuts,
    numeric_gradient,
    pieces,
    randomise,
    tiny_model,
)

shapes = pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("fofe", {}),
        ("fofe", {"alphas": [0.7], "depth": 2, "tied": False}),
        ("fofe", {"order": 1}),
        ("fofe", GATED | {"depth": 2}),
        ("lbl", {"window": 3}),
    ],
    ids=["fofe", "as published", "first order", "gated", "lbl"],
)


def code(embedding, slots, alpha):
    """As the paper has it: code the one-hot words, then project."""
    z = np.zeros(len(embedding))
    for age, slot in enumerate(slots[::-1]):
        z[slot] += alpha**age
    return z @ embedding * np.sqrt(1 - alpha**2)


def inputs_from_scratch(options, embedding, slots):
    if not isinstance(options, FofeSettings):
        return embedding[contexts(slots, options.window)].reshape(len(slots), -1)

    def row(past, embedding=embedding):
        earlier = [code(embedding, past[:-1], options.alphas[0])] * (options.order - 1)
        return [*(code(embedding, past, alpha) for alpha in options.alphas), *earlier]

    codes = np.array([row(slots[:t]) for t in range(len(slots))])
    if options.separate:  # Gram and Schmidt's method, on how each code weighs the last words.
        fading = np.array(row(np.arange(options.window)[::-1], np.eye(options.window)))
        order = [0, 1, 3, 2]  # By their mean age.
        codes = np.linalg.inv(np.linalg.cholesky(fading[order] @ fading[order].T)) @ codes[:, order]
    return codes.reshape(len(slots), -1)


def forward(weights, x, mask=lambda _: 1):
    """The last layer, and every word's logit."""
    x = inputs = x * mask(x)
    for name in "hidden", "hidden1":
        if name in weights:
            gate = f"{name}_gate"
            gate = x @ weights[gate] + weights[f"{gate}_bias"] if gate in weights else 1
            x = np.maximum(x @ weights[name] + weights[f"{name}_bias"], 0) * gate
            x = x * mask(x)
    words = weights["words"].T if "words" in weights else weights["output"] @ weights["embedding"].T
    direct = inputs @ weights["direct"] @ weights["embedding"].T if "direct" in weights else 0
    return x, x @ words + direct + weights["bias"].T


@shapes
@given(st.lists(st.integers(0, 8), min_size=1, max_size=80).map(np.int32), cuts)
def test_running_state_and_scores_equal_those_from_scratch(name, changes, slots, places):
    model = tiny_model(name, **changes)
    weights, state, context = randomise(model), model.start(), contexts(slots, model.window)
    messages = zip(pieces(context, places), pieces(slots, places), strict=True)
    running = np.vstack([advance_one(model, state, *message) for message in messages])
    assert_allclose(
        running, inputs_from_scratch(model.settings, weights["embedding"], slots), atol=1e-5
    )
    assert_allclose(
        model.logits_of(model.query(running), slice(0, 9)) + weights["bias"].T,
        forward(weights, running)[1],
        atol=1e-4,
    )
    # Recalling leaves out the words that have all but faded.
    assert_allclose(model.recall(context)[model.window :], running[model.window :], atol=0.3)


@shapes
@pytest.mark.parametrize("objective", OBJECTIVES)
@settings(max_examples=2)
@given(st.integers(0, 99))
def test_gradients_match_finite_differences(name, changes, objective, seed):
    model, rng, tokens = (
        tiny_model(name, objective=objective, **changes),
        np.random.default_rng(seed),
        6,
    )
    weights, slots = randomise(model), rng.integers(8, size=tokens, dtype=np.int32)
    noise = np.arange(8) if model.exact else rng.integers(8, size=5)
    candidates = np.append(slots, noise).astype(np.int32)
    offsets = rng.normal(size=9).astype(np.float32)[candidates]

    def mask(like):
        return np.float32(np.random.default_rng(like.shape).random(like.shape) < 0.8)

    def loss():
        top, logits = forward(
            weights, inputs_from_scratch(model.settings, weights["embedding"], slots), mask
        )
        odds = logits[:, candidates] + offsets
        if objective == "softmax":
            return (np.logaddexp.reduce(odds[:, tokens:], axis=1) - odds.diagonal()).sum()
        if objective == "sampled":
            odds = np.column_stack([odds.diagonal(), odds[:, tokens:]])
            return (np.logaddexp.reduce(odds, axis=1) - odds[:, 0]).sum()
        if objective == "nce-context":
            odds = odds - top @ weights["normaliser"].T
        if objective == "nce-estimated":
            odds = odds - np.logaddexp.reduce(odds[:, tokens:], axis=1)[:, None]
        return np.logaddexp(0, -odds.diagonal()).sum() + np.logaddexp(0, odds[:, tokens:]).sum()

    context = contexts(slots, model.window)
    inputs = advance_one(model, model.start(), context, slots)
    if name == "fofe":  # Its codes start from zero. Slot 8 takes that part of the gradient.
        context = np.where(contexts(slots + 1, model.window) == 0, 8, context)
    gradients = model.gradients(
        Batch(inputs, np.arange(9, dtype=np.int32), context, candidates, offsets, mask)
    )
    assert gradients.keys() == weights.keys()
    for key, gradient in gradients.items():
        rows = slice(8 if key in model.tables else None)
        expected = numeric_gradient(loss, weights[key])
        assert_allclose(gradient[rows], expected[rows], rtol=1e-3, atol=1e-4, err_msg=key)
