"""`--memory` and `--half-life`: what is evicted, and that every promise outlives it."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from foreword import Model
from foreword.engine.alphabets.vocabulary import Vocabulary
from foreword.engine.config.budget import Budget, parse_size, parse_tokens
from foreword.engine.config.settings import Settings
from foreword.engine.core.batcher import Keep
from foreword.engine.core.engine import Engine
from foreword.engine.core.stream import Stream
from foreword.engine.experts import ngram_table
from foreword.protocol import trees
from foreword.protocol.errors import InputError
from foreword.protocol.messages import Forget
from tests.support import cuts, pieces, read_one, table_of, zipf

TINY = {"slots": 64, "width": 8, "hidden": 8, "noise": 8}
SMALL = Settings(
    ("kn", "cache", "fofe", "tfrbm"),
    recipes={"fofe": TINY | {"echo": 30, "rehearsals": 1}, "tfrbm": TINY},
    memory=10**6,
    half_life=4000,
)


def grams(table):
    rows, found = table.save()["rows"].tolist(), [()]
    for row in rows[1:]:
        found.append((*found[row[ngram_table.PREFIX]], row[ngram_table.WORD]))
    return dict(zip(found, rows, strict=True))


def drifting(length, seed=0):
    """Each thousand tokens have their own rare words."""
    ranks = np.random.default_rng(seed).zipf(1.15, length)
    return [
        "\n" if rank == 2 else f"w{rank}" if rank < 9 else f"w{rank}.{t // 1000}"
        for t, rank in enumerate(ranks.tolist())
    ]


def scores(engine, messages, streams=1):
    scored = []
    for i, words in enumerate(messages):
        Stream(engine, i % streams).read(words, Keep.ALL).then(scored.append)
    engine.drain()
    return np.vstack([np.column_stack([each.mixture, each.experts]) for each in scored])


@settings(max_examples=12)
@given(st.integers(0, 99), st.integers(1, 6), st.booleans(), st.sampled_from([1, 0.8]))
def test_a_full_table_stays_within_its_rows_and_whole(seed, order, restart, share):
    ids, table = zipf(seed, 6000, words=200), table_of(order, 2, restart, uniform=restart)
    budget = Budget(40_000 if order > 1 else 10_000, 1000)
    table.limit(budget.memory, budget.half_life, 2)
    for message in np.array_split(ids, 12):
        read_one(table, 0, message, learn=True)
        assert len(table) + 2 <= budget.rows(0)
        table.forget(Forget(ids[:0], share))
        before = table.predict(0).probs[:, 0]
        assert (before.sum(), before.min() > 0) == (pytest.approx(1), True)
        assert read_one(table, 0, ids[:1], False).probs[0, 0] == pytest.approx(before[ids[0]])
    held = grams(table)
    assert len(held) < (0.9 * budget.rows(0) if order == 1 else 1000)
    for gram, row in held.items():
        assert gram[1:] in held
        counts = [r[ngram_table.COUNT] for g, r in held.items() if g and g[:-1] == gram]
        classes = np.bincount(np.minimum(counts, 3).astype(int), minlength=4)[1:].tolist()
        assert row[ngram_table.TOTAL : ngram_table.LOST] == [
            sum(counts) + row[ngram_table.LOST],
            *classes,
        ]


def test_rare_and_old_n_grams_go_first():
    table = table_of(3, 3000, restart=False, uniform=True)
    table.limit(100_000, 0, 3000)
    noise = np.random.default_rng(0).integers(20, 3000, 1500)
    ids = np.int32([*[2, 3, 4] * 20, 5, 6, 7, *noise, 8, 9, 10])
    read_one(table, 0, ids, learn=True)
    held = grams(table)
    assert [gram in held for gram in [(2, 3, 4), (5, 6, 7), (8, 9, 10)]] == [True, False, True]


def test_eviction_leaves_the_probability_of_what_stays():
    ids, (whole, cut) = zipf(0, 8000, 300), (table_of(2, 2, False, True) for _ in "ab")
    for table in whole, cut:
        table.limit(10**8, 0, 2)
        read_one(table, 0, ids, learn=True)
    cut.limit(90_000, 0, 2)
    assert len(cut) < 0.8 * len(whole)
    common = np.argsort(-np.bincount(ids))[:2].astype(np.int32)
    a, b = (read_one(each, 9, common, False).probs[1] for each in (whole, cut))
    assert_allclose(a, b, rtol=0.03)


def test_a_half_life_halves_counts_and_follows_drift():
    def chance(**options):
        model = Model(experts=["kn"], order=2, **options)
        model.learn(["the cat"] * 4000 + ["the dog"] * 1000)
        return model.distribution("the")["dog"]

    assert chance() == pytest.approx(0.2, abs=0.01)
    # Three half-lives of dogs leave an eighth of the weight to the cats.
    assert chance(half_life=1000) == pytest.approx(7 / 8, abs=0.02)


@pytest.mark.parametrize("length", [6, 600])
def test_the_vocabulary_keeps_what_is_used_within_its_words_and_its_text(length):
    vocabulary, budget = Vocabulary(), Budget(10**6)
    vocabulary.limit(budget, np.ones(2))
    left = [word for n in range(3000) for word in ("the", f"{n:0{length}}")]
    while left:
        encoded, before = vocabulary.encode(left, learn=True), vocabulary.words.copy()
        assert [before[each] for each in encoded.ids] == left[: len(encoded.ids)]
        assert len(before) - 2 <= budget.words
        assert len("".join(before)) <= budget.text + length
        if encoded.filled:
            ids = vocabulary.evict_if_full()
            assert all(vocabulary.words[i] in ("", w) for i, w in zip(ids, before, strict=True))
        left = left[len(encoded.ids) :]
    assert vocabulary.ids(["the", "0" * length]).tolist() == [2, 0]
    assert f"{2999:0{length}}" in vocabulary


@pytest.fixture(scope="module")
def reference():
    words = drifting(9000)
    return words, scores(Engine(SMALL), [words])


@settings(max_examples=3)
@given(places=cuts, stop=st.integers(0, 9000))
def test_evictions_depend_neither_on_messages_nor_on_a_restart(reference, places, stop):
    (words, expected), first, saved = reference, Engine(SMALL), []
    before = scores(first, pieces(words[:stop], [23 * each for each in places]))
    first.save(saved.append)()
    first.drain()
    assert_array_equal(scores(first, [words[stop:]]), expected[stop:])  # The table was only lent.
    second = Engine(SMALL, None, trees.unpack(b"".join(trees.pack(saved[0]))))
    assert_array_equal(np.vstack([before, scores(second, [words[stop:]])]), expected)
    assert len(second.vocabulary) < len(set(words)) / 3


def test_streams_in_one_batch_are_cut_where_words_are_evicted():
    messages = pieces(drifting(5000), range(0, 5000, 37))
    gathering = Engine(SMALL)
    gathering.batch = 1024
    assert_array_equal(scores(gathering, messages, 3), scores(Engine(SMALL), messages, 3))


@pytest.mark.parametrize("slots", [64, 2000])
def test_the_mixture_sums_to_one_while_ids_are_recycled(slots):
    recipes = {name: recipe | {"slots": slots} for name, recipe in SMALL.recipes.items()}
    engine, heard = Engine(replace(SMALL, recipes=recipes)), []
    twice = [word for word in drifting(6000) for _ in "ab"]  # So that evicted words have slots.
    for words in pieces(twice, range(0, 12_000, 499)):
        scores(engine, [words or ["\n"]])
        Stream(engine, 0).predict(None).then(heard.append)
        engine.drain()
        assert heard[-1].probs.sum() == pytest.approx(1, abs=1e-5)
        newest = heard[-1].words[len(heard[-1].probs) - 1]
        expected = np.log(heard[-1].probs[-1])
        assert scores(engine, [[newest]])[0, 0] == pytest.approx(expected, abs=1e-4)


def test_memory_stops_growing():
    model, lines = Model(experts=["kn", "cache"], memory="2MB"), []
    for seed in range(6):
        lines.append(" ".join(drifting(30_000, seed)).replace("w", f"w{seed}"))
    model.learn(lines[0][:100])
    tracemalloc.start()
    try:
        model.learn(lines)
        model.score("")
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    # Room for rows is reserved twice over, but costs nothing until it is written.
    assert sum(trace.size for trace in snapshot.traces) < 2 * 2e6


def test_a_stored_model_takes_a_budget_and_gives_it_up(tmp_path):
    model = Model(experts=["kn", "cache"])
    model.learn(" ".join(drifting(30_000)))
    model.save(tmp_path)
    full = (len(model.distribution()), next(tmp_path.glob("snapshot*")).stat().st_size)
    (small := Model(tmp_path, memory="1MB")).save(tmp_path)
    assert len(Model(tmp_path).distribution()) < 1100 < full[0]
    assert sum(small.distribution("w1").values()) == pytest.approx(1)
    (free := Model(tmp_path, memory="none")).learn(" ".join(drifting(9000, 1)))
    assert len(free.distribution()) > 3000


def test_sizes():
    sizes = ["64MB", "64mb", "64 M", "1.5GiB", "2000000", "none"]
    assert list(map(parse_size, sizes)) == [*[64 * 10**6] * 3, 3 << 29, 2 * 10**6, 0]
    assert parse_tokens("2.5k") == 2500
    for bad in "", "0", "-1MB", "lots", "1e9", "64MBs", "9" * 400:
        with pytest.raises(InputError, match="--memory must be a size such as"):
            parse_size(bad)
    with pytest.raises(InputError, match="--memory must be from 1MB"):
        Settings(("kn",), memory=64)
    with pytest.raises(InputError, match="--half-life must be from 1000"):
        Settings(("kn",), half_life=5)
