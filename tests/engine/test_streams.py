"""`Model.stream`, for each alphabet."""

import gc
import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from foreword import InputError, Model, Predictor
from foreword.engine.core import quick_top
from foreword.engine.storage.directory import read_state
from tests.support import cuts, pieces, zipf
from tests.wire import PROSE, run_json

COUNTS = ["kn", "counts", "cache"]
ALPHABETS = {
    "ids": {"vocab_size": 50257},
    "bytes": {"vocab_size": 256},
    "split words": {},
    "raw words": {"pretokenized": False},
}
each_alphabet = pytest.mark.parametrize("alphabet", ALPHABETS)
each_model = pytest.mark.parametrize("experts", [COUNTS, None], ids=["counts", "default"])
seeds = st.integers(0, 999)


def tokens_of(alphabet, seed, length=150):
    """Tokens, each as `read` takes one. Ids 0 and 1 are among them."""
    ranks = (zipf(seed, length, 200) - 1).tolist()
    if "words" in alphabet:
        return [{0: "\n", 3: "; "}.get(rank, f"w{rank} ") for rank in ranks] + ["\n"]
    return [[rank * (1 if rank < 2 else 251) % ALPHABETS[alphabet]["vocab_size"]] for rank in ranks]


def joined(tokens):
    return "".join(tokens) if tokens and isinstance(tokens[0], str) else [t for (t,) in tokens]


def stream_of(alphabet, experts, **options):
    return Model(experts=experts, **ALPHABETS[alphabet], **options).stream()


@each_alphabet
@each_model
@settings(max_examples=4)
@given(seed=seeds)
def test_reading_token_by_token_gives_the_scores_of_reading_at_once(alphabet, experts, seed):
    tokens, single = tokens_of(alphabet, seed), stream_of(alphabet, experts)
    if alphabet == "raw words":  # There a space before a symbol is part of the symbol.
        tokens = [each.strip(" ") if each[0] == "w" else each for each in tokens]
        whole = stream_of(alphabet, experts).read(tokens)
    else:
        whole = stream_of(alphabet, experts).read(joined(tokens))
    assert len(whole) == len(tokens)
    assert_array_equal(np.concatenate([single.read(each) for each in tokens]), whole)


@each_alphabet
@each_model
@settings(max_examples=4)
@given(seed=seeds, places=cuts)
def test_a_fork_leaves_its_parents_scores_unchanged(alphabet, experts, seed, places):
    calm, forked = stream_of(alphabet, experts), stream_of(alphabet, experts)
    for part in filter(None, pieces(tokens_of(alphabet, seed), places)):
        with forked.fork() as trial:
            assert trial.predict(5) == forked.predict(5)
            trial.read(joined(tokens_of(alphabet, seed + 1, 30)))
            with trial.fork() as deeper:
                deeper.read(joined(part))
        assert_array_equal(forked.read(joined(part)), calm.read(joined(part)))


@pytest.mark.parametrize("pretokenized", [True, False])
@settings(max_examples=10)
@given(places=cuts)
def test_text_with_more_to_come_may_be_cut_anywhere(pretokenized, places):
    text, (whole, cut) = (
        PROSE[:400],
        (Model(experts=COUNTS, pretokenized=pretokenized) for _ in "ab"),
    )
    stream = cut.stream()
    parts = [stream.read(each, more=True) for each in pieces(text, places)]
    assert_array_equal(np.concatenate([*parts, stream.read("")]), whole.stream().read(text))


@pytest.mark.parametrize("parts", [["one ", "two ", "three"], ["one", " two", " three"]])
def test_a_space_between_two_reads_is_no_token(parts):
    stream = stream_of("raw words", COUNTS)
    expected = stream_of("raw words", COUNTS).read("one two three")
    assert_array_equal(np.concatenate([stream.read(each) for each in parts]), expected)


@each_alphabet
@each_model
def test_a_prediction_sums_to_one_and_is_the_next_score(alphabet, experts):
    stream = stream_of(alphabet, experts)
    for part in np.array_split(np.array(tokens_of(alphabet, 0, 600), object), 6):
        everything = stream.predict(None)
        assert math.fsum(p for _, p in everything) == pytest.approx(1, abs=1e-9)
        assert [p for _, p in everything] == sorted((p for _, p in everything), reverse=True)
        for token, probability in everything[:3] + everything[-3:]:
            if token != "<unknown word>":
                assert stream.fork().read([token]) == pytest.approx(np.log(probability), abs=1e-4)
        stream.read(joined(part.tolist()))


def test_a_new_model_of_ids_favours_none():
    probs = [p for _, p in Model(vocab_size=1000).stream().predict(None)]
    assert_allclose(probs, 1e-3, rtol=0.5)


