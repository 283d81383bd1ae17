"""`Model` where KenLM's module would be: batches, states, mapped files, pools and merging."""

import copy
import math
import multiprocessing
import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foreword as kenlm
from foreword import ForewordError, InputError, Model, State
from foreword.engine.cli import main
from foreword.engine.core.checkpoint import snapshot_of
from foreword.engine.experts import backoff_table, mapped
from foreword.engine.storage import files
from foreword.engine.storage.mapped_head import read_head
from foreword.engine.text.spans import codes_of, feed_in_bulk
from foreword.engine.text.tokenise import SplitTokeniser
from foreword.protocol import trees
from tests.engine.experts.test_arpa import FILE, sentences
from tests.support import ROOT, strict_json
from tools.support.server import ENVIRONMENT

TEXT, OTHER = sentences(1, 3000), sentences(2, 200, 80)
ODD = ["", " ", "<s> w3 w4 </s>", "w3 </s> w4", "w3 <s>", "\ufeffw3", "w3\nw4\r\n", b"w3 \xc3\xa9"]


@pytest.fixture(scope="module")
def arpa(tmp_path_factory):
    (counts := Model(experts=["kn"], order=4)).learn(TEXT)
    counts.export_arpa(path := tmp_path_factory.mktemp("kenlm") / "m.arpa")
    return path


@pytest.fixture(scope="module", params=["arpa", "kn", "mixture", "merged"])
def model(request, arpa):
    if request.param == "arpa":
        return Model(arpa)
    options = {"experts": ["kn"]} if request.param == "kn" else {"preset": "fast"}
    model = Model([arpa, arpa]) if request.param == "merged" else Model(**options)
    model.learn(TEXT)
    return model


@pytest.mark.parametrize(("bos", "eos"), [(True, True), (False, True), (True, False)])
@pytest.mark.parametrize("spelling", [False, True])
def test_a_batch_scores_each_sentence_as_if_alone(model, bos, eos, spelling, monkeypatch):
    monkeypatch.setattr(model, "spelling", spelling)
    for some in OTHER, ODD, []:
        alone = [model.score(each, bos, eos) for each in some]
        assert model.score_batch(iter(some), bos, eos).tolist() == pytest.approx(alone, abs=1e-4)


def test_a_file_alone_scores_as_the_engine_does(arpa, monkeypatch):
    quick, slow = Model(arpa), Model(arpa)
    monkeypatch.setattr(slow, "_fixed", None)
    for sentence in *OTHER, *ODD:
        ours, engines = (np.array([*each.full_scores(sentence)]) for each in (quick, slow))
        assert ours == pytest.approx(engines, abs=1e-5)
    for word in "w3", "w9999", "<s>", "</s>", "<unk>", "", "w3 w4", b"\xff":
        assert (word in quick) == (word in slow)


@pytest.mark.parametrize("bos", [True, False])
def test_states_score_a_sentence_word_by_word(model, bos):
    for sentence in OTHER[:8]:
        state, scores = State(), []
        (model.BeginSentenceWrite if bos else model.NullContextWrite)(state)
        for word in *sentence.split(), "</s>":
            before = copy.copy(state)
            scores.append(model.BaseFullScore(state, word, state))
            assert model.BaseScore(before, word.encode(), after := State()) == scores[-1].log_prob
            assert (after, hash(after)) == (state, hash(state))
        assert np.array(scores) == pytest.approx(
            np.array([*model.full_scores(sentence, bos)]), abs=1e-4
        )


def test_states_differ_only_while_their_words_matter(arpa):
    def after(words):
        model.BeginSentenceWrite(state := State())
        for word in words.split():
            model.BaseScore(state, word, state)
        return state

    model = kenlm.LanguageModel(os.fsencode(arpa), kenlm.Config())
    assert (model.path, model.order) == (os.fsencode(arpa), 4)
    assert after("w3 w4 w6 w7") == after("w8 w4 w6 w7") == copy.deepcopy(after("w4 w6 w7"))
    assert len({after(""), after("w3"), after("w4"), State()}) == 4


