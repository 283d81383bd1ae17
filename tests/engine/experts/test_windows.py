import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foreword.engine.experts.windows import NOTHING, WINDOW, Windows
from foreword.workers.stream_table import RowRuns, StreamTable

streams = st.integers(0, 3)
lengths = st.sampled_from([0, 1, 63, 64, 65, 1000, WINDOW - 1, WINDOW, WINDOW + 70])
actions = st.sampled_from(["learn", "learn", "score", "copy", "close", "spare"])


@given(st.lists(st.tuples(actions, streams, streams, lengths), max_size=25))
def test_each_stream_has_its_own_last_ids_as_pages_come_and_go(steps):
    windows, expected, given = Windows(), {}, 0
    table = StreamTable(windows)
    for action, one, other, length in steps:
        if action in ("learn", "score"):
            ids = np.arange(given, given := given + 3 * length, dtype=np.int32)
            runs = RowRuns(table.rows([one, other, one]), np.arange(4, dtype=np.int32) * length)
            starts, words = windows.lay_out(runs, ids, action == "learn", 2)
            for run, stream in enumerate([one, other, one]):
                new = ids[run * length :][:length].tolist() if action == "learn" else []
                whole = expected.get(stream, []) + new
                assert words[starts[run] : starts[run + 1]].tolist() == [NOTHING] * 2 + whole
                expected[stream] = whole[-WINDOW:]
        elif action == "spare":
            (_, end), words = windows.lay_out(table.spare(one, 0), np.int32([]), False, 0)
            assert words[:end].tolist() == expected.get(one, [])
        elif action == "copy" and one in expected:
            table.copy(one, other)
            expected[other] = expected[one]
        else:
            table.close(other)
            expected.pop(other, None)
    stored, rows = table.stored()
    tree = windows.save(rows)
    saved = [each.tolist() for each in np.split(tree["values"], tree["lengths"].cumsum())[:-1]]
    assert dict(zip(stored, saved, strict=True)) == expected


def test_pages_are_used_again():
    windows, sizes = Windows(), []
    table = StreamTable(windows)
    for stream in range(1, 30):
        runs = RowRuns.of(table.rows([stream])[0], WINDOW)
        windows.lay_out(runs, np.zeros(WINDOW, np.int32), True, 0)
        table.copy(stream, 0)
        table.close(stream)
        sizes.append(len(windows.pages))
    assert sizes[-1] == sizes[2]
