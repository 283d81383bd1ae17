"""`replay --save` and `--load`."""

import signal
from contextlib import ExitStack

import pytest

from foreword import Client
from foreword.engine.cli import main
from tests.support import wait_until
from tests.wire import PROSE, replayed, run_json, start
from tools.support.server import Server

FAST = "--experts", "kn,cache"


def test_a_saved_state_goes_on_exactly_in_replay_and_in_the_server(tmp_path):
    state, cpu = tmp_path / "state", ("--device", "cpu")
    whole = [line["logprob"] for line in replayed(tmp_path, 3 * PROSE, "--order", 3, *cpu)]
    parts = replayed(tmp_path, PROSE, "--order", 3, "--save", state, *cpu)
    parts += replayed(tmp_path, PROSE, "--load", state, "--save", state, *cpu)
    with Server(state, *cpu) as server, Client(server.endpoints["bind"]) as client:
        last = client.feed(PROSE, scores=True)["scores"]["logprobs"]
        assert client.stats()["tokens"] == len(whole)
    assert [line["logprob"] for line in parts] + last == whole


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--save state", "state: holds a state already: add --load state"),
        ("--load state --order 4", "state: this model was made with --order 5"),
        ("--load state --experts kn", "made with --experts kn,cache,"),
        ("--load state --pretokenized", "made without --pretokenized"),
        ("--load state --vocab a.txt", "made without --vocab"),
        (f"--load state --scores state/log-{1:016}", "refusing to overwrite"),
        ("--load missing", "missing: cannot be opened as a state directory"),
        ("--load missing --save missing", "missing: cannot be opened"),
        ("--load .", "holds no snapshot"),
        ("--save a.txt", "a.txt: cannot be used as a state directory"),
        ("--save new --connect ipc://nobody", "--connect uses the server's model"),
    ],
)
def test_no_state_is_overwritten_or_misread(tmp_path, monkeypatch, capfd, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("some words\n")
    assert main(["replay", "a.txt", *FAST, "--save", "state"]) == 0
    before = {path: path.read_bytes() for path in (tmp_path / "state").glob("*-*")}
    assert main(["replay", "a.txt", *flags.split()]) == 1
    assert cause in capfd.readouterr().err
    assert {path: path.read_bytes() for path in (tmp_path / "state").glob("*-*")} == before


def test_a_closed_vocabulary_is_stored(tmp_path):
    (tmp_path / "words").write_text("a\nb\n")
    replayed(tmp_path, "a c\n", *FAST, "--vocab", tmp_path / "words", "--save", tmp_path / "s")
    for again in (), ("--vocab", tmp_path / "words"):
        lines = replayed(tmp_path, "b c\n", "--load", tmp_path / "s", *again)
        assert [line["unknown"] for line in lines] == [False, True, False]


def test_an_interrupt_saves_what_was_learnt(tmp_path):
    with ExitStack() as stack:
        scores = tmp_path / "so far"
        process = start(stack, "replay", "-", *FAST, "--scores", scores, "--save", tmp_path / "s")
        process.stdin.write(b"purple wombats\n")
        wait_until(lambda: scores.exists() and scores.read_text())
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert run_json("replay", "-", "--load", tmp_path / "s", input=b"wombats")["unknown_rate"] == 0