def test_a_state_outlasts_learning():
    (model := Model(experts=["kn"])).learn(OTHER)
    model.BeginSentenceWrite(state := State())
    before = model.BaseScore(state, "zebra", State())
    model.learn("zebra")
    assert model.BaseScore(state, "zebra", State()) == model.score("zebra", eos=False) > before


def test_a_converted_file_is_the_same_model_and_damage_is_named(arpa, tmp_path, capfd):
    path = tmp_path / "m"
    assert main(["convert", str(arpa), str(path)]) == 0
    text, converted = Model(arpa), Model(path)
    assert converted.score_batch(OTHER).tolist() == text.score_batch(OTHER).tolist()
    assert converted.distribution("w3") == text.distribution("w3")
    (tmp_path / "text").write_text("w3 w4\n")
    replay = ["replay", "--experts", "arpa", str(tmp_path / "text"), "--arpa"]
    assert main([*replay, str(arpa), "--save", str(tmp_path / "state")]) == 0
    assert main([*replay, str(path), "--load", str(tmp_path / "state")]) == 0
    whole = path.read_bytes()
    for data in whole[:-1], whole[:40] + b"x" + whole[41:], whole[:8192] + b"\7" + whole[8193:]:
        (tmp_path / "bad").write_bytes(data)
        with pytest.raises(ForewordError, match="bad: is damaged"):
            Model(tmp_path / "bad")


