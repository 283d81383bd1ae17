"""The RBMs against their definition: an energy, summed over every binary hidden vector."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from foreword.workers.neural.base import Batch
from foreword.workers.neural.settings import SPAN, WARM_UP, RbmSettings, complete
from tests.support import (
    advance_one,
    contexts,
    cuts,
    learn_one,
    numeric_gradient,
    pieces,
    randomise,
    tiny_expert,
    tiny_model,
    zipf,
)

HIDDEN = np.array(list(product([0.0, 1.0], repeat=5)))
REST_BIAS = RbmSettings().rest
REST = 1 / (1 + np.exp(-REST_BIAS))
sequences = st.lists(st.integers(0, 8), min_size=1, max_size=30).map(np.int32)

kinds = pytest.mark.parametrize(("name", "direct"), list(product(["tfrbm", "frbm"], [False, True])))


def joint(weights, context, before):
    """(words, 2 ** H): P(word, h | context, the state before)."""
    features = weights["features"]
    inputs = features[context].ravel()
    field = inputs @ weights["context"] + weights["hidden_bias"] + features @ weights["word"]
    if "link" in weights:
        field, inputs = field + (before - REST) @ weights["link"], np.append(inputs, before - REST)
    bias = weights["bias"] + (
        features @ (inputs @ weights["direct"])[:, None] if "direct" in weights else 0
    )
    unnormalised = np.exp(field @ HIDDEN.T + bias)
    return unnormalised / unnormalised.sum()


def states_from_scratch(weights, context, slots):
    states = [np.full(5, REST)]
    for words, slot in zip(context, slots, strict=True):
        posterior = joint(weights, words, states[-1])[slot]
        states.append(posterior @ HIDDEN / posterior.sum())
    return np.array(states)


@kinds
@given(sequences, cuts)
def test_running_state_and_scores_equal_those_from_scratch(name, direct, slots, places):
    model = tiny_model(name, direct=direct)
    weights, state, context = randomise(model), model.start(), contexts(slots, model.window)
    messages = zip(pieces(context, places), pieces(slots, places), strict=True)
    inputs = np.vstack([advance_one(model, state, *message) for message in messages])
    states = states_from_scratch(weights, context, slots)
    if name == "tfrbm":
        assert_allclose(np.vstack([inputs[:, -5:] + REST, state]), states, atol=1e-5)
    # With three steps behind it, recalling starts from the true first state.
    assert_allclose(model.recall(contexts(slots, model.reach))[3:4], inputs[3:4], atol=1e-5)

    probs = np.exp(model.logits_of(model.query(inputs), slice(0, 9)) + weights["bias"].T)
    exact = [joint(weights, *past).sum(axis=1) for past in zip(context, states, strict=False)]
    assert_allclose(probs / probs.sum(axis=1, keepdims=True), exact, rtol=1e-4)


def test_the_scoring_table_keeps_up_with_the_weights():
    expert = tiny_expert("tfrbm", slots=40)
    model = expert.model
    for ids in np.array_split(zipf(0, 600, words=200), 75):
        learn_one(expert, ids)
        size = expert._shortlist.size
        b = model.tables["features"].values[:size] @ model.layers["word"].values
        assert_allclose(model._gain[:size], np.expm1(b), atol=1e-5)
    assert (size, model.layers["word"].version) == (40, 9)


@kinds
@settings(max_examples=2)
@given(sequences.map(lambda slots: slots[:6]), st.integers(0, 99))
def test_cd_approaches_the_exact_gradient(name, direct, slots, seed):
    model, rng = tiny_model(name, direct=direct), np.random.default_rng(seed)
    weights, context = randomise(model), contexts(slots, model.window)
    states = states_from_scratch(weights, context, slots)

    def loss():
        cases = zip(context, states, slots, strict=False)
        return -sum(np.log(joint(weights, words, h)[slot].sum()) for words, h, slot in cases)

    def cd(draws):
        expected = draws * rng.dirichlet(np.full(9, 10))  # Uneven noise, which must cancel out.
        candidates = np.append(slots, rng.choice(9, draws, p=expected / draws)).astype(np.int32)
        offsets = -np.log(expected[candidates]).astype(np.float32)
        inputs = advance_one(model, model.start(), context, slots)
        batch = Batch(inputs, np.arange(9, dtype=np.int32), context, candidates, offsets)
        return model.gradients(batch)

    many, few = cd(100_000), [cd(16) for _ in range(100)]
    assert many.keys() == weights.keys()
    for name, values in weights.items():
        exact, mean = numeric_gradient(loss, values), np.mean([each[name] for each in few], axis=0)
        assert_allclose(many[name], exact, atol=0.03 * np.abs(exact).max() + 0.005, err_msg=name)
        assert (mean * exact).sum() >= 0.9 * np.linalg.norm(mean) * np.linalg.norm(exact), name


def test_gibbs_cd_is_one_step_of_the_chain_on_average():
    model, rng = tiny_model("frbm", gibbs=True), np.random.default_rng(0)
    weights, words, slot, copies = randomise(model), np.int32([3, 5]), 2, 4000
    both = joint(weights, words, None)
    step = (both / both.sum(axis=0)) @ (both[slot] / both[slot].sum())
    step[slot] -= 1

    candidates = np.int32([slot] * copies + [*range(9)] * 50)
    offsets, context = np.zeros(len(candidates), np.float32), np.tile(words, (copies, 1))
    slots = np.arange(9, dtype=np.int32)
    batch = Batch(
        model.recall(context),
        slots,
        context,
        candidates,
        offsets,
        uniform=lambda like: rng.random(like.shape),
    )
    for name, gradient in model.gradients(batch).items():
        exact = numeric_gradient(
            lambda: step @ np.log(joint(weights, words, None).sum(axis=1)), weights[name]
        )
        assert_allclose(gradient / copies, exact, atol=0.05 * np.abs(exact).max(), err_msg=name)


def lstm_loss(weights, context, slots):
    """The exact cost of a text under the RNN-RBM, from its definition."""
    features, outputs, cells, nats = weights["features"], np.zeros(4), np.zeros(4), 0
    for words, slot in zip(context, slots, strict=True):
        read = (features + weights["as_context"])[words].ravel()
        sums = read @ weights["cell_input"] + outputs @ weights["cell_link"] + weights["cell_bias"]
        keep, new, show = np.split(sums[0], 3)
        cells = (cells + np.exp(-keep) * 2 * np.tanh(new / 2)) / (1 + np.exp(-keep))
        outputs = cells / (1 + np.exp(-show))
        field = read @ weights["context"] + outputs @ weights["link"] + weights["hidden_bias"]
        direct = features @ (np.append(read, outputs) @ weights["direct"])
        energy = (field + features @ weights["word"]) @ HIDDEN.T
        totals = np.exp(energy + weights["bias"] + direct[:, None]).sum(axis=1)
        nats -= np.log(totals[slot] / totals.sum())
    return nats


def filtered(weights, context, slots):
    """The exact cost of a text under the gated, centred TFRBM, and its state before each token.

    The hidden units' means come from the joint distribution, summed over every hidden vector.
    """
    features, average, nats, states = weights["features"], np.zeros(5), 0, []
    word_input, shown = features @ weights["word"], average
    at_rest = np.exp((REST_BIAS + word_input) @ HIDDEN.T).sum(axis=1, keepdims=True)

    def both(words):
        read = (features + weights["as_context"])[words].ravel()
        field = read @ weights["context"] + shown @ weights["link"] + weights["hidden_bias"]
        direct = features @ (np.append(read, shown) @ weights["direct"])
        return np.exp((field + word_input) @ HIDDEN.T + weights["bias"] + direct[:, None]) / at_rest

    for words, slot in zip(context, slots, strict=True):
        posterior = both(words[1:])[words[0]]
        mean = posterior @ HIDDEN / posterior.sum()
        read = (features + weights["as_context"])[words[:-1]].ravel()
        gates = read @ weights["gate_input"] + shown @ weights["gate_link"] + weights["gate_bias"]
        keep, show = np.split(1 / (1 + np.exp(-gates[0])), 2)
        average = keep * average + (1 - keep) * (4 * mean - 2)
        states.append(shown := show * average)
        totals = both(words[:-1]).sum(axis=1)
        nats -= np.log(totals[slot] / totals.sum())
    return nats, np.array(states)


FILTERED = {"gated": True, "centred": True, "direct": True, "context_rate": 0.1}
recurrent = pytest.mark.parametrize(
    ("kind", "changes", "text_loss"),
    [
        ("rnn", {"cells": 4, "window": 2, "context_rate": 0.1}, lstm_loss),
        ("tfrbm", FILTERED, lambda *text: filtered(*text)[0]),
    ],
    ids=["rnn", "tfrbm"],
)


@given(sequences, cuts)
def test_the_gated_tfrbms_only_memory_is_its_hidden_units_posterior(slots, places):
    model = tiny_model("tfrbm", **FILTERED)
    weights, state, context = randomise(model), model.start(), contexts(slots, model.window)
    messages = zip(pieces(context, places), pieces(slots, places), strict=True)
    inputs = np.vstack([advance_one(model, state, *message) for message in messages])
    nats, states = filtered(weights, context, slots)
    assert_allclose(model._split(inputs)[1], states, atol=1e-4)
    query = model.query(inputs)
    logits = model.logits_of(query, slice(0, 9))
    assert_allclose(model.logits_of_one(query[-1], 9), logits[-1], atol=1e-4)
    logits = logits + weights["bias"].T
    found = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(slots)), slots]
    assert_allclose(found.sum(), nats, rtol=1e-4)


def test_centred_hidden_units_at_rest_favour_no_word():
    model = tiny_model("frbm", centred=True)
    randomise(model)
    assert_allclose(model.logits_of(np.full((1, 5), REST, np.float32), slice(0, 9)), 0, atol=1e-5)


@recurrent
def test_a_state_learns_through_time_within_each_stream_however_it_is_cut(kind, changes, text_loss):
    model = tiny_model(kind, **changes)
    weights, texts = randomise(model), [np.int32([3, 1, 4, 1, 5]), np.int32([2, 6, 5])]
    rows, inputs = [contexts(each, model.window) for each in texts], []
    for context, slots in zip(rows, texts, strict=True):
        state = model.start()
        inputs += [advance_one(model, state, context[at], slots[at]) for at in np.s_[:2, 2:]]
    candidates = np.int32([*np.concatenate(texts), *[*range(9)] * 2000])
    offsets, every = np.zeros(len(candidates), np.float32), np.arange(9, dtype=np.int32)
    found = model.gradients(Batch(np.vstack(inputs), every, np.vstack(rows), candidates, offsets))

    def loss():
        return sum(text_loss(weights, *each) for each in zip(rows, texts, strict=True))

    assert found.keys() == weights.keys()
    for name, values in weights.items():
        assert_allclose(found[name], numeric_gradient(loss, values), atol=0.02, err_msg=name)


@recurrent
def test_a_recalled_state_is_the_running_one_where_the_text_starts_with_its_warm_up(
    kind, changes, text_loss
):
    model, slots = tiny_model(kind, **changes), zipf(0, WARM_UP + SPAN, 8)
    randomise(model)
    running = advance_one(model, model.start(), contexts(slots, model.window), slots)
    recalled = model.recall(contexts(slots, model.reach)[WARM_UP:])
    assert_allclose(recalled, running[WARM_UP:], atol=1e-6)


def test_a_tfrbm_that_is_given_cells_is_an_rnn_with_the_tfrbms_other_settings():
    recipe = complete("tfrbm", {"cells": 16})
    assert recipe == complete("tfrbm", {}) | {"model": "rnn", "cells": 16}
    assert complete("tfrbm", recipe) == recipe
