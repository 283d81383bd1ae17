import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foreword.workers.neural.rehearsal import NOWHERE, RehearsalBuffer
from foreword.workers.stream_table import RowRuns


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), max_size=12))
def test_each_token_comes_back_with_what_the_ring_holds_of_its_own_stream(runs):
    past, streams, count = RehearsalBuffer(20, tagged=True), [[], [], []], 0
    places = np.full((3, 1), NOWHERE)
    for stream, length in [(0, 1), *runs]:
        ids = np.arange(count + 1, count + length + 1, dtype=np.int32)
        past.add(ids, 2 * ids, RowRuns.of(stream, length), places)
        count += length
        streams[stream] += ids.tolist()
    kept = [[0, 0, 0, *(each for each in ids if each > count - 20)] for ids in streams]
    expected = {tuple(ids[t - 3 : t + 1][::-1]) for ids in kept for t in range(3, len(ids))}
    grams, tags = past.sample(np.random.default_rng(0), 999, 3)
    assert set(map(tuple, grams.tolist())) == expected
    assert (tags == 2 * grams).all()


def test_a_span_is_tokens_that_follow_on():
    past, ids = RehearsalBuffer(99), np.arange(1, 100, dtype=np.int32)
    past.add(ids, ids, RowRuns.of(0, len(ids)), np.full((1, 1), NOWHERE))
    grams, _ = past.sample(np.random.default_rng(0), 10, 2, span=4)
    assert grams.shape == (10, 3)
    for run in np.split(grams, [4, 8]):
        assert run[1:, 1:].tolist() == run[:-1, :-1].tolist()
