"""States that earlier releases wrote. These files and figures never change.

format-1 has all four experts, the neural ones tiny, and was taught made-up sentences.
format-1-bounded has an ARPA expert, a half-life and a memory limit, and has evicted words both
before its snapshot and in its log.
format-2 is format-1 after it gained `lbl`, lost `cache` and learnt a few lines.
format-3 has a mask for numbers, and was saved by a `Model` without spelling.
format-4 is a server of bytes that was killed with ids in its log, and has a named stream's spool.
format-5 is a cluster of two that was killed after exchanging weights, and a drafter's tenant.
released-* were written by those commits: a preset with tiny nets and a profile, and a merged model.
"""

import lzma
import tarfile
from pathlib import Path

import pytest

from foreword import Client, Drafter, InputError, Model, Predictor
from foreword.engine.config.settings import Settings
from foreword.engine.core.checkpoint import learner_from, restored, snapshot_of
from foreword.protocol.connection import Connection
from tests.support import wait_until
from tools.support.server import Server


def unpack(name, folder):
    for packed in Path(__file__).with_name(name).iterdir():
        (folder / packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))


def sums(scores):
    columns = scores["experts"] | {"mixture": scores["logprobs"]}
    return {name: sum(column) for name, column in columns.items()}


def test_format_1_opens_whole(tmp_path):
    unpack("format-1", tmp_path)
    with Server(tmp_path) as server, Client(server.endpoints["bind"]) as client:
        wait_until(lambda: client.stats()["since_start"]["tokens"])
        stats = client.stats()
        assert (stats["tokens"], stats["vocabulary"], stats["streams"]) == (1487, 18, 3)
        assert (stats["records"], stats["settings"]["order"]) == (8, 4)
        resent = Connection(server.endpoints["bind"], 10)
        assert resent.send("feed", text="t sat", producer="p", seq=2).result()["duplicate"]
        resent.close()
        scores = client.feed(" on a roof\n", stream="notes", scores=True)["scores"]
    assert "".join(scores["tokens"]) == "the cat sat on a roof\n"
    assert sums(scores) == pytest.approx(
        {"kn": -10.278, "cache": -30.577, "fofe": -17.58, "tfrbm": -18.117, "mixture": -12.353},
        abs=0.01,
    )


def test_format_1_with_a_budget_opens_whole(tmp_path):
    unpack("format-1-bounded", tmp_path)
    with Server(tmp_path) as server, Client(server.endpoints["bind"]) as client:
        stats = client.stats()
        assert (stats["tokens"], stats["vocabulary"], stats["ngrams"]) == (3123, 894, 3628)
        assert (stats["settings"]["memory"], stats["settings"]["half_life"]) == (10**6, 4000)
        scores = client.feed(" on a roof 1290 7\n", stream="notes", scores=True)["scores"]
    assert scores["tokens"] == ["sat", "on", "a", "roof", "1290", "7", "</s>"]
    assert sums(scores) == pytest.approx(
        {"kn": -45.194, "cache": -47.994, "arpa": -41.526, "fofe": -62.952, "mixture": -47.023},
        abs=0.01,
    )


def test_format_1_can_gain_and_lose_experts_and_keeps_the_others(tmp_path):
    unpack("format-1", tmp_path)
    flags = "--add-experts", "lbl", "--drop-experts", "cache"
    with Server(tmp_path, *flags) as server, Client(server.endpoints["bind"]) as client:
        wait_until(lambda: client.stats()["since_start"]["tokens"])
    with Server(tmp_path) as server, Client(server.endpoints["bind"]) as client:
        wait_until(lambda: client.stats()["tokens"] == 1487)
        found = sums(client.feed(" on a roof\n", stream="notes", scores=True)["scores"])
    assert list(found) == ["kn", "fofe", "tfrbm", "lbl", "mixture"]
    assert [found["kn"], found["fofe"]] == pytest.approx([-10.278, -17.58], abs=0.01)


def test_format_2_opens_whole(tmp_path):
    unpack("format-2", tmp_path)
    model = Model(tmp_path)
    assert model.score("the cat sat on a roof") == pytest.approx(-2.706, abs=0.005)


def test_format_3_opens_whole(tmp_path):
    unpack("format-3", tmp_path)
    assert Model(tmp_path).score("the bird sat at 12") == pytest.approx(-3.343, abs=0.005)


def test_format_4_opens_whole(tmp_path):
    unpack("format-4", tmp_path)
    with Server(tmp_path) as server, Client(server.endpoints["bind"]) as client:
        wait_until(lambda: client.stats()["tokens"] == 70)
        assert client.feed("", stream="piped")["position"] == 8
        assert client.stream("ids").predict(1) == [(0, pytest.approx(0.994, abs=0.005))]


def test_format_5_opens_whole(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-5.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    assert Model(tmp_path).score("the last words") == pytest.approx(-3.311, abs=0.01)
    with Server(tmp_path) as server, Client(server.endpoints["bind"]) as client:
        assert client.stats()["tokens"] == 18208
    with Drafter.open(tmp_path, 20, tenant="ann") as drafter, drafter.request([]) as request:
        assert request.draft(3) == [3, 1, 4]


@pytest.mark.parametrize(
    ("commit", "name", "spelling", "expected"),
    [
        ("ee1a52b", "tiny", False, [-7.9136, -10.0601]),
        ("1768bc1", "tiny", True, [-39.7169, -21.9992]),
        ("1768bc1", "merged", False, [-2.5329, -10.5401]),
    ],
)
def test_what_a_release_stored_scores_as_it_did_then(tmp_path, commit, name, spelling, expected):
    with tarfile.open(Path(__file__).with_name(f"released-{commit}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    state, options = tmp_path / name, {"preset": "balanced"} if name == "tiny" else {}
    for _ in "as it was stored", "saved again":
        model = Model(state, spelling=spelling, **options)
        scores = model.score_batch(["the bird sat on a log", "bal bel, dan zzz."])
        assert scores == pytest.approx(expected, abs=0.001)
        model.save(state)
    if name == "tiny":
        with Predictor.open(state, profile="ann", starter=False) as predictor:
            assert predictor.suggest("Quillon met Z")[0].text == "Zarathin"
            assert ("Brontavia" in predictor.words(), predictor.blocked()) == (True, ["bal"])


def test_a_nested_model_is_refused_if_an_expert_has_another_version():
    tree = snapshot_of(learner_from(Settings(("kn", "fofe")), None))
    with pytest.raises(InputError, match="'fofe' was saved by version 2"):
        restored(tree | {"versions": {"fofe": 2}})
