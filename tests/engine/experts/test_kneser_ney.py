from collections import Counter, defaultdict

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from foreword.engine.experts import kneser_ney
from foreword.protocol.expert import TokenBatch
from foreword.protocol.messages import LINE_END, UNKNOWN
from tests.support import read_one, table_of, texts, zipf


def batch_kneser_ney(ids, order, restart):
    """The next id's distribution, counted from scratch as lmplz counts. Also its discounts."""
    counts, history = [Counter() for _ in range(order + 1)], ("<s>",)
    for word in ids:
        gram = (*history, word)[-order:]
        counts[len(gram)][gram] += 1
        history = ("<s>",) if restart and word == LINE_END else gram
    for n in range(order, 1, -1):
        counts[n - 1].update(gram[1:] for gram in counts[n])

    words = max([LINE_END, *ids]) + 1
    probs, used = np.full(words, 1 / words), []
    for n in range(1, min(order, len(history) + 1) + 1):
        spectrum, discounts = Counter(counts[n].values()), [0.5, 1, 1.5]
        if spectrum[1] and spectrum[2] and spectrum[3]:
            y = spectrum[1] / (spectrum[1] + 2 * spectrum[2])
            estimates = [k - (k + 1) * y * spectrum[k + 1] / spectrum[k] for k in (1, 2, 3)]
            discounts = estimates if min(estimates) > 1e-9 else discounts
        used.append(discounts)
        followers = defaultdict(dict)
        for gram, count in counts[n].items():
            followers[gram[:-1]][gram[-1]] = count
        if seen := followers[history[len(history) - n + 1 :]]:
            kept = np.zeros(words)
            for word, count in seen.items():
                kept[word] = (count - discounts[min(count, 3) - 1]) / sum(seen.values())
            probs = kept + (1 - kept.sum()) * probs
    return probs, used


@settings(max_examples=60)
@given(texts, st.integers(1, 6), st.booleans())
def test_streaming_table_equals_batch_estimate_at_every_token(ids, order, restart):
    table = table_of(order, 2, restart, uniform=True)
    ids = ids[:120]
    for t, p in enumerate(read_one(table, 0, ids, learn=True).probs[:, 0]):
        probs, _ = batch_kneser_ney(ids[:t].tolist(), order, restart)
        assert_allclose(p, probs[ids[t] if ids[t] < len(probs) else UNKNOWN], rtol=1e-9)


def test_a_grown_table_with_estimated_discounts_equals_the_batch_estimate():
    ids, table = zipf(0, 20_000, words=3000), table_of(4, 2, restart=True, uniform=True)
    for message in np.array_split(ids, 200):
        read_one(table, 0, message, learn=True)
    read_one(table, 0, ids[:3], learn=True)
    probs, discounts = batch_kneser_ney([*ids.tolist(), *ids[:3].tolist()], 4, restart=True)
    assert [0.5, 1, 1.5] not in discounts
    assert_allclose(table.predict(0).probs[:, 0], probs, rtol=1e-9)


def test_streams_share_counts_but_not_context():
    table = table_of(3, 2, restart=True, uniform=True)
    one, two = 1, 2
    for state, word in [(one, 2), (two, 3), (one, 4), (two, 5), (one, 1), (two, 1)]:
        read_one(table, state, np.int32([word]), learn=True)
    read_one(table, one, np.int32([2]), learn=True)
    in_turn, _ = batch_kneser_ney([2, 4, 1, 3, 5, 1, 2], 3, restart=True)
    assert_allclose(table.predict(one).probs[:, 0], in_turn)


def test_new_words_are_expected_about_as_often_as_they_come():
    ids, table = zipf(0, 20_000, words=10**9), table_of(1, 2, restart=False, uniform=False)
    read_one(table, 0, ids, learn=True)
    rate = (ids.max() - ids[:-2000].max()) / 2000
    assert_allclose(table.predict(0).probs[UNKNOWN, 0], rate, rtol=0.15)


def test_counts_are_halved_before_they_overflow(monkeypatch):
    monkeypatch.setattr(kneser_ney, "LIMIT", 1000)
    table = table_of(2, 4, restart=False, uniform=True)
    for message in np.array_split(np.int32([2, 2] * 3000 + [2, 3] * 5000), 7):
        read_one(table, 0, message, learn=True)
        assert table.save()["rows"].max() <= 1000
    probs = table.predict_after(TokenBatch.of(0, np.int32([2]))).probs[1:, 0]
    assert_allclose([probs.sum(), probs[3]], 1, atol=0.01)  # It has not stopped learning.
