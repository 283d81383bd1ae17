"""How the columns, the document and a transformer make one distribution."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foreword import InputError, Predictor
from foreword.engine.config.loader import Flags
from foreword.engine.core.checkpoint import open_learner, snapshot_of
from foreword.engine.storage.log import Record
from foreword.engine.suggest import gate
from foreword.engine.suggest.document import window
from foreword.engine.suggest.local_backend import LocalBackend, shared_model
from foreword.protocol import trees
from tests.engine.suggest.conftest import TEXT
from tests.engine.suggest.test_suggestions import texts
from tests.support import needs_trigram
from tests.wire import PROSE
from tests.workers.pretrained.conftest import make_model


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("tiny"))


def mixed(backend, before):
    handlers = backend.profile_handlers
    return backend.run(handlers.models("p").mix(handlers.profile("p").memory(), before))


@pytest.mark.parametrize("with_transformer", [False, True])
def test_the_mixture_is_a_distribution(built, tmp_path, request, with_transformer):
    pretrained = request.getfixturevalue("tiny") if with_transformer else None
    backend = LocalBackend(shared_model(built), ["en"], tmp_path, pretrained)
    backend.call("learn", profile="p", text="We met a quibbit, and we met a zorp.")
    backend.call("profile", profile="p", action="add", words=["plinthy"])
    for before in "", "We met a ", "So we met a grommit.\nAnd we met a ":
        columns, personal = mixed(backend, before)
        assert all(0.5 < each.sum() < 1 + 1e-4 for each in columns.base.values())
        assert all(each.sum() == pytest.approx(1) for each in columns.own.values())
        assert personal.probs.min() >= 0
        assert 0.5 < personal.probs.sum() <= 1
        assert sum(personal.weights.values()) == pytest.approx(1, abs=1e-3)
        assert ("pretrained" in personal.weights) == with_transformer
    assert {*columns.signals} <= {*gate.shipped("words").signals}, "run python -m tools.train_gate"


def test_the_gate_turns_from_a_starter_that_does_not_suit(tmp_path):
    backend = LocalBackend(None, ["en"], tmp_path)
    english = mixed(backend, "I think that we should go home now, and talk about it in the ")[1]
    german = mixed(backend, "Ich denke, wir sollten jetzt nach Hause gehen und morgen früh dann ")[
        1
    ]
    assert english.weights["starter"] > 0.7 > 0.5 > german.weights["starter"]


@pytest.mark.parametrize("text", ["Hi ", "thank ", "Hi Tom, ", "send me the "])
@needs_trigram
def test_the_last_word_is_not_offered_again(typist, text):
    assert text.split()[-1].strip(",").lower() not in map(str.lower, texts(typist, text))


def test_the_start_of_a_long_document_counts(typist):
    assert texts(typist, f"A quibbit came. {'And so it goes on. ' * 1500}The quib", 1) == [
        "quibbit"
    ]


def test_suggestions_do_not_depend_on_what_was_asked_before(built, tmp_path):
    state, text = shutil.copytree(built, tmp_path / "state"), TEXT[:700] + PROSE[:4000] + " We "
    typing = Predictor.open(state, language="en")
    for end in [*range(0, len(text), 150), len(text) - 20, len(text) - 60]:
        typing.suggest(text[:end] + " quibbit ")
    found, expected = (
        each.suggest(text, 50) for each in (typing, Predictor.open(state, language="en"))
    )
    assert [each.text for each in found] == [each.text for each in expected]
    np.testing.assert_allclose(*([s.probability for s in each] for each in (found, expected)), 1e-4)


def test_the_shared_model_reads_each_word_once_and_keeps_none_for_a_snapshot(monkeypatch):
    learner = open_learner(Flags({}).settings(), None)
    learner.run(learner.take(Record("a", PROSE[:3000])))
    before, read, real = trees.pack(snapshot_of(learner)), [], learner.engine.gather
    monkeypatch.setattr(learner.engine, "gather", lambda *args: (read.extend(args[1]), real(*args)))
    words, forecasts = learner.empty.context(PROSE[:600]), []
    for context in [*(words[:end] for end in range(len(words))), ["\n", *words[-21:-1]]]:
        learner.forecast(context).then(forecasts.append)
    learner.engine.drain()
    assert len(words) - 16 < len(read) <= len(words) + 16
    assert not np.allclose(forecasts[-1].probs, forecasts[-2].probs, 1e-3)
    assert [*map(bytes, trees.pack(snapshot_of(learner)))] == [*map(bytes, before)]


@given(st.text("ab \n。", max_size=200))
def test_a_window_is_the_end_of_the_text(text):
    found = window(text, 10, 50)
    assert text.endswith(found)
    assert found == text if len(text) <= 50 else 10 <= len(found) <= 50


def test_a_window_seldom_starts_anew():
    ends = [at for at in range(2000, len(PROSE)) if PROSE[at - 1] == " "][:1500]
    starts = {end - len(window(PROSE[:end], 400, 2000)) for end in ends}
    assert 1 < len(starts) < len(ends) / 50


def test_a_transformer_makes_one_pass_for_a_word_and_own_words_still_count(
    tiny, tmp_path, monkeypatch
):
    from foreword.workers.pretrained.transformer import Transformer

    predictor, passes, real = (
        Predictor.open(tmp_path, starter=False, pretrained=tiny),
        [],
        Transformer.after,
    )
    monkeypatch.setattr(
        Transformer, "after", lambda *args: (passes.append(args[1]), real(*args))[1]
    )
    predictor.learn("we met Zorvath")
    line = "a well-paid pilot doesn't know Zor"
    for end in range(len(line)):
        predictor.suggest(line[:end])
    assert len(passes) == len(line.split())
    assert texts(predictor, line, 1) == ["Zorvath"]
    predictor.forget("Zorvath")
    assert texts(predictor, line + "v") == []
    assert len(passes[-1]) < len(passes[-2])


def test_a_transformer_that_is_not_there_is_named(tmp_path):
    pytest.importorskip("transformers")
    with pytest.raises(InputError, match="neither a folder nor the name of a model"):
        Predictor.open(tmp_path, starter=False, pretrained="/no/such")


@pytest.mark.slow
def test_a_real_transformer_knows_what_a_trigram_cannot(tmp_path):
    predictor = Predictor.open(tmp_path, pretrained="HuggingFaceTB/SmolLM2-135M")
    assert "Paris" in texts(predictor, "As everyone knows, the capital of France is ")
