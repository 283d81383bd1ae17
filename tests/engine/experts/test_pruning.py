from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from foreword.engine.experts import ngram_pruning
from foreword.protocol.expert import TokenBatch
from tests.support import read_one, table_of, zipf


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("order", [4, 5, 7])
def test_a_pruned_table_is_smaller_sums_to_1_and_keeps_what_was_repeated(
    monkeypatch, order, restart
):
    monkeypatch.setattr(ngram_pruning, "LARGE", 0)
    monkeypatch.setattr(ngram_pruning, "_AT_ONCE", 999)
    ids, (whole, pruned) = (
        zipf(0, 5000, words=300),
        (table_of(order, 2, restart, False) for _ in "ab"),
    )
    repeated = np.arange(40, 60, dtype=np.int32)
    read_one(whole, 0, np.concatenate([ids, repeated, ids[:9], repeated, ids[:9]]), True)
    ngram_pruning.prune(table := deepcopy(whole.save()))
    assert len(table["rows"]) < 0.8 * len(whole.save()["rows"])
    pruned.load(table)
    for start in range(0, 5000, 50):
        probs = pruned.predict_after(TokenBatch.of(9, ids[start : start + 8])).probs[8:]
        assert probs.sum() == pytest.approx(1)
    a, b = (read_one(each, 9, repeated, False).probs for each in (whole, pruned))
    assert_allclose(a, b)
