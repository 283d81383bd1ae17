"""An expert from another package, for which `examples/skipgram` stands."""

import importlib
import json
import os
import tomllib
from dataclasses import make_dataclass, replace

import numpy as np
import pytest

from foreword import Client, ForewordError, InputError, Model
from foreword.experts import Scores
from foreword.testing import check_expert
from foreword.workers import registry
from foreword.workers.neural.settings import MODELS
from tests.support import ROOT, wait_until
from tests.wire import PROSE, replayed, run, run_json, start
from tools.support.server import ENVIRONMENT, Server

EXAMPLE = ROOT / "examples" / "skipgram"
BOTH = "--experts", "kn,skipgram"


@pytest.fixture(autouse=True)
def entry_points(tmp_path_factory, monkeypatch):
    """Put the example on the path with its entry point, as pip would. `.ci/run` uses pip itself."""
    site = tmp_path_factory.mktemp("site")
    (info := site / "foreword_skipgram-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: foreword-skipgram\nVersion: 1.0\n")
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = (f"{name} = {target}" for name, target in groups[registry.GROUP].items())
    (info / "entry_points.txt").write_text("\n".join([f"[{registry.GROUP}]", *lines]))
    paths = [str(site), str(EXAMPLE)]
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", os.pathsep.join([str(ROOT), *paths]))
    for path in paths:
        monkeypatch.syspath_prepend(path)
    registry._installed.cache_clear()
    yield info / "entry_points.txt"
    registry._installed.cache_clear()


@pytest.fixture
def example():
    return importlib.import_module("foreword_skipgram")


def test_the_example_is_short_and_keeps_the_contract():
    assert len((EXAMPLE / "foreword_skipgram.py").read_text().splitlines()) < 100
    check_expert("skipgram", {"distance": 3})


def test_the_contract_catches_broken_promises(example, monkeypatch):
    score = example.Skipgram.score

    def peeking(self, batch, learn):
        score(self, batch, learn)
        return score(self, batch, False)

    faults = [
        ("score", peeking, "scored before they are learnt"),
        ("score", lambda self, batch, _: score(self, batch, True), "fails"),
        ("close_stream", lambda *_: None, "copied and closed"),
        ("load", lambda *_: None, "a saved expert"),
        ("forget", lambda *_: None, "forgotten"),
    ]
    for method, broken, promise in faults:
        with monkeypatch.context() as patch:
            patch.setattr(example.Skipgram, method, broken)
            with pytest.raises(AssertionError, match=promise):
                check_expert("skipgram")


def test_replay_takes_its_settings_and_a_snapshot_goes_on_alike(tmp_path):
    (config := tmp_path / "c.toml").write_text("[far]\nmodel = 'skipgram'\ndistance = 5\nprior = 3")
    flags = *BOTH, "--add-experts", "far", "--config", config
    first, second = PROSE[:3000] + "\n", PROSE[3000:]
    whole = replayed(tmp_path, first + second, *flags)
    assert whole[-1]["experts"]["far"] != whole[-1]["experts"]["skipgram"]
    parts = replayed(tmp_path, first, *flags, "--save", tmp_path / "state")
    assert parts + replayed(tmp_path, second, "--load", tmp_path / "state") == whole


