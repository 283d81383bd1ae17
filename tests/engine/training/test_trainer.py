"""`foreword train` and `export`, and callers' own tags, through the commands."""

import random
import shutil
import signal
from contextlib import ExitStack

import numpy as np
import pytest

from foreword import Client, InputError, Refused
from foreword.engine.storage.directory import read_state
from foreword.protocol import trees
from tests.support import strict_json
from tests.wire import replayed, run, run_json, start
from tools.support.server import Server

CONFIG = """
experts = ["kn", "cache", "fofe"]
pretokenized = true
[fofe]
slots = 64
width = 16
hidden = 16
objective = "sampled"
pos = "fofe-mono"
"""


def sentences(seed, count):
    rng, animals = random.Random(seed), ["cat", "dog", "hen", "fox"]
    pairs = ((rng.choice(animals), rng.choice(["saw", "met", "bit"])) for _ in range(count))
    return "".join(f"the {animal} {verb} a {animal}\n" for animal, verb in pairs)


def tagged(text, verb="VBD"):
    tags = "DT", "NN", verb, "DT", "NN"
    lines = (zip(line.split(), tags, strict=True) for line in text.splitlines())
    return "\n".join("".join(f"{word}\t{tag}\n" for word, tag in line) for line in lines)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    files = {"c.toml": CONFIG, "text": sentences(0, 3000), "tags": tagged(sentences(0, 9))}
    for name, text in (files | {"valid": sentences(1, 200) + "a zebra\n"}).items():
        (folder / name).write_text(text)
    return folder


def command(folder, state, *flags):
    model = "--config", folder / "c.toml", "--tagger", folder / "tags", "--device", "cpu"
    files = folder / "text", "--valid", folder / "valid", "--save", folder / state
    return "train", *files, *model, "--passes", 4, "--dropout", 0.05, *flags


@pytest.fixture(scope="module")
def trained(folder):
    done = run(*command(folder, "state"))
    assert (done.returncode, done.stderr.count(b"foreword: pass ")) == (0, 4), done.stderr
    assert b"mixture" in done.stdout
    return folder / "state"


def model(state):
    tree = read_state(state).tree
    return b"".join(trees.pack({key: tree[key] for key in ("experts", "mixer", "vocabulary")}))


def test_it_learns_the_text_and_goes_on_learning_but_keeps_no_validation_text(folder, trained):
    text = sentences(2, 50) + "a zebra\n" * 200
    rows = replayed(folder, text, "--load", trained, "--device", "cpu")
    net = np.array([row["experts"]["fofe"] for row in rows])
    assert 1.5 < np.exp(-net[:300].mean()) < 2.1  # From 1.51 if it knew the rule; a unigram has 9.
    assert rows[301]["unknown"]
    assert net[-30:].mean() > net[303:333].mean() + 0.5
    assert read_state(trained).tree["mixer"]["output"].any()


def test_an_interrupted_run_goes_on_to_the_same_model_however_the_text_is_stored(folder, trained):
    text = "\ufeff" + (folder / "text").read_text().replace("\n", "\r\n").rstrip()
    (folder / "windows").write_bytes(text.encode())
    with ExitStack() as stack:
        process = start(stack, "train", folder / "windows", *command(folder, "resumed")[2:])
        assert b"pass 1 of 4" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert run(*command(folder, "resumed")).returncode == 0
    assert model(folder / "resumed") == model(trained)


def test_a_pass_that_harms_is_undone_and_ends_the_run(folder):
    (folder / "other").write_text("cat the a saw\n" * 50)
    flags = "--valid", folder / "other", "--passes", 9, "--patience", 1, "--json"
    result = strict_json(run(*command(folder, "stopped", *flags)).stdout)
    scores = [each["perplexity"]["fofe"] for each in result["passes"]]
    assert len(scores) < 9
    kept = run_json("replay", "--load", folder / "stopped", "--frozen", folder / "other")
    assert scores[-1] > min(scores) == pytest.approx(kept["experts"]["fofe"]["perplexity"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--passes", 5], "was trained with --passes 4"),
        (["--valid", "c.toml"], "was trained on other text"),
        (["--valid", "text"], "must be other text"),
        (["--rate", "nan"], "--rate must be from"),
        (["--experts", "kn"], "--tagger needs an expert that uses tags"),
    ],
)
def test_what_cannot_be_done_is_refused_and_harms_nothing(folder, trained, flags, cause):
    before, done = model(trained), run(*command(folder, "state", *flags), cwd=folder)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert cause in done.stderr.decode()
    assert model(trained) == before


def test_vectors_are_in_word2vec_form_and_alike_for_like_words(folder, trained):
    assert run("export", trained, "--vectors", folder / "v").returncode == 0
    header, *lines = (folder / "v").read_text().splitlines()
    vectors = {word: np.float32(row) for word, *row in (line.split(" ") for line in lines)}
    assert (header, len(vectors), {*map(len, vectors.values())}) == ("10 16", 10, {16})
    assert vectors["saw"] @ vectors["met"] > vectors["saw"] @ vectors["</s>"]
    assert (
        b"from a neural expert: fofe"
        in run("export", trained, "--vectors", folder / "v", "--expert", "kn").stderr
    )


def test_callers_tags_reach_the_net_in_replay_and_in_a_server_that_is_killed(folder, trained):
    text, state = sentences(3, 2), shutil.copytree(trained, folder / "served")
    rows = replayed(folder, tagged(text, "UH"), "--tagged", "--load", trained, "--device", "cpu")
    first, second = ([*line.split(), "\n"] for line in text.splitlines())
    tags = ["DT", "", "UH", "DT", "NN", ""]
    with (
        Server(state, "--device", "cpu") as server,
        Client(server.endpoints["bind"], timeout=60) as client,
    ):
        own, given = (client.score(first, tags=each)["scores"]["logprobs"] for each in (None, tags))
        assert own[:3] == given[:3]
        assert own[3] != given[3]
        assert client.predict(first[:3], tags=tags[:3], k=1)["predictions"] == [
            {"token": "a", "probability": pytest.approx(np.exp(given[3]))}
        ]
        client.feed(first, tags=tags)
        server.kill()
        server.start()
        scores = client.feed(second, tags=tags, scores=True)["scores"]
        assert scores["logprobs"] == [row["logprob"] for row in rows[6:]]
        for bad in ["DT"], ["NOUN"] * 6:
            with pytest.raises(Refused, match="'tags' must"):
                client.feed(first, tags=bad)
        with pytest.raises(InputError, match="list of tokens"):
            client.feed(text, tags=tags)
    assert b"training cannot go on from" in run(*command(folder, "served")).stderr
