"""Kills, signals, full disks and workers that come and go."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import zmq

from foreword import Refused, Unreachable, __version__
from foreword.protocol.messages import (
    Done,
    Failed,
    Hello,
    Read,
    Ready,
    Scores,
    Setup,
    decode,
    encode,
)
from tests.support import ROOT, gone, wait_until
from tests.wire import PROSE, connect, replayed, run, start

FREE = "tcp://127.0.0.1:*"


def test_a_few_rounds_of_the_fault_driver():
    command = [sys.executable, "-m", "tools.faults", "--kills", "6"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "coordinator killed" in done.stdout
    assert "worker killed" in done.stdout


def test_sigterm_learns_what_has_arrived_and_snapshots(serve, stack):
    server, client = serve("--text", FREE, "--experts", "kn,fofe")
    workers = psutil.Process(server.process.pid).children()
    sender = connect(stack, zmq.PUSH, server.endpoints["text"])
    sender.send(b"first\n")
    wait_until(lambda: client.stats()["tokens"])
    sender.send(b"one two three\n" * 2000 + b"unfinished line")
    assert server.stop() == 0
    assert all(map(gone, workers))
    server.start()
    stats = client.stats()
    assert (stats["tokens"], stats["snapshot"]) == (2 + 8000 + 3, stats["records"])


def test_text_that_a_stopping_server_had_no_time_for_is_learnt_once_by_the_next(serve, stack):
    server, client = serve("--text", FREE)
    lines = 100_000
    connect(stack, zmq.PUSH, server.endpoints["text"]).send(b"one two three\n" * lines)
    wait_until(lambda: client.stats()["tokens"])
    server.process.send_signal(signal.SIGINT)
    assert server.stop() == 0
    assert "kept for the next start" in server.notices()
    server.start()
    server.kill()
    server.start()
    wait_until(lambda: not client.stats()["waiting"])
    client.snapshot()
    assert client.stats()["tokens"] == 4 * lines


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs prlimit")
def test_a_full_disk_refuses_writes_and_damages_nothing(serve, stack, tmp_path):
    server, client = serve("--text", FREE)
    process, unlimited = psutil.Process(server.process.pid), psutil.RLIM_INFINITY
    client.feed(PROSE)
    size = (server.state / f"log-{0:016}").stat().st_size
    process.rlimit(psutil.RLIMIT_FSIZE, (size + 20, unlimited))  # A part of the record fits.
    with pytest.raises(Refused, match=r"log-0+: cannot be written") as caught:
        client.feed("refused " * 9 + "\n")
    assert caught.value.code == "disk_full"
    connect(stack, zmq.PUSH, server.endpoints["text"]).send(b"this line has to wait for room\n")
    wait_until(lambda: client.stats()["waiting"])
    assert client.stats()["disk_error"]
    assert client.predict("the")["predictions"]
    with pytest.raises(Refused, match=r"snapshot-.*cannot be written"):
        client.snapshot()
    assert not list(server.state.glob("*.unfinished"))

    process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
    wait_until(lambda: not client.stats()["waiting"])
    client.feed("accepted\n")
    server.kill()
    server.start()
    text = PROSE + "this line has to wait for room\naccepted\nthe\n"
    expected = replayed(tmp_path, text, "--experts", "kn,cache")[-2]
    assert client.score("the")["scores"]["logprobs"][0] == expected["logprob"]


@pytest.mark.parametrize(
    "reply",
    [
        Scores(np.ones((1, 1)), np.ones((1, 9), np.float32)),
        Scores(np.full((1, 1), np.nan), np.ones((1, 2), np.float32)),
    ],
    ids=["shape", "NaN"],
)
def test_a_worker_that_answers_nonsense_is_dropped(serve, stack, reply):
    server, client = serve("--experts", "kn,fofe", "--workers", FREE)
    impostor = connect(stack, zmq.DEALER, server.endpoints["workers"])
    impostor.send(encode(Hello(__version__, "")))
    with ThreadPoolExecutor() as pool:
        while not isinstance(request := decode(impostor.recv()), Failed):
            answers = {Setup: Ready("cpu"), Read: reply}
            impostor.send(encode(answers.get(type(request), Done())))
            if isinstance(request, Setup):
                fed = pool.submit(client.feed, "\n", scores=True)
    assert fed.result()["scores"]["weights"] == {"kn": [1], "fofe": [0]}
    assert "the fofe worker failed: its scores are" in server.notices()
    assert client.snapshot()["tokens"] == 1


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs prlimit")
def test_on_a_full_disk_send_and_the_server_say_how_far_they_got(serve, stack):
    server, client = serve("--text", FREE)
    psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_FSIZE, (10_000, 10_000))
    done = run("send", "--connect", server.endpoints["bind"], input=b"one line\n" * 5000)
    assert done.stderr.endswith(b"(lines acknowledged before this: 910)\n")
    assert (done.returncode, client.stats()["tokens"]) == (1, 3 * 910)
    connect(stack, zmq.PUSH, server.endpoints["text"]).send(b"x" * 19_999 + b"\n")
    wait_until(lambda: client.stats()["waiting"])
    assert server.stop() == 1
    assert "20,000 characters from the text socket are lost" in server.notices()


@pytest.mark.parametrize("then", ["feed", "snapshot", "stop"])
def test_a_server_whose_state_was_replaced_stops_and_leaves_the_new_one_alone(serve, then):
    old, client = serve(timeout=1)
    client.feed("old\n")
    shutil.rmtree(old.state)
    serve()[1].feed("the new one\n")
    before = {path: path.read_bytes() for path in old.state.iterdir()}
    if then == "stop":
        old.stop()
    else:
        with pytest.raises(Unreachable):
            client.feed("more\n") if then == "feed" else client.snapshot()
    assert old.process.wait(60) == 1
    assert "was removed or replaced while in use" in old.notices()
    assert {path: path.read_bytes() for path in old.state.iterdir()} == before


def test_a_worker_joins_takes_over_and_leaves(serve, stack, tmp_path):
    server, client = serve("--experts", "kn,fofe", "--workers", FREE)

    def level(remote):
        status = client.stats()["workers"]["fofe"]
        return (status["remote"], status["state"]) == (remote, "ready")

    def feed():
        return client.feed(PROSE, scores=True)["scores"]["logprobs"]

    got = feed()
    worker = start(
        stack,
        "worker",
        "--connect",
        server.endpoints["bind"],
        "--expert",
        "fofe",
        "--device",
        "cpu",
    )
    wait_until(lambda: level(remote=True))
    assert psutil.Process(server.process.pid).children() == []
    got += feed()
    second = run(
        "worker", "--connect", server.endpoints["workers"], "--expert", "fofe", "--timeout", 1
    )
    assert (second.returncode, b"no free place" in second.stderr) == (1, True)

    server.kill()
    server.start()
    wait_until(lambda: level(remote=True))
    worker.kill()
    wait_until(lambda: level(remote=False))
    got += feed()
    assert got == [
        line["logprob"]
        for line in replayed(tmp_path, 3 * PROSE, "--experts", "kn,fofe", "--device", "cpu")
    ]