def test_train_counts_the_text_for_it(tmp_path):
    (text := tmp_path / "text").write_text(PROSE)
    flags = "--experts", "lbl,skipgram", "--passes", "1", "--save", tmp_path / "state"
    (other := tmp_path / "other").write_text(PROSE[: len(PROSE) // 2])
    trained = run("train", text, "--valid", other, *flags, "--json")
    valid = json.loads(trained.stdout)["valid"]["experts"]
    fresh = run_json("replay", other, "--experts", "skipgram")["experts"]
    assert valid["skipgram"]["perplexity"] < fresh["skipgram"]["perplexity"] / 2


def test_a_server_gains_it_recovers_it_and_lets_a_worker_run_it(tmp_path, stack):
    run_json("replay", "-", "--experts", "kn", "--save", tmp_path, input=PROSE.encode())
    flags = "--add-experts", "skipgram", "--workers", "tcp://127.0.0.1:*"
    with Server(tmp_path, *flags) as server, Client(server.endpoints["bind"], timeout=60) as client:
        client.feed(PROSE)
        expected = client.score("the target list")["scores"]
        assert list(expected["experts"]) == ["kn", "skipgram"]
        server.kill()
        server.start()
        assert client.score("the target list")["scores"] == expected
        start(stack, "worker", "--connect", server.endpoints["bind"], "--expert", "skipgram")

        def taken_over():
            worker = client.stats()["workers"]["skipgram"]
            return worker["remote"] and worker["state"] == "ready"

        wait_until(taken_over)
        assert client.score("the target list")["scores"] == expected


def test_a_state_opens_without_its_package_by_dropping_it(tmp_path, entry_points):
    model, plain = Model(experts=["kn", "skipgram"]), Model(experts=["kn"], spelling=True)
    for each in model, plain:
        each.learn(PROSE)
    model.save(tmp_path)
    entry_points.unlink()
    refused = run("replay", "-", "--load", tmp_path)
    assert (refused.returncode, b"package must be installed" in refused.stderr) == (1, True)
    registry._installed.cache_clear()
    rest = Model(tmp_path, drop_experts=["skipgram"], spelling=True)
    assert rest.score("the target list") == plain.score("the target list")


def test_a_state_of_another_version_of_the_expert_is_refused(tmp_path, example, monkeypatch):
    Model(experts=["skipgram"]).save(tmp_path)
    monkeypatch.setattr(example, "SPEC", replace(example.SPEC, version=2))
    with pytest.raises(InputError, match="saved by version 1 of its code, but version 2"):
        Model(tmp_path)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"distanse": 1}, "no setting 'distanse': choose from model, distance, prior"),
        ({"distance": "2"}, "'distance' must be a whole number"),
        ({"prior": float("nan")}, "'prior' must be a number"),
        ({"distance": 0}, "expert 'skipgram': 'distance' and 'prior' must be above 0"),
    ],
)
def test_a_bad_setting_is_named(given, problem):
    with pytest.raises(InputError, match=problem):
        registry.complete("skipgram", given)


@pytest.mark.parametrize(
    ("name", "given", "problem"),
    [
        ("fofe", {"alphas": []}, "'alphas' must be a list with a length from 1 to 8"),
        ("fofe", {"alphas": [0.5, 1]}, "each of 'alphas' must be a number from 0 to 0.999"),
        ("fofe", {"tied": 1}, "'tied' must be true or false"),
        ("tfrbm", {"rest": float("inf")}, "'rest' must be a number from -5 to 5"),
        ("pretrained", {"name": 7}, "'name' must be a string"),
        ("pretrained", {"window": 8}, "'window' must be a whole number from 32 to 131072"),
        ("pretrained", {"cache_mb": -1}, "'cache_mb' must be a whole number from 0 up"),
    ],
)
def test_a_built_in_setting_says_what_is_allowed(name, given, problem):
    with pytest.raises(InputError, match=f"^expert '{name}': {problem}$"):
        registry.complete(name, given)


def test_every_number_of_a_neural_expert_has_a_range():
    for model in MODELS:
        for key, default in registry.complete(model, {}).items():
            for value in (-(10**9), 10**9) if type(default) in (int, float) else ():
                with pytest.raises(InputError, match=rf"'{key}' must be .* from \S+ to \d"):
                    registry.complete(model, {key: value})


def test_a_setting_without_a_range_has_the_type_of_its_default(example, monkeypatch):
    loose = make_dataclass("Loose", [("sizes", "tuple[int]", (1, 2)), ("rate", int, 0.5)])
    monkeypatch.setattr(example, "SPEC", replace(example.SPEC, settings=loose))
    recipe = registry.complete("skipgram", {"sizes": [1, 2, 3], "rate": 0.25})
    assert recipe == {"model": "skipgram", "sizes": [1, 2, 3], "rate": 0.25}
    with pytest.raises(InputError, match=r"each of 'sizes' must be a whole number$"):
        registry.complete("skipgram", {"sizes": [0.5]})


def test_a_faulty_package_is_named_and_harms_no_other_model(entry_points, example, monkeypatch):
    entry_points.write_text(entry_points.read_text() + "\nbroken = no_such_module:SPEC")
    with pytest.raises(InputError, match=r"'broken' cannot be loaded.*no_such_module"):
        Model(experts=["broken"])
    assert Model(experts=["skipgram"]).score("a") < 0
    zeros = Scores(np.zeros((1, 1)), np.zeros((1, 1)))
    monkeypatch.setattr(example.Skipgram, "score", lambda *_: zeros)
    with pytest.raises(ForewordError, match="'skipgram' is faulty: its scores are not prob"):
        Model(experts=["skipgram"])
