"""`foreword.Model`, as its users call it."""

import doctest
import math
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from foreword import ForewordError, InputError, Model
from foreword.engine import model as module
from tests.support import run_replay, strict_json

LINES = ["the cat sat", "the dog sat", "the cat ran", "a dog ran off"] * 60


@pytest.fixture(scope="module", params=[{"experts": "kn"}, {}, {"pretokenized": False}], ids=str)
def model(request):
    model = Model(**request.param)
    model.learn(LINES)
    return model


def test_the_example():
    assert doctest.testmod(module) == (0, 3)


def test_scores_are_those_of_the_distributions(model):
    words, scores = (
        ["the", "dog", "flew", "off", "</s>"],
        [*model.full_scores("the dog flew off\n")],
    )
    for t, (word, (log, _, unknown)) in enumerate(zip(words, scores, strict=True)):
        whole = model.distribution(" ".join(words[:t]))
        assert sum(whole.values()) == pytest.approx(1, abs=1e-5)
        if unknown and model.spelling:
            assert log < math.log10(whole["<unk>"]) - 4
        else:
            assert log == pytest.approx(math.log10(whole["<unk>" if unknown else word]), abs=1e-4)
    assert [each[1:] for each in scores] == [(2, 0), (3, 0), (1, 1), (1, 0), (2, 0)]
    total = model.score("the dog flew off")
    assert total == pytest.approx(sum(each[0] for each in scores))
    assert model.perplexity("the dog flew off") == pytest.approx(10 ** (-total / 5))
    assert model.score("the cat", bos=False) < model.score("the cat", eos=False)
    assert model.score("", bos=False, eos=False) == 0
    assert next(iter(model.distribution("the dog"))) == "sat"


def test_asking_changes_nothing_and_threads_take_turns(model):
    before = [model.score(line) for line in LINES[:4]]
    model.sample("zebra")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.score, LINES[:40])) == before * 10
    assert "zebra" not in model


def test_samples_follow_the_distribution():
    model = Model(experts=["kn"])
    model.learn(LINES)
    drawn = Counter(model.sample("the", max_words=1, seed=seed) for seed in range(600))
    assert drawn["cat"] / 600 == pytest.approx(model.distribution("the")["cat"], abs=0.05)
    assert model.sample("a", temperature=0) == "dog ran off"
    assert model.sample(seed=5, temperature=9) == model.sample(seed=5, temperature=9)
    assert model.score("<s> the cat </s>", False, False) == model.score("the cat")


def test_lines_may_come_in_any_form(tmp_path):
    def learnt(text):
        (model := Model(experts=["kn", "cache"], pretokenized=False)).learn(text)
        return model.distribution("the")

    (tmp_path / "a").write_bytes(("\ufeff" + "\r\n".join(LINES)).encode())
    with open(tmp_path / "a", encoding="utf-8", newline="") as file:
        assert learnt(file) == learnt(LINES) == learnt("\n".join(LINES) + "\n")


def test_a_saved_model_is_a_state_like_any_other(tmp_path):
    (first := Model(experts=["kn", "cache"])).learn(LINES)
    first.save(tmp_path)
    first.learn("the end")
    first.save(tmp_path)
    second = Model(tmp_path)
    assert second.distribution("the") == first.distribution("the")
    done = run_replay("--json", "--load", tmp_path, "--frozen", "-", input=b"the end\n")
    assert strict_json(done.stdout)["perplexity"] == pytest.approx(first.perplexity("the end"))
    second.save(tmp_path)
    with pytest.raises(InputError, match="has changed since"):
        first.save(tmp_path)
    with pytest.raises(InputError, match="another model's state"):
        Model(experts=["kn"]).save(tmp_path)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda _: Model("missing.arpa"), "missing.arpa: No such file"),
        (lambda _: Model(Path(__file__).parent), "holds no snapshot"),
        (lambda _: Model(preset="huge"), "'preset' must be one of"),
        (lambda _: Model(order="3"), "whole numbers"),
        (lambda _: Model(memory="plenty"), "must be a size"),
        (lambda _: Model(experts=["cache"]).export_arpa("x"), "comes from the expert 'kn'"),
        (lambda model: model.learn(Path("a.txt")), "lines such as those of an open file"),
        (lambda model: model.score(7), "must be a string or bytes, not int"),
        (lambda model: model.score(b"caf\xe9"), "not UTF-8"),
        (lambda _: Model(spelling="yes"), "True, False or None"),
        (lambda model: model.score("\ud800"), "lone surrogate"),
        (lambda model: model.sample(temperature=-1), "0 or more"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ForewordError, match=cause):
        call(Model(experts=["kn"]))


