"""A model that knows nothing of lines is corrected by where they end."""

import textwrap

import numpy as np
import pytest

from foreword.workers.pretrained.line_ends import LineEnds

PIECES = [b"\n", b" a", b" strength", b" idea", b" made", b" banana"]
SYLLABLES = [0, 1, 1, 2, 1, 3]


def words(count):
    return np.random.default_rng(0).integers(1, len(PIECES), count).tolist()


def wrapped(width):
    text = "".join(PIECES[each].decode() for each in words(3000))
    lines = textwrap.wrap(text, width - 1)
    spelt = [[b" " + word.encode() for word in line.split()] + [b"\n"] for line in lines]
    return [PIECES.index(piece) for line in spelt for piece in line]


def verse():
    path, count = [], 0
    for piece in words(3000):
        path, count = [*path, piece], count + SYLLABLES[piece]
        if count >= 10:
            path, count = [*path, 0], 0
    return path


def line_end_probs(path):
    """Return what a line end is given at each place, as the path is learnt."""
    lines, found = LineEnds(PIECES), []
    for start in range(1, len(path), 100):
        came = tuple(path[start : start + 100])
        cells = lines.cells(tuple(path[:start]), came[:-1], range(len(came) - 1))
        rows = np.ones((len(came), len(PIECES)), np.float32)
        lines.correct(rows, cells)
        rows /= rows.sum(axis=1, keepdims=True)
        found += rows[:, 0].tolist()
        lines.count(rows, cells, came)
        lines.update()
    return np.array(found)


@pytest.mark.parametrize(("path", "least"), [(wrapped(100), 0.6), (verse(), 0.8)])
def test_it_learns_a_margin_or_a_metre(path, least):
    probs, ends = line_end_probs(path)[-500:], np.array(path[-500:]) == 0
    assert probs[ends].mean() > least
    assert probs[~ends].mean() < 0.05


def test_a_node_sees_its_own_branch_as_it_would_a_context():
    lines, context = LineEnds(PIECES), tuple(wrapped(40)[:300])
    cells = lines.cells(context, [5, 0, 2, 2], [0, 0, 1, 2])
    for node, path in enumerate([(), (5,), (0,), (5, 2), (0, 2)]):
        assert (cells[:, node] == lines.cells(context + path, [], [])[:, 0]).all()
    assert (cells[:, 3] != cells[:, 4]).any()