@pytest.mark.parametrize("experts", [COUNTS, ["kn"], ["kn", "cache"]])
@pytest.mark.parametrize(
    ("options", "draw"),
    [
        ({"vocab_size": 5000, "order": 4}, lambda rng: int(rng.paretovariate(0.3)) % 5000),
        ({"vocab_size": 300, "order": 3}, lambda rng: rng.randrange(300)),  # Many ties.
        ({"vocab_size": 3}, lambda rng: rng.randrange(3)),
        ({"memory": "1MB", "pretokenized": False}, lambda rng: f"w{int(rng.paretovariate(0.2))}"),
    ],
    ids=["skewed", "flat", "tiny", "evicting"],
)
def test_the_quick_best_are_the_best_of_all(experts, options, draw, monkeypatch):
    rng, model, answers = random.Random(0), Model(experts=experts, **options), []

    def top(*arrays, kernel=quick_top.top):
        answers.append(len((found := kernel(*arrays))[0]) > 0)
        return found

    monkeypatch.setattr(quick_top, "top", top)
    streams = model.stream(), model.stream()
    for step in range(300):
        stream, k = rng.choice(streams), rng.choice([1, 2, 3 if step % 2 else 20])
        best, expected = stream.predict(k), stream.predict(None)[:k]
        assert [p for _, p in best] == pytest.approx([p for _, p in expected], rel=1e-9)
        assert len({token for token, _ in best}) == len(expected)
        known = dict(stream.predict(None))
        assert [known[token] for token, _ in best] == pytest.approx([p for _, p in best], rel=1e-9)
        stream.read([draw(rng) for _ in range(rng.choice([1, 1, 3, 300]))])
    assert sum(answers) > 0.7 * len(answers) > 0


def test_a_fork_remembers_what_it_reads_and_nothing_else_does(tmp_path):
    model, phrase = Model(vocab_size=1000, experts=["cache"]), [*range(900, 920)]
    model.stream().read(np.tile(np.arange(50), 20))
    before = model.stream().predict(None)
    for private in model.stream().fork(), model.stream(learn=False):
        assert private.read(phrase).sum() < private.read(phrase).sum() - 20
        assert model.stream().predict(None) == before
    model.save(tmp_path)
    tree = read_state(tmp_path).tree
    assert tree["experts"]["cache"]["streams"] == tree["mixer"]["streams"] == []
    assert Model(tmp_path).stream().predict(None) == before


@pytest.mark.parametrize(
    "bad",
    [
        [1, 2, 10],
        [*[1] * 40_000, 10],
        [1, -1],
        [1, 2**32 + 1],
        [1, 2**70],
        [1.0],
        [True],
        [[1]],
        "1",
        ["a"],
        1,
        None,
    ],
    ids=lambda bad: repr(bad)[-20:],
)
def test_bad_ids_are_named_and_none_of_that_call_is_learnt(bad):
    stream = Model(vocab_size=10, experts=COUNTS).stream()
    before = stream.predict(None)
    with pytest.raises(InputError, match=r"outside this model's alphabet|as ids|not text"):
        stream.read(bad)
    assert stream.predict(None) == before


def test_ids_may_come_in_any_form():
    forms = [b"abca", bytearray(b"abca"), [97, 98, 99, 97], np.uint64([97, 98, 99, 97]), "abca"]
    scores = [stream_of("bytes", COUNTS).read(each).tolist() for each in forms]
    assert scores == scores[:1] * len(forms)
    assert stream_of("bytes", COUNTS).read([]).shape == (0,)


def test_what_needs_words_says_so(tmp_path):
    model = Model(vocab_size=10, experts=COUNTS)
    model.save(tmp_path)
    for call in (
        lambda: model.score("a"),
        lambda: model.learn("a"),
        lambda: Predictor.open(tmp_path),
        lambda: Model(tmp_path, vocab_size=11),
        lambda: Model(vocab_size=10, pretokenized=True),
        lambda: Model(experts=COUNTS).stream().read([1]),
    ):
        with pytest.raises(InputError, match="token ids"):
            call()


def test_a_stream_ends_no_sentence_and_teaches_the_models_other_methods():
    model = Model(experts=COUNTS)
    with model.stream() as stream:
        assert len(stream.read("the cat sat\nthe cat sat\nthe cat")) == 10
        assert stream.predict(1)[0][0] == "sat"
    assert model.sample("the", temperature=0) == "cat sat"
    with pytest.raises(InputError, match="closed"):
        stream.read("more")


def test_a_states_masks_hold_across_reads(tmp_path):
    flags = "--experts", "kn", "--mask", r"pin \d+", "--save", tmp_path
    run_json("replay", "-", *flags, input=b"hello\n")
    with (model := Model(tmp_path)).stream() as stream:
        for part in "my ", "pin ", "4711", " is safe":
            stream.read(part)
    assert ("4711" in model, "safe" in model) == (False, True)


def test_streams_that_nobody_closes_do_not_pile_up():
    stream = stream_of("bytes", COUNTS)
    stream.read(b"abc" * 2000)
    for _ in range(500):
        stream.fork()
    gc.collect()
    assert len(stream._text.engine.experts.caches._windows.pages) < 10 * 64