@pytest.mark.parametrize("version", [1, 2])
def test_damage_anywhere_in_a_converted_file_is_refused(arpa, tmp_path, version):
    path = tmp_path / "m"
    assert main(["convert", str(arpa), str(path)]) == 0
    with path.open("rb") as file:
        head, body = read_head(path, file), file.read()
    if version == 1:
        del head["checksum"]
    start = files.header(b"GRAM", 0, version) + files.checked(
        msgpack.packb(head).ljust(8160, b"\0")
    )
    path.write_bytes(start + body)
    assert Model(path).score("w3 w4") == Model(arpa).score("w3 w4")
    size = 128 if version == 1 else 1
    for at in range(0, len(body) - size, len(body) // 23):
        changed = bytes(size) if version == 1 else bytes([body[at] ^ 1])
        path.write_bytes(start + body[:at] + changed + body[at + size :])
        with pytest.raises(OSError, match="is damaged"):
            Model(path)


def test_a_model_that_cannot_be_read_raises_what_kenlm_raises(tmp_path):
    (tmp_path / "junk").write_text("no model")
    for name in "missing", "junk":
        with pytest.raises(OSError, match=name) as failure:
            Model(tmp_path / name)
        assert isinstance(failure.value, InputError)


@pytest.mark.parametrize("name", ["mapped-1", "mapped-2"])
def test_each_format_of_a_converted_file_opens(name):
    model = Model(ROOT / "tests" / "engine" / "storage" / name)
    assert model.score("a b") == pytest.approx(-0.2 - 0.05 - 0.75 - 0.125 - 0.5228787)
    markers = backoff_table.START, backoff_table.END, backoff_table.UNK
    assert codes_of(["<s>", "</s>", "<unk>"]).tolist() == [*markers]


def test_a_large_file_is_converted_once_and_again_if_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(mapped, "LARGE", 100)
    (path := tmp_path / "m.arpa").write_text(FILE)
    first = Model(path)
    with monkeypatch.context() as patch:
        patch.setattr(mapped, "read_arpa", None)
        assert Model(path).score("a") == copy.deepcopy(first).score("a") == first.score("a")
    path.write_text(FILE.replace("-0.2\t", "-0.25\t"))
    assert Model(path).score("a") == pytest.approx(first.score("a") - 0.05)
    with pytest.raises(InputError, match="has changed since"):
        copy.deepcopy(first)
    Model(path.rename(tmp_path / "other.arpa"))
    assert len([*tmp_path.glob("cache/foreword/arpa-*")]) == 1


def test_a_model_goes_to_a_pool_of_processes(arpa):
    (counts := Model(experts=["kn"])).learn(TEXT)
    models = Model(arpa), counts
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        scores = pool.map(partial(Model.score, sentence=OTHER[1]), models)
    assert scores == [each.score(OTHER[1]) for each in models]


def test_merged_models_beat_each_of_them_and_stay_as_they_were(tmp_path, capfd, monkeypatch):
    def topic(name, seed):
        return [each.replace("w", name) for each in sentences(seed, 3000)]

    monkeypatch.chdir(tmp_path)
    (first := Model(experts=["kn"])).learn(topic("a", 2))
    first.export_arpa("a.arpa")
    (second := Model(preset="fast")).learn(topic("b", 4))
    second.save("b")
    (tmp_path / "fit").write_text("\n".join(topic("b", 6) + topic("a", 8)[:30]))
    assert main(["merge", "a.arpa", "b", "--fit", "fit", "--save", "both", "--json"]) == 0
    a, b = strict_json(capfd.readouterr().out)["models"]
    assert b["weight"] > a["weight"]
    both, test = Model("both"), topic("a", 10)[:50] + topic("b", 12)[:50]
    assert sum(both.distribution("b3").values()) == pytest.approx(1, abs=1e-4)
    alone = [Model([each]) for each in ("a.arpa", "b")]
    for each in alone:
        each.learn(" ".join(both.distribution().keys() - {"</s>", "<unk>"}))
    assert both.score_batch(test).sum() > max(each.score_batch(test).sum() for each in alone)
    assert alone[0].score("a3 a4") == pytest.approx(first.score("a3 a4"), abs=1e-4)
    with pytest.raises(InputError, match="come only from"):
        Model(experts=["part1"])


@given(st.lists(st.text(" \n\t\x1cab\xa0é", max_size=12), max_size=5))
def test_text_in_bulk_has_the_same_tokens(pieces):
    plain, bulk = SplitTokeniser(), SplitTokeniser()
    for piece in pieces:
        expected, found = plain.feed(piece), feed_in_bulk(bulk, piece)
        assert ([*found.words], found.size, bulk.held) == (
            expected.words,
            expected.size,
            plain.held,
        )


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_learning_in_bulk_and_spelling_later_give_the_same_model(memory):
    lines = sentences(3, 20_000, 6000)
    bulk, stepwise = (Model(experts=["kn"], memory=memory, spelling=s) for s in (False, True))
    bulk.learn(lines)
    for start in range(0, len(lines), 20):
        stepwise.learn(lines[start : start + 20])
    (bulk := copy.deepcopy(bulk)).spelling = True
    assert bulk.score("w3 w123456") == stepwise.score("w3 w123456") < math.log10(1e-6)
    states = (snapshot_of(each._scorer.learner)["vocabulary"] for each in (bulk, stepwise))
    assert len({b"".join(trees.pack(each)) for each in states}) == 1


def example(name, *arguments, **more):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = [sys.executable] * name.endswith(".py") + [ROOT / "examples" / "scoring" / name]
    environment = ENVIRONMENT | {"PATH": path} | more
    return subprocess.check_output([*command, *arguments], env=environment, text=True).splitlines()


@pytest.fixture
def documents(tmp_path):
    (tmp_path / "good").write_text("call me today\nplease write to me\ncall them\n" * 5)
    (tmp_path / "docs").write_text('{"text": "me to call buy"}\n{"text": "please write to me"}\n')
    return tmp_path / "good", tmp_path / "docs"


def test_the_example_of_filtering(documents):
    (kept,) = map(strict_json, example("filter.sh", *documents, "5"))
    assert (kept["text"], kept["token_count"]) == ("please write to me", 5)


@pytest.mark.slow
def test_the_example_of_datasets(arpa, documents, tmp_path):
    pytest.importorskip("datasets")
    offline = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    first, _ = example("map_dataset.py", arpa, documents[1], **offline)
    assert first == f"{Model(arpa).score('me to call buy'):.4f}\t'me to call buy'"


@pytest.mark.skipif(not find_spec("pyctcdecode"), reason="needs pyctcdecode")
def test_the_example_of_dictation(documents):
    assert example("dictation.py", documents[0]) == ["call catrin today", "call katryn today"]
