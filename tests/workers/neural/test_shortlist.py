import numpy as np
from numpy.testing import assert_allclose

from foreword.workers.neural.shortlist import Shortlist


def learn(shortlist, ids):
    shortlist.read(np.int32(ids), learn=True)
    shortlist.promote()


def slots(shortlist, ids):
    return shortlist.read(np.int32(ids), learn=False)[0].tolist()


def test_a_word_gets_a_slot_at_its_second_use():
    shortlist = Shortlist(4, words=2)
    learn(shortlist, [2, 3, 4])
    assert slots(shortlist, [2, 3, 4]) == [0, 0, 0]
    learn(shortlist, [4, 2])
    assert slots(shortlist, [2, 3, 4]) == [2, 0, 1]


def test_a_full_shortlist_follows_the_text():
    shortlist = Shortlist(3, words=2)
    learn(shortlist, [2] * 9 + [3] * 3 + [4] * 5)
    assert slots(shortlist, [2, 3, 4]) == [1, 2, 0]
    learn(shortlist, [4])
    assert slots(shortlist, [2, 3, 4]) == [1, 0, 2]
    probs = shortlist.expand([np.array([0.5, 0.3, 0.2])])[:, 0]
    assert_allclose([probs.sum(), probs[2], probs[4], probs[3] / probs[1]], [1, 0.3, 0.2, 3])
