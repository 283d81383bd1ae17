"""The text socket."""

import math
import time

import pytest
import zmq

from foreword import Client
from foreword.engine.server.backlog import MAX_BACKLOG
from tests.support import wait_until
from tests.wire import PROSE, connect, learnt, replayed


@pytest.fixture(params=["tcp", "ipc"])
def text(request, tmp_path):
    return "tcp://127.0.0.1:*" if request.param == "tcp" else f"ipc://{tmp_path}/t"


def push(endpoint, frames):
    """As a program that sends and exits."""
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.linger = socket.sndtimeo = 60_000
        socket.connect(endpoint)
        for frame in frames:
            socket.send(frame)


def test_a_file_cut_anywhere_scores_as_in_replay(serve, tmp_path, text):
    server, client = serve("--text", text)
    saved = ("\ufeff" + PROSE.replace("\n", "\r\n")).rstrip().encode()
    push(server.endpoints["text"], [saved[i : i + 2] for i in range(0, len(saved), 2)])
    lines = replayed(tmp_path, PROSE, "--experts", "kn,cache")
    wait_until(lambda: client.stats()["since_start"]["tokens"] == len(lines))
    mean = sum(line["logprob"] for line in lines) / len(lines)
    assert client.stats()["since_start"]["perplexity"] == pytest.approx(math.exp(-mean))
    assert "".join(learnt(server)) == PROSE


def test_senders_never_mix_within_a_line(serve, stack, text):
    server, _ = serve("--text", text)
    senders = [connect(stack, zmq.PUSH, server.endpoints["text"]) for _ in range(2)]
    for pair in zip([b"one ", b"tw", b"o\nthr"], [b"uno ", b"do", b"s\n"], strict=True):
        for sender, frame in zip(senders, pair, strict=True):
            sender.send(frame)
            time.sleep(0.05)
    # These come and go, so they reuse one another's file descriptors.
    for i in range(30):
        push(server.endpoints["text"], [b"visitor ", b"%d" % i])
    senders[0].send(b"ee\n")
    wait_until(lambda: len(learnt(server)) == 33)
    expected = ["one two\n", "uno dos\n", "three\n", *(f"visitor {i}\n" for i in range(30))]
    assert sorted(learnt(server)) == sorted(expected)


def test_only_a_connections_first_bom_is_dropped(serve):
    server, _ = serve("--text", "tcp://127.0.0.1:*")
    push(server.endpoints["text"], ["\ufeffa\n".encode(), "\ufeffb\n".encode()])
    wait_until(lambda: learnt(server) == ["a\n", "\ufeffb\n"])


def test_message_framing_makes_each_frame_a_line(serve):
    server, _ = serve("--text", "tcp://127.0.0.1:*", "--text-framing", "message", "--mask", r"\d+")
    push(server.endpoints["text"], [b"one", b"", b"two\r\n", b"at 12"])
    wait_until(lambda: learnt(server) == ["one\n", "\n", "two\n", "at \ufffc\n"])


def test_bad_frames_are_reported_and_the_rest_is_learnt(shared):
    push(shared.endpoints["text"], [b"caf\xe9\n", b"fine\n"])
    wait_until(lambda: learnt(shared) == ["caf\ufffd\n", "fine\n"])
    with Client(shared.endpoints["bind"]) as client:
        assert client.stats()["text_errors"] == {
            "not_utf8": 1,
            "too_large": 0,
            "long_line": 0,
            "bad_name": 0,
            "too_many_streams": 0,
        }
    assert "not UTF-8" in shared.notices()


@pytest.mark.parametrize("framing", ["stream", "message"])
def test_a_large_frame_is_learnt_whole_even_through_a_stop(serve, framing):
    flags = "--text", "tcp://127.0.0.1:*", "--text-framing", framing, "--pretokenized"
    server, client = serve(*flags)
    push(server.endpoints["text"], [("é" * 7 + " " * 985 + "\r\n").encode() * 20_000 + b"end"])
    wait_until(lambda: client.stats()["tokens"])
    assert server.stop() == 0
    server.start()
    wait_until(lambda: not client.stats()["waiting"])
    assert (client.stats()["tokens"], client.stats()["vocabulary"]) == (40_002, 3)


def test_a_sender_that_is_held_back_and_then_exits_loses_nothing(serve, text):
    server, client = serve("--text", text, "--experts", "kn", "--pretokenized")
    count = 3 * MAX_BACKLOG // 100
    push(server.endpoints["text"], [b"a b c d e f g h " + b"x" * 83 + b"\n"] * count)
    assert client.stats()["waiting"] < 1.1 * MAX_BACKLOG
    wait_until(lambda: client.stats()["tokens"] == 10 * count)
