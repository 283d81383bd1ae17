"""Each preset's perplexity on a small seeded text. A change that moves one must say so here."""

import random
from itertools import accumulate, product

import pytest

from foreword import Model
from tests.wire import run_json

PINNED = {
    "fast": {"kn": 36.907, "counts": 49.12, "cache": 49.088, "fofe": 74.415, "mixture": 36.308},
    "balanced": {
        "kn": 36.907,
        "counts": 51.354,
        "cache": 50.612,
        "fofe": 66.654,
        "tfrbm": 49.359,
        "mixture": 36.007,
    },
    "best": {
        "kn": 36.907,
        "counts": 49.684,
        "cache": 49.99,
        "fofe": 52.975,
        "tfrbm": 45.483,
        "rnn": 44.012,
        "mixture": 35.257,
    },
}


def seeded_text():
    """Some 6,000 tokens, in which each word has a few usual followers."""
    draw = random.Random(0).random  # Its sequence is the same in every release of Python.
    words = ["".join(each) for each in product("bdklmst", "aeiou", "lnrs", ["", "a", "et"])]
    ranks = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    text, word = "", 0
    for _ in range(5000):
        if draw() < 0.6:
            word = (7 * word + int(3 * draw())) % 60
        else:
            target = draw() * ranks[-1]
            word = sum(each < target for each in ranks)
        text += words[word] + [".\n", ", ", *" " * 8][int(10 * draw())]
    return text


@pytest.mark.parametrize("preset", PINNED)
def test_a_preset_keeps_its_perplexity(preset):
    flags = "--preset", *preset.split(), "--device", "cpu"
    result = run_json("replay", "-", *flags, input=seeded_text().encode())
    found = {name: each["perplexity"] for name, each in result["experts"].items()}
    # Other processors round differently, which moves the neural experts a little.
    assert found | {"mixture": result["perplexity"]} == pytest.approx(PINNED[preset], rel=5e-4)


@pytest.mark.parametrize(
    ("options", "known", "score", "best"),
    [
        (
            {},
            18028,
            -496.01,
            {"w350": 0.15879, "<unk>": 0.11658, "w352": 0.0658, "</s>": 0.06092, "w351": 0.05872},
        ),
        (
            {"pretokenized": False, "memory": "8MB"},
            7627,
            -488.6,
            {"w350": 0.23304, "<unk>": 0.1949, "w352": 0.10564, "</s>": 0.08362, "w351": 0.06125},
        ),
    ],
    ids=["more words than slots", "with eviction"],
)
def test_the_default_keeps_its_predictions_among_many_words(options, known, score, best):
    draw, text, word = random.Random(1).random, "", 0
    for _ in range(60_000):
        word = (7 * word + int(3 * draw())) % 900 if draw() < 0.4 else int(40_000 * draw() ** 3)
        text += f"w{word}" + ("\n" if draw() < 0.1 else " ")
    (model := Model(**options)).learn(text)
    found = model.distribution("w7 w50")
    # Rounding grows over so many steps: other BLAS kernels or threads move the score by up to
    # 0.6%, and these probabilities by up to 7%.
    assert (len(found), model.score(text[-2000:])) == (known, pytest.approx(score, rel=0.012))
    assert dict([*found.items()][:5]) == pytest.approx(best, rel=0.12)
