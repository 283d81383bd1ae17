"""The `counts` expert, and the cache's column for line ends."""

import random
import textwrap

import numpy as np
import pytest

from foreword.engine.config.settings import Settings
from foreword.engine.core.checkpoint import learner_from, snapshot_of


def made(*experts, saved=None, **options):
    return learner_from(Settings(experts=experts, **options), saved)


def read(learner, text):
    """The tokens, and the mixture's probability of each."""
    parts = []
    learner.run(learner.read(learner.stream("text"), text, (), parts.append))
    learner.engine.drain()
    words = np.array([word for each in parts for word in each.tokens.words])
    return words, np.exp(np.concatenate([each.scored.mixture for each in parts]))


def random_words(count, seed=0):
    return " ".join(random.Random(seed).choices(["a", "to", "the", "from", "house"], k=count))


def test_plain_counts_help_where_a_text_repeats_itself():
    rng = random.Random(0)
    lines = [" ".join(map(str, rng.choices(range(300), k=30))) + "\n" for _ in range(150)]
    text = "".join(line * 2 for line in lines)
    alone, both = (read(made(*each), text)[1][-3000:] for each in (["kn"], ["kn", "counts"]))
    assert np.log(both).mean() > np.log(alone).mean() + 0.05


@pytest.mark.parametrize(("pretokenized", "least", "most"), [(False, 0.5, 1), (True, 0, 0.2)])
def test_line_ends_in_wrapped_raw_text_are_foreseen(pretokenized, least, most):
    learner = made("kn", "cache", pretokenized=pretokenized)
    words, probs = read(learner, textwrap.fill(random_words(8000), 50) + "\n")
    assert least < probs[words == "\n"][-100:-1].mean() < most


def test_line_lengths_are_kept_in_a_snapshot_even_within_a_line():
    text, learner = textwrap.fill(random_words(3000), 50) + "\n", made("kn", "cache")
    read(learner, text[:9020])
    twin = made("kn", "cache", saved=snapshot_of(learner))
    assert read(twin, text[9020:])[1].tolist() == read(learner, text[9020:])[1].tolist()
