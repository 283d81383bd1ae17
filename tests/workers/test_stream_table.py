import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foreword.workers.stream_table import Column, RowRuns, StreamTable

streams = st.integers(-2, 20)


@given(st.lists(st.tuples(st.sampled_from(["write", "copy", "close", "spare"]), streams, streams)))
def test_each_stream_keeps_its_own_state_as_rows_come_and_go(steps):
    column, expected = Column(np.array([-1])), {}
    table = StreamTable(column)
    for number, (action, one, other) in enumerate(steps):
        if action == "write":
            rows = table.rows([one, other, one])
            assert column.values[rows, 0].tolist() == [
                expected.get(s, -1) for s in (one, other, one)
            ]
            column.values[rows] = expected[one] = expected[other] = number
        elif action == "spare":
            (row,) = table.spare(one, 1).rows
            assert column.values[row, 0] == expected.get(one, -1)
            column.values[row] = 999
        elif action == "copy" and one in expected:
            table.copy(one, other)
            expected[other] = expected[one]
        else:
            table.copy(one, other) if action == "copy" else table.close(other)
            expected.pop(other, None)
    stored, rows = table.stored()
    lasting = {stream: state for stream, state in expected.items() if stream >= 0}
    assert dict(zip(stored, column.save(rows)["values"], strict=True)) == lasting
    assert len(column.values) < 40


@given(st.lists(st.integers(0, 5), min_size=1).filter(any), st.integers(1, 9))
def test_clipped_runs_cover_each_token_once(lengths, size):
    runs = RowRuns(np.arange(len(lengths), dtype=np.int32), np.int32(np.cumsum([0, *lengths])))
    owners = np.repeat(runs.rows, lengths)
    for start in range(0, len(owners), size):
        rows, edges = runs.clipped(start, start + size)
        assert edges[0] == 0
        assert np.repeat(rows, np.diff(edges)).tolist() == owners[start : start + size].tolist()
