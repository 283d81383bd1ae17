"""The promises of `Expert`, checked for every expert."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from foreword.engine.experts.cache import WINDOW, Cache
from foreword.engine.experts.kneser_ney import KneserNey
from foreword.protocol import trees
from foreword.protocol.messages import UNKNOWN
from foreword.workers.host import copied, joined
from tests.support import VARIANTS, cuts, pieces, predict_one, read_one, texts, tiny_expert, zipf

EXPERTS = {
    "kn": lambda words: KneserNey(4, words, restart=False, uniform=False),
    "kn as KenLM": lambda words: KneserNey(5, words, restart=True, uniform=True),
    "kn of order 1": lambda words: KneserNey(1, words, restart=True, uniform=False),
    "cache": Cache,
} | {label: partial(tiny_expert, name, **changes) for label, (name, changes) in VARIANTS.items()}
pytestmark = pytest.mark.parametrize("build", EXPERTS.values(), ids=EXPERTS)


def read(expert, state, messages, learn=True):
    replies = [read_one(expert, state, ids, learn) for ids in messages]
    return np.vstack([np.hstack([each.probs, each.signals]) for each in replies])


@settings(max_examples=20)
@given(ids=texts, closed=st.booleans(), frozen_from=st.integers(0, 300))
def test_each_token_is_scored_from_a_distribution_made_before_it(build, ids, closed, frozen_from):
    expert = build(ids.max() + 3 if closed else 2)
    state = expert.start()
    for t, word in enumerate(np.where(ids == 3, UNKNOWN, ids) if closed else ids):
        before = predict_one(expert, state)
        assert_allclose(before.probs.sum(axis=0), 1, rtol=1e-5)
        assert (before.probs > 0).all()
        known = word if word < len(before.probs) else UNKNOWN
        learn = t < frozen_from
        scores = read_one(expert, state, np.int32([word if learn else known]), learn)
        assert_allclose(scores.probs[0], before.probs[known], rtol=1e-4)
        assert_allclose(scores.signals, before.signals, rtol=1e-4, atol=1e-6)


@given(ids=texts, places=cuts)
def test_cutting_the_text_changes_no_bit(build, ids, places):
    def run(cut):
        expert = build(2)
        state = expert.start()
        return np.vstack(
            [read(expert, state, cut(ids)), read(expert, state, cut(ids[::-1]), False)]
        )

    assert_array_equal(run(lambda text: pieces(text, places)), run(lambda text: [text]))


def test_cutting_a_text_longer_than_any_window(build):
    ids, whole, cut = zipf(0, WINDOW + 900, words=500), build(2), build(2)
    messages = np.array_split(ids, 77)
    assert_array_equal(read(cut, cut.start(), messages), read(whole, whole.start(), [ids]))


@given(ids=texts, place=st.integers(0, 300))
def test_later_text_changes_no_earlier_score(build, ids, place):
    place %= len(ids)
    other = np.concatenate([ids[:place], np.ones(20, np.int32)])
    a, b = (read(e := build(2), e.start(), [text]) for text in (ids, other))
    assert_array_equal(a[:place], b[:place])


@given(ids=texts, other=texts)
def test_scoring_and_predicting_teach_nothing(build, ids, other):
    def run(disturb):
        expert = build(2)
        state, bystander, rows = expert.start(), expert.start(), []
        for message in np.array_split(ids, 3):
            if disturb:
                read_one(expert, bystander, other, learn=False)
                predict_one(expert, state)
            rows.append(read(expert, state, [message]))
        return np.vstack(rows)

    assert_array_equal(run(True), run(False))


@given(ids=texts, places=cuts)
def test_streams_that_share_a_message_score_as_in_messages_of_their_own(build, ids, places):
    parts, together, apart = pieces(ids, places), build(2), build(2)
    edges = np.cumsum([0, *map(len, parts)]).tolist()
    states, own = ([expert.start() for _ in range(3)] for expert in (together, apart))
    runs = [(states[i % 3], slice(*edges[i : i + 2])) for i in range(len(parts))]
    scores = together.read(runs, ids, True)
    expected = np.vstack([read(apart, own[i % 3], [part]) for i, part in enumerate(parts)])
    assert_array_equal(np.hstack([scores.probs, scores.signals]), expected)


@given(ids=texts, place=st.integers(0, 300))
def test_a_saved_expert_goes_on_as_the_original_does(build, ids, place):
    (before, after), original, restored = pieces(ids, [place]), build(2), build(2)
    states = [original.start(), original.start()]
    read(original, states[1], [before])
    saved = original.save(states)
    # What was saved is a copy, so the original may go on before it is written.
    expected = [read(original, state, [after, ids]) for state in states]
    loaded = restored.load(trees.unpack(b"".join(trees.pack(saved))))
    assert_array_equal([read(restored, state, [after, ids]) for state in loaded], expected)


@given(ids=texts, context=texts)
def test_predicting_after_a_context_is_reading_it_and_then_predicting(build, ids, context):
    expert = build(2)
    state = expert.start()
    read(expert, state, [ids])
    both = expert.predict(copied(state), context)
    apart = joined([read_one(expert, state, context, False), predict_one(expert, state)])
    assert_array_equal(both.probs, apart.probs)
    assert_array_equal(both.signals, apart.signals)


def test_it_learns_a_pattern(build):
    expert, ids = build(2), np.tile(np.int32([2, 3, 2, 4, 1]), 600)
    probs = read_one(expert, expert.start(), ids, learn=True).probs[-50:, -1]
    unigram = build is EXPERTS["kn of order 1"]
    assert_allclose(np.exp(np.log(probs).mean()), 0.264 if unigram else 1, rtol=0.1)
