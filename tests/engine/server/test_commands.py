"""The commands that talk to a server, the README's example and the Node client."""

import logging
import math
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from foreword.engine.commands.watch_server import lines
from tests.support import ROOT, strict_json, wait_until
from tests.wire import PROSE, learnt, run, run_json, start
from tools.support.server import ENVIRONMENT, FOREWORD

STAMP = r"^\d\d:\d\d"


def at(server):
    return "--connect", server.endpoints["bind"]


def test_send_passes_lines_on_as_they_come(serve, stack):
    server, _ = serve()
    send = start(stack, "send", *at(server), "--json")
    send.stdin.write("\ufeffone\r\ntw".encode())
    wait_until(lambda: learnt(server) == ["one\n"])
    out, err = send.communicate(b"o", timeout=60)
    assert (send.returncode, err, learnt(server)) == (0, b"", ["one\n", "two\n"])
    assert strict_json(out) == {"stream": "default", "lines": 2, "bytes": 8}
    assert run_json("send", *at(server))["lines"] == 0

    send = start(stack, "send", *at(server), "--timeout", 1)
    send.stdin.write(b"three\n")
    wait_until(lambda: len(learnt(server)) == 3)
    server.kill()
    send.stdin.write(b"four\n")
    assert send.wait(60) == 1
    assert re.fullmatch(
        r"foreword: .*no answer.*acknowledged before this: [01]\)\n", send.stderr.read().decode()
    )


@pytest.mark.parametrize("command", ["send", "predict", "score x", "stats", "watch", "replay -"])
def test_no_command_hangs_without_a_server(command, tmp_path):
    done = run(*command.split(), "--connect", f"ipc://{tmp_path}/nobody", "--timeout", 0.2)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1)
    assert b"no answer for 0.2 seconds" in done.stderr


def test_predict_score_and_stats_for_people_and_for_programs(shared):
    run("send", *at(shared), input=b"the cat sat on \x1b[2J\n" * 9)
    assert re.match(r" *\d+\.\d% +sat\n", run("predict", "the", "cat", *at(shared)).stdout.decode())
    assert run_json("predict", "the cat", "-k", 1, *at(shared))["predictions"][0]["token"] == "sat"
    result = run_json("score", "the cat flew", *at(shared))
    assert result == run_json("score", *at(shared), input=b"the cat flew\r\n")
    assert [each["unknown"] for each in result["scores"]] == [False, False, True, False]
    assert result["perplexity"] == pytest.approx(
        math.exp(-sum(each["logprob"] for each in result["scores"]) / 4)
    )
    assert re.search(rb"^tokens +72$", run("stats", *at(shared)).stdout, re.MULTILINE)
    assert run_json("snapshot", *at(shared))["tokens"] == 72
    for command in "predict", "score":
        out = run(command, "on \x1b" if command == "score" else "sat on", *at(shared)).stdout
        assert (b"\x1b" in out, rb"\x1b" in out) == (False, True)


def test_closed_and_full_standard_streams_get_no_traceback(shared):
    for redirection, status, message in [
        ("stats >/dev/full", 1, b"foreword: input or output failed: No space left on device\n"),
        ("stats >&-", 0, b""),
        ("send <&-", 1, b"foreword: standard input: is closed\n"),
    ]:
        command = ["bash", "-c", f'"$@" {redirection} {" ".join(at(shared))}', "-", *FOREWORD]
        done = subprocess.run(command, capture_output=True, env=ENVIRONMENT, timeout=60)
        assert (done.returncode, done.stderr) == (status, message)


