import numpy as np
from numpy.testing import assert_allclose

from foreword.engine.mixer import Mixer
from foreword.protocol.messages import Scores


def mix(first_is_right, signal, ids):
    mixer = Mixer([(1, 1), (1, 1)], np.random.default_rng(0))
    signals = np.float32(signal)[:, None]
    sides = first_is_right, ~first_is_right
    scores = [Scores(np.where(right, 0.5, 0.001)[:, None], signals) for right in sides]
    mixed = mixer.read(mixer.start(), np.int32(ids), scores, learn=True)
    assert_allclose((mixed.probs * mixed.weights).sum(axis=1), mixed.mixture)
    return mixed.mixture[-500:].mean()


COINS = np.random.default_rng(0).random(4000) < 0.5
NOTHING = np.zeros(4000)


def test_weights_follow_the_signals():
    assert mix(COINS, COINS, NOTHING) > 0.48


def test_weights_follow_the_previous_word():
    assert mix(COINS, NOTHING, np.roll(COINS, -1)) > 0.48


def test_weights_cannot_follow_the_word_being_scored():
    assert mix(COINS, NOTHING, COINS) < 0.27


def test_an_expert_that_was_useless_for_long_comes_back():
    assert mix(np.arange(4000) < 3000, NOTHING, NOTHING) > 0.48
