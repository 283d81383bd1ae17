"""`--pretrained` as people use it."""

import math
import shutil
import sys
from types import SimpleNamespace

import pytest

from foreword import Client, InputError, Model
from foreword.workers.pretrained import weights
from tests.wire import PROSE, run, run_json
from tools.support.server import Server


def test_a_worker_scores_as_this_process_does_and_a_server_goes_on_from_it(tiny, tmp_path):
    flags = "--experts", "kn", "--pretrained", tiny, "--save", tmp_path
    figures = run_json("replay", "-", *flags, input=PROSE.encode())
    assert list(figures["experts"]) == ["kn", "pretrained"]
    assert figures["bits_per_byte"] < figures["experts"]["pretrained"]["bits_per_byte"]
    expected = Model(tmp_path).distribution("Assignment")
    with Server(tmp_path) as server, Client(server.endpoints["bind"], timeout=60) as client:
        best = client.predict("Assignment", k=1)["predictions"][0]
        assert best["probability"] == pytest.approx(max(expected.values()), rel=0.05)
        scores = client.feed("a new line\n", scores=True)["scores"]
        assert all(-200 < each < 0 for each in scores["experts"]["pretrained"])


@pytest.mark.parametrize("pretokenized", [True, False])
def test_a_trained_model_gains_and_loses_it(tiny, tmp_path, pretokenized):
    model, folder = Model(experts=["kn", "cache"], pretokenized=pretokenized), tmp_path / "model"
    model.learn(PROSE)
    model.save(tmp_path / "state")
    before = model.score("the target list")
    grown = Model(tmp_path / "state", pretrained=shutil.copytree(tiny, folder))
    assert grown.score("the target list") != before
    assert sum(grown.distribution("the").values()) == pytest.approx(1)
    grown.save(tmp_path / "state")
    shutil.rmtree(folder)
    with pytest.raises(InputError, match="neither a folder nor"):
        Model(tmp_path / "state")
    assert Model(tmp_path / "state", drop_experts=["pretrained"]).score("the target list") == before


def test_an_unknown_word_is_not_charged_for_its_spelling_twice(tiny):
    alone = Model(experts=["pretrained"], pretrained=tiny)
    spelt = alone.score("zorvath quux")
    alone.spelling = False
    assert spelt == pytest.approx(alone.score("zorvath quux"), abs=1e-3)
    assert -math.inf < spelt < 0


def test_it_follows_a_vocabulary_that_evicts(tiny):
    model = Model(experts=["kn"], pretrained=tiny, memory="1MB")
    model.learn(" ".join(f"w{i}" for i in range(1500)))
    assert len(model.distribution()) < 1400
    assert sum(model.distribution().values()) == pytest.approx(1)


def test_only_a_request_downloads(monkeypatch):
    pytest.importorskip("transformers")
    online = []

    def snapshot_download(name, local_files_only=False, **_):
        online.append(not local_files_only)
        raise OSError("no such model")

    monkeypatch.setitem(
        sys.modules, "huggingface_hub", SimpleNamespace(snapshot_download=snapshot_download)
    )
    with pytest.raises(InputError, match="is not on this machine"):
        weights.locate("some/model")
    assert not any(online)
    with pytest.raises(InputError, match="cannot be downloaded: no such model"):
        Model(pretrained="some/model")
    assert online[-1]


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(weights, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"foreword\[pretrained\]"):
        Model(pretrained="some/model")


def test_the_expert_needs_a_name():
    done = run("replay", "-", "--experts", "pretrained")
    assert (done.returncode, b"needs --pretrained NAME" in done.stderr) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "distilbert/distilgpt2"])
def test_a_real_model_knows_english_before_it_has_read_any(name):
    model = Model(pretrained=name, experts=["kn"], pretokenized=False)
    assert model.score("Thank you very much.") > model.score("Much you very thank.") + 4
    model.learn("We thank them. You know very well how much you did.")
    assert next(iter(model.distribution("Thank you very"))) == "much"
