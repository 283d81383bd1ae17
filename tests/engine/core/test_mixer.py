import numpy as np
from numpy.testing import assert_allclose

from foreword.engine.core.mixer import Mixer
from foreword.protocol.messages import Read, Scores
from foreword.protocol.spec import Outputs


def mixer_of(**columns):
    outputs = {name: Outputs("xy"[:count], ["signal"]) for name, count in columns.items()}
    return Mixer(outputs, np.random.default_rng(0))


def mix(first_is_right, signal, ids):
    mixer = mixer_of(a=1, b=1)
    signals = np.float32(signal)[:, None]
    sides = first_is_right, ~first_is_right
    scores = [Scores(np.where(right, 0.5, 0.001)[:, None], signals) for right in sides]
    mixed = mixer.read(Read(np.int64([0]), np.int32([len(ids)]), np.int32(ids), True), scores)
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


def test_without_an_expert_the_others_weights_sum_to_one():
    mixer = mixer_of(a=2, b=1, c=1)
    scores = [None, *(Scores(np.full((3, 1), p), np.ones((3, 1), np.float32)) for p in (0.2, 0.4))]
    mixed = mixer.read(Read(np.int64([0]), np.int32([3]), np.int32([1, 1, 1]), True), scores)
    assert_allclose(mixed.weights, [[0, 0.5, 0.5]] * 3)
    assert_allclose(mixed.probs, [[np.nan, 0.2, 0.4]] * 3)
    assert_allclose(mixed.mixture, 0.3)


def test_stored_rows_follow_their_experts_by_name():
    def weights(mixer, names, learn):
        sides = {"a": COINS, "b": ~COINS, "new": np.ones(4000, bool)}
        signals = {"a": COINS, "b": NOTHING, "new": COINS[::-1]}
        scores = [
            Scores(np.where(sides[n], 0.5, 0.001)[:, None], np.float32(signals[n])[:, None])
            for n in names
        ]
        request = Read(np.int64([0]), np.int32([4000]), np.int32(NOTHING), learn)
        return dict(zip(names, mixer.read(request, scores).weights.T, strict=True))

    trained, swapped, grown = mixer_of(a=1, b=1), mixer_of(b=1, a=1), mixer_of(new=1, a=1, b=1)
    weights(trained, "ab", True)
    swapped.load(trained.save())
    grown.load(trained.save())
    expected = weights(trained, "ab", False)["a"]
    assert_allclose(weights(swapped, "ba", False)["a"], expected, atol=1e-5)
    found = weights(grown, ["new", "a", "b"], False)
    assert_allclose(found["a"] / (found["a"] + found["b"]), expected, atol=0.02)


def test_learning_a_short_text_again_helps_on_other_text():
    def read(mixer, coins, learn):
        signals, ids = np.float32(coins)[:, None] / 8, np.arange(len(coins), dtype=np.int32)
        scores = [Scores(np.where(each, 0.5, 0.001)[:, None], signals) for each in (coins, ~coins)]
        return mixer.read(Read(np.int64([0]), np.int32([len(ids)]), ids, learn), scores).mixture

    found = []
    for passes in 0, 8:
        (mixer := mixer_of(a=1, b=1)).lessons = []
        read(mixer, COINS[:500], True)
        mixer.relearn(passes)
        found.append(np.log(read(mixer, COINS[500:], False)).mean())
        assert mixer.lessons is None
    assert found[1] > found[0] + 0.1