def test_lines_before_a_bad_one_are_learnt():
    model = Model(experts=["kn"])
    with pytest.raises(InputError):
        model.learn(["kept", None, "later"])
    assert ("kept" in model, "later" in model) == (True, False)


def test_a_mixture_charges_for_spelling_as_replay_does(tmp_path):
    (model := Model(experts=["kn", "cache"])).learn([*LINES, "the <unk> sat"])
    assert model.perplexity("xqzt vbnm") > 1000 * model.perplexity("a cat ran")
    assert model.score("the cats") > model.score("the xqztvb")
    model.save(tmp_path)
    for flag, model.spelling in ("--spelling", True), ("--no-spelling", False):
        command = "--json", "--load", tmp_path, "--frozen", flag, "-"
        replayed = strict_json(run_replay(*command, input=b"the cats\n").stdout)["perplexity"]
        # Without spelling, a model that has learnt <unk> takes unknown words for that.
        assert (replayed == pytest.approx(model.perplexity("the cats"))) == model.spelling


@pytest.mark.parametrize("spelling", [None, False, True])
def test_a_saved_model_scores_as_it_did(tmp_path, spelling):
    (model := Model(experts=["kn"], spelling=spelling)).learn(LINES)
    model.save(tmp_path)
    assert Model(tmp_path).score("the xqzvk") == model.score("the xqzvk")
    assert Model(tmp_path, spelling=False).spelling is False


def test_save_refuses_a_directory_that_another_model_has_rebuilt(tmp_path):
    first, second = Model(experts=["kn"]), Model(experts=["kn"])
    first.learn("alpha"), first.save(tmp_path / "m"), first.save(tmp_path / "m")
    opened = Model(tmp_path / "m")
    shutil.rmtree(tmp_path / "m")
    second.learn("beta"), second.save(tmp_path / "m"), second.save(tmp_path / "m")
    for model in first, opened:
        with pytest.raises(InputError, match="has changed since"):
            model.save(tmp_path / "m")
    assert "beta" in Model(tmp_path / "m")


def test_the_count_table_alone_charges_for_spelling_unless_told_not_to():
    plain, spelling = Model(experts=["kn"], spelling=False), Model(experts=["kn"])
    plain.learn(LINES), spelling.learn(LINES)
    assert plain.score("the cats") == plain.score("the xqztvb")
    assert plain.score("the cats") > spelling.score("the cats") > spelling.score("the xqztvb")
    assert plain.score("the cat") == spelling.score("the cat")


@pytest.mark.parametrize("pretokenized", [True, False])
def test_written_markers_and_bytes_mean_what_they_do_in_kenlm(pretokenized):
    bare, marked = (Model(experts=["kn"], pretokenized=pretokenized) for _ in range(2))
    bare.learn(LINES)
    marked.learn(f"<s> {each} </s>\r\n".encode() for each in LINES)
    for sentence in b"the cat", "<s> the cat </s>", "the cat </s> ", "<s>\tthe cat":
        assert marked.score(sentence) == bare.score("the cat")
    assert (b"cat" in marked, b"\xff" in marked) == (True, False)


def test_only_ascii_white_space_separates_words():
    (model := Model(experts=["kn"])).learn("10\xa0km\va\u3000b\fc\x1cd")
    assert {*model.distribution()} == {"<unk>", "</s>", "10\xa0km", "a\u3000b", "c\x1cd"}
