"""Streams and token ids through a server."""

import asyncio

import msgpack
import numpy as np
import pytest
import zmq
from numpy.testing import assert_allclose

from foreword import AsyncClient, Client, Model, Refused
from foreword.engine.storage.directory import read_state
from tests.support import wait_until, zipf
from tests.wire import ask, connect, run


def same(ours, theirs):
    assert [token for token, _ in ours] == [token for token, _ in theirs]
    assert_allclose([p for _, p in ours], [p for _, p in theirs], 1e-5)


@pytest.mark.parametrize(
    ("flags", "options", "first", "then"),
    [
        (["--vocab-size", 3000], {"vocab_size": 3000}, zipf(0, 9000, 2000) - 1, [13, 198, 13]),
        (["--bytes"], {"vocab_size": 256}, b"\0\1abcab\xff" * 9, "ab"),
        ([], {"pretokenized": False}, "the cat sat, the dog sat\nthe cat ", "sat, the"),
        (["--pretokenized"], {}, "the cat sat\nthe dog sat\nthe", ["cat", "sat"]),
    ],
    ids=["ids", "bytes", "raw words", "split words"],
)
def test_a_clients_stream_does_as_a_models(serve, flags, options, first, then):
    _, client = serve(*flags)
    with client.stream() as ours, Model(experts=["kn", "cache"], **options).stream() as theirs:
        assert_allclose(ours.read(first), theirs.read(first))
        with ours.fork() as trial, theirs.fork() as other:
            assert_allclose(trial.read(then), other.read(then))
            same(trial.fork().predict(3), other.predict(3))
        same(ours.predict(5), theirs.predict(5))
        assert dict(ours.predict(None)) == pytest.approx(dict(theirs.predict(None)))
        assert_allclose(ours.read(then), theirs.read(then))
        tokens = client.stats()["tokens"]
    assert (client.stats()["streams"], client.stats()["tokens"]) == (0, tokens)


def test_an_async_clients_stream_does_as_a_models(serve):
    server, client = serve("--vocab-size", 10)

    async def compare(theirs):
        async with AsyncClient(server.endpoints["bind"]) as other, other.stream() as ours:
            assert_allclose(await ours.read([1, 2, 3] * 4), theirs.read([1, 2, 3] * 4))
            async with await ours.fork() as trial:
                assert_allclose(await trial.read([1, 2]), theirs.fork().read([1, 2]))
            with pytest.raises(Refused, match="id 10 is outside"):
                await ours.read([10])
            same(await ours.predict(3), theirs.predict(3))

    asyncio.run(compare(Model(experts=["kn", "cache"], vocab_size=10).stream()))
    assert (client.stats()["streams"], client.stats()["tokens"]) == (0, 12)


def test_ids_travel_as_a_list_or_an_array_and_outlive_a_kill(serve, stack):
    server, client = serve("--vocab-size", 3000, "--experts", "kn,counts,cache,fofe")
    socket = connect(stack, zmq.REQ, server.endpoints["bind"])
    assert ask(socket, "feed", ids=[0, 1, 2999] * 20)["position"] == 60
    reply = ask(socket, "feed", ids=np.array([0, 1], "<i4").tobytes(), scores=True)
    assert reply["scores"]["tokens"] == [0, 1]
    before = client.predict(k=3)
    assert before["predictions"][0]["token"] == 2999
    server.process.kill()
    server.process.wait()
    assert serve("--experts", "kn,counts,cache,fofe")[1].predict(k=3) == before


@pytest.mark.parametrize("bad", [[1, 10], [1] * 9000 + [10], "text", ["word"]], ids=range(4))
def test_input_outside_the_alphabet_is_refused_whole(serve, bad):
    _, client = serve("--vocab-size", 10)
    for call in client.feed, client.score, client.predict, client.stream().read:
        with pytest.raises(Refused, match=r"id 10 is outside|not text"):
            call(bad)
    assert (client.stats()["records"], client.stats()["streams"]) == (0, 0)


@pytest.mark.parametrize("flag", [["--text", "ipc://text"], ["--alerts"], ["--mask", "a"]])
def test_a_server_of_ids_refuses_what_needs_text(tmp_path, flag):
    flags = "--state", "state", "--bind", "ipc://requests", "--experts", "kn", "--vocab-size", 9
    done = run("serve", *flags, *flag, cwd=tmp_path)
    assert (done.returncode, flag[0].encode() in done.stderr) == (1, True)


def test_forks_and_cursors_stay_out_of_snapshots(serve):
    server, client = serve("--experts", "kn,cache,fofe")
    client.feed("one two\n")
    client.stream("default").fork().read("two one ")
    client.score("one", more=True)
    client.snapshot()
    tree = read_state(server.state).tree
    assert [each["streams"] for each in (*tree["experts"].values(), tree["mixer"])] == [[1]] * 4


def test_a_producer_names_its_stream_on_the_text_socket(serve, stack, tmp_path):
    server, client = serve("--text", f"ipc://{tmp_path}/t", "--max-streams", 2)
    socket = connect(stack, zmq.PUSH, server.endpoints["text"])
    for frames in (
        [b"web-1\0", b"one tw"],
        ["wéb-2\0".encode(), b"uno ", b"dos tres\n"],
        [b"web-1\0", b"o\n"],
        [b"no ", b"name\n"],
        [b"\0", b"empty\n"],
        [b"web-3\0", b"overflow\n"],
    ):
        socket.send_multipart(frames)
    wait_until(lambda: client.stats()["tokens"] == 14)
    assert [client.feed("", stream=n)["position"] for n in ("web-1", "wéb-2", "default")] == [
        3,
        4,
        7,
    ]
    errors = client.stats()["text_errors"]
    assert (errors["bad_name"], errors["too_many_streams"]) == (1, 1)


def test_events_of_ids_show_them_as_numbers(serve, stack):
    server, _ = serve("--bytes")
    events = connect(stack, zmq.SUB, server.endpoints["events"])
    events.subscribe(b"")
    with Client(server.endpoints["bind"]) as client:
        wait_until(lambda: client.feed(b"a\n") and events.poll(100))
    assert msgpack.unpackb(events.recv_multipart()[1])["tokens"] == [97, 10]


def test_the_commands_show_ids_as_numbers(serve):
    server, client = serve("--bytes")
    client.feed("abab\n" * 20)
    shown = [run(each, "a", "--connect", server.endpoints["bind"]) for each in ("predict", "score")]
    assert [each.stdout.split()[1] for each in shown] == [b"98", b"97"]
