import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from foreword.engine import spelling
from foreword.engine.spelling import Speller
from foreword.engine.vocabulary import Vocabulary


def test_a_new_word_is_spelt_once():
    encoded = Vocabulary().encode(["to", "be", "to", "\n"], learn=True)
    assert encoded.ids.tolist() == [2, 3, 2, 1]
    assert encoded.unknown.tolist() == (encoded.spelling < 0).tolist() == [True, True, False, False]


def test_without_learning_it_is_spelt_each_time():
    vocabulary = Vocabulary()
    encoded = vocabulary.encode(["né", "né"], learn=False)
    assert (encoded.ids.tolist(), len(vocabulary)) == ([0, 0], 2)
    assert_allclose(encoded.spelling, -4 * np.log(256))  # Three bytes and the end.


def test_a_closed_vocabulary_neither_grows_nor_spells():
    vocabulary = Vocabulary(["a", "<unk>", "b", "a"])
    encoded = vocabulary.encode(["b", "c", "<unk>", "\n"], learn=True)
    assert (encoded.ids.tolist(), len(vocabulary)) == ([3, 0, 0, 1], 4)
    assert not encoded.spelling.any()


def test_a_listed_symbol_is_known_however_it_is_spaced():
    encoded = Vocabulary([", ", "("]).encode([",", " , ", " (", "  "], learn=True)
    assert encoded.ids.tolist() == [2, 2, 3, 0]


def test_spelling_learns_until_its_budget_wherever_messages_end(monkeypatch):
    monkeypatch.setattr(spelling, "BUDGET", 22)
    words, one, other = (
        ["ring", "sing", "king", "wing", "ding", "zing", "zing"],
        Speller(),
        Speller(),
    )
    costs = one.read(words, learn=True)
    assert_array_equal(costs, np.concatenate([other.read([word], learn=True) for word in words]))
    assert costs[3] > costs[0] + 10
    assert costs[-1] == costs[-2]