def test_watch_shows_the_surprising_lines_with_their_masked_text(serve, stack):
    server, _ = serve()
    usual = "".join(f"10:{i:02} request served\n" for i in range(60))
    run("send", *at(server), "--mask", STAMP, "--stream", "app", input=usual.encode())
    assert "".join(learnt(server)) == "\ufffc request served\n" * 60
    watchers = [
        start(stack, "watch", *at(server), "--above", 5, "--color", "always"),
        start(stack, "watch", "--connect", server.endpoints["events"], "--stream", "app", "--json"),
    ]
    for watcher in watchers:
        assert b"watching" in watcher.stderr.readline()
    run("send", *at(server), "--stream", "apple", input=b"request served\n")
    run(
        "send",
        *at(server),
        "--mask",
        STAMP,
        "--stream",
        "app",
        input=b"11:00 request served\n11:01 disk \x1b[2J full\n",
    )
    while b"request" in (line := watchers[0].stdout.readline()):
        assert b"[apple]" in line
    assert re.sub(r"\x1b\[[\d;]+m", "", line.decode()).endswith(" [app] 11:01 disk \\x1b[2J full\n")
    assert b"\x1b[1;97;41mdisk" in line
    first, second = (strict_json(watchers[1].stdout.readline()) for _ in range(2))
    assert (first["text"], first["position"]) == ("11:00 request served", 240)
    assert first["bits_per_word"] < 1 < 5 < second["bits_per_word"]


def test_watch_says_when_it_has_missed_events(caplog, monkeypatch):
    monkeypatch.setattr("foreword.engine.commands.watch_server.log", logging.getLogger("test"))
    events = [(0, ["a"], []), (1, ["z", "</s>", "b"], [1]), (9, ["c", "\n"], [1])]
    events = [
        {
            "stream": "s",
            "separator": " ",
            "position": at,
            "tokens": words,
            "bits": [1] * len(words),
            "line_ends": ends,
        }
        for at, words, ends in events
    ]
    assert [line.tokens for line in lines(events)] == [["a", " z", "\n"], ["b"], ["c", "\n"]]
    assert caplog.messages == ["missed 5 tokens of stream s"]


def test_replay_evaluates_a_running_server(serve, tmp_path):
    server, client = serve()
    (tmp_path / "a").write_text(PROSE * 7)
    (tmp_path / "b").write_text("10:00 " + PROSE[::-1] * 13)
    common = (
        "replay",
        "--train",
        tmp_path / "a",
        tmp_path / "b",
        "--frozen",
        "--mask",
        STAMP,
        "--experts",
        "kn,cache",
    )
    remote = run_json(*common, "--scores", tmp_path / "remote", *at(server))
    local = run_json(*common, "--scores", tmp_path / "local")
    assert (tmp_path / "remote").read_text() == (tmp_path / "local").read_text()
    for key in "tokens", "bytes", "perplexity", "unknown_rate":
        assert (remote[key], remote["train"][key]) == pytest.approx(
            (local[key], local["train"][key])
        )
    assert client.stats()["tokens"] == local["train"]["tokens"]
    assert b"was made with --order 5" in run(*common, "--order", 3, *at(server)).stderr


def test_the_readmes_example(tmp_path, own_default):
    section = (ROOT / "README.md").read_text().split("## Pipe text in, get predictions")[1]
    script = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    prelude = (
        f'python() {{ "{sys.executable}" "$@"; }}\nforeword() {{ python -m foreword "$@"; }}\n'
    )
    with subprocess.Popen(
        ["bash", "-ec", prelude + script],
        cwd=tmp_path,
        env=own_default,
        start_new_session=True,
        stdout=(tmp_path / "out").open("w"),
    ) as shell:
        try:
            assert shell.wait(120) == 0
        finally:
            os.killpg(shell.pid, signal.SIGKILL)
    shown = re.search(r"```\n```\n(.*?)```", section.replace("\n\n", "\n"), re.DOTALL)[1]
    words = [re.findall(r"% +(\S+)", text) for text in ((tmp_path / "out").read_text(), shown)]
    assert words[0] == words[1] != []


NODE = ROOT / "examples" / "node"


@pytest.mark.skipif(
    not (shutil.which("node") and (NODE / "node_modules").is_dir()),
    reason="needs 'npm install' in examples/node",
)
def test_the_node_client_agrees_with_pythons(serve):
    server, client = serve()
    command = ["node", NODE / "client.mjs", server.endpoints["bind"], "the target"]
    result = strict_json(subprocess.check_output(command, input=PROSE.encode(), timeout=120))
    assert "".join(learnt(server)) == PROSE
    assert result["tokens"] == client.stats()["tokens"]
    assert result["predictions"] == client.predict("the target", k=3)["predictions"]
    assert result["logprob"] == pytest.approx(sum(client.score("the target")["scores"]["logprobs"]))
