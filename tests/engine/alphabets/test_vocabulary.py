from itertools import product

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from foreword.engine.alphabets.spelling import Speller
from foreword.engine.alphabets.vocabulary import Vocabulary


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


WORDS = ["ring", "sing", "King", "wing", "кольцо", "東", "😀", "zing", "zing"]


def test_spelling_is_the_same_wherever_messages_end_and_once_stored():
    one, costs = Speller(), []
    for word in WORDS:
        costs += [*one.read([word], learn=True)]
        saved, one = one.save(), Speller()
        one.load(saved)
    assert_array_equal(costs, Speller().read(WORDS, learn=True))
    assert costs[3] > costs[0] + 10


def test_spellings_add_up_to_1_at_most():
    speller, letters = Speller(), "aAяЯ"
    words = ["".join(each) for n in range(1, 8) for each in product(letters, repeat=n)]
    speller.read([words[i] for i in np.random.default_rng(0).integers(340, size=3000)], learn=True)
    assert 0.9 < np.exp(speller.read(words, learn=False)).sum() <= 1


def test_a_known_word_is_not_expected_to_be_spelt_again():
    words = ["".join(each) for each in product("abcdef", repeat=3)]
    speller = Speller()
    speller.read([word + end for word in words[:200] for end in ("", "s")], learn=True)
    speller.read([words[-1]], learn=True)
    again, longer = speller.read([words[-1], words[-1] + "s"], learn=False)
    assert longer > again + 2
