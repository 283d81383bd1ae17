"""The request socket, through plain ZeroMQ sockets."""

import math
import random
from contextlib import ExitStack

import msgpack
import pytest
import zmq

from foreword import Client, Refused
from foreword.protocol import api
from tests.support import pieces, wait_until
from tests.wire import PROSE, ask, connect, packed, replayed

ALL = "kn,cache,fofe,tfrbm"


@pytest.mark.parametrize("flags", [["--experts", ALL], ["--experts", "kn", "--pretokenized"]])
def test_the_server_gives_replays_scores_however_the_text_is_cut(serve, stack, tmp_path, flags):
    server, client = serve(*flags)
    socket, rng, got = connect(stack, zmq.REQ, server.endpoints["bind"]), random.Random(0), []
    for piece in pieces(PROSE, rng.choices(range(len(PROSE)), k=150)):
        scores = ask(socket, "feed", text=piece, scores=True)["scores"]
        got += zip(scores["tokens"], scores["logprobs"], scores["unknown"], strict=True)
        client.predict("these change"), client.score("nothing at all")
    expected = replayed(tmp_path, PROSE, *flags, "--device", "cpu")
    assert got == [(line["token"], line["logprob"], line["unknown"]) for line in expected]
    stats = client.stats()
    assert (stats["tokens"], stats["bytes"]) == (len(expected), len(PROSE.encode()))

    held_out = PROSE[::-1].lstrip() + "\n"  # Two requests' worth.
    expected = replayed(tmp_path, held_out, "--load", server.state, "--frozen", "--device", "cpu")
    assert client.score(held_out)["scores"]["logprobs"] == [line["logprob"] for line in expected]


def test_predictions_are_the_distribution_that_scores_come_from(serve):
    _, client = serve()
    assert [each["token"] for each in client.predict("anything")["predictions"]] == ["\n"]
    client.feed("well, the cat sat on the mat\nwell, the dog sat on the log\n" * 5)
    for text in "well,", "well, ", "the cat sat on", "the cat sat on ":
        assert client.predict(text, k=1)["predictions"][0]["token"] == "the"
    reply = client.predict("the cat sat on the", k=1000)
    probs = {each["token"]: each["probability"] for each in reply["predictions"]}
    assert list(probs.values()) == sorted(probs.values(), reverse=True)
    assert sum(probs.values()) + reply["unknown"] == pytest.approx(1)
    logprob = client.score("the cat sat on the log")["scores"]["logprobs"][5]
    assert probs["log"] == pytest.approx(math.exp(logprob), rel=1e-4)

    client.feed("the dog sat", stream="open line")
    assert client.predict(stream="open line")["predictions"][0]["token"] == "on"
    assert client.predict(["dog"], stream="open line")["predictions"][0]["token"] == "sat"


def test_tokens_count_unfinished_lines_and_close_ends_them(serve):
    _, client = serve()
    assert client.feed("the cat s", stream="a") == {"position": 0}
    assert client.stats()["tokens"] == 3
    assert client.feed("at", stream="a", scores=True)["scores"]["tokens"] == []
    assert client.feed(["on it"], stream="a", scores=True)["scores"]["tokens"] == [
        *("the", " cat", " sat", " on it")
    ]
    assert client.close_stream("a") == {"position": 5}
    client.close_stream("a")
    assert [client.stats()[key] for key in ("tokens", "streams")] == [5, 0]


def test_streams_are_limited_and_idle_ones_expire(serve):
    server, client = serve("--max-streams", 2, "--idle-timeout", 3600)
    for name in "default", "a", "b", "a":
        client.feed("x ", stream=name)
    with pytest.raises(Refused, match="--max-streams, 2, are all open") as caught:
        client.feed("x", stream="c")
    assert caught.value.code == "too_many_streams"
    assert server.stop() == 0
    _, client = serve("--max-streams", 2, "--idle-timeout", 0.2)
    wait_until(lambda: client.stats()["streams"] == 1)
    assert client.feed("x\n", stream="c") == {"position": 2}


def nested(depth):
    return b"\x83\xa1v\x01\xa2op\xa4feed\xa6tokens" + b"\x91" * depth + b"\xa1x"


BAD = [
    ([b"not msgpack"], "malformed"),
    ([packed("stats")[:-1]], "malformed"),
    ([packed("stats") + b"\0"], "malformed"),
    ([packed("stats"), b"more"], "malformed"),
    ([msgpack.packb([1, "stats"])], "malformed"),
    ([packed("feed", text="é").replace("é".encode(), b"\xff\xfe")], "malformed"),
    ([nested(1020)], "malformed"),
    ([nested(100_000)], "malformed"),
    ([nested(2)], "bad_request"),
    ([packed("feed", tokens=[{}] * 60_000)], "malformed"),
    ([packed("feed", tokens=["a"] * 70_000)], "malformed"),
    ([packed("feed", text="a" * api.MAX_REQUEST_BYTES)], "too_large"),
    ([packed("feed", tokens=["a" * 4097])], "too_large"),
    ([msgpack.packb({"op": "stats"})], "version"),
    ([packed("stats", v=2)], "version"),
    ([packed("stats", v=True)], "version"),
    ([packed("forget")], "unknown_op"),
    ([packed(["feed"])], "unknown_op"),
    ([packed("stats", id=1.5)], "bad_request"),
    ([packed("feed")], "bad_request"),
    ([packed("feed", text=b"bytes")], "bad_request"),
    ([packed("feed", text="a", tokens=["a"])], "bad_request"),
    ([packed("feed", text="a", steam="typo")], "bad_request"),
    ([packed("feed", text="a", stream="")], "bad_request"),
    ([packed("feed", text="a", stream="a\0b")], "bad_request"),
    ([packed("feed", text="a", seq=1)], "bad_request"),
    ([packed("feed", tokens=[""])], "bad_request"),
    ([packed("feed", tokens=["a\nb"])], "bad_request"),
    ([packed("predict", k=math.nan)], "bad_request"),
    ([packed("predict", k=1001)], "bad_request"),
    ([packed("feed", text="a", producer="new", seq=2)], "out_of_order"),
    ([packed("score", text="a", cursor=5)], "expired"),
]


@pytest.mark.parametrize("kind", [zmq.REQ, zmq.DEALER], ids=["REQ", "DEALER"])
def test_bad_requests_get_typed_errors_and_change_nothing(shared, stack, kind):
    socket = connect(stack, kind, shared.endpoints["bind"])
    before = ask(socket, "stats")["records"]
    for i, (frames, code) in enumerate(BAD):
        socket.send_multipart(frames)
        reply = msgpack.unpackb(socket.recv())
        assert (i, reply["ok"], reply["error"]) == (i, False, code)
    assert ask(socket, "stats", id="tag").items() >= {"id": "tag", "records": before}.items()


def test_a_req_socket_that_numbers_its_requests_is_answered(shared, stack):
    socket = connect(stack, zmq.REQ, shared.endpoints["bind"])
    socket.req_relaxed = socket.req_correlate = 1
    socket.send(packed("stats"))
    assert ask(socket, "ping") == {"v": 1, "id": None, "ok": True}


def test_a_client_that_reads_late_gets_every_reply_and_holds_up_nobody(serve, stack, tmp_path):
    server, client = serve("--experts", "kn", "--bind", f"ipc://{tmp_path}/s")
    socket, count = connect(stack, zmq.DEALER, server.endpoints["bind"]), 15_000
    for i in range(count):
        socket.send(packed("feed", id=i, text="a\n"))
    wait_until(lambda: client.stats()["tokens"] == 2 * count)
    assert [msgpack.unpackb(socket.recv())["id"] for _ in range(count)] == list(range(count))


def test_a_long_queue_of_feeds_keeps_nobody_else_waiting(serve, stack):
    server, client = serve("--experts", "fofe")
    socket = connect(stack, zmq.DEALER, server.endpoints["bind"])
    for i in range(2000):
        socket.send(packed("feed", id=i, text=PROSE))
    socket.recv()
    assert client.predict("the")["predictions"]
    client.feed("another voice\n", stream="other")
    assert client.stats()["records"] < 1000


def fuzzed(rng):
    values = [
        None,
        True,
        0,
        -1,
        1,
        2,
        2**64 - 1,
        1.0,
        math.inf,
        "",
        "a b\n",
        "\ufffc",
        b"x",
        [],
        {},
    ]
    values += [["a", "\n"], [1], msgpack.ExtType(1, b""), msgpack.Timestamp(0), "é" * 300]
    names = ["v", "id", "op", "stream", "text", "tokens", "masked", "producer", "seq", "scores"]
    names += ["k", "more", "cursor"]
    request = {"v": 1, "op": rng.choice(["feed", "score", "predict", "close", "ping", "stats"])}
    request |= {"text": "some words"} if rng.random() < 0.3 else {}
    request |= {rng.choice(names): rng.choice(values) for _ in range(rng.randrange(4))}
    frame = bytearray(msgpack.packb(request))
    for _ in range(rng.choice([0, 1, 1, 3])):
        at = rng.randrange(len(frame) + 1)
        frame[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
    return bytes(frame) if rng.random() < 0.9 else rng.randbytes(rng.randrange(40))


def test_a_hundred_thousand_fuzzed_frames_each_get_an_answer(serve):
    free = "tcp://127.0.0.1:*"
    server, _ = serve("--text", free, "--workers", free)
    rng, seen = random.Random(0), set()
    with ExitStack() as stack:
        kinds = {"bind": zmq.DEALER, "text": zmq.PUSH, "workers": zmq.DEALER, "events": zmq.XSUB}
        socket, *others = (connect(stack, kinds[name], server.endpoints[name]) for name in kinds)
        for _ in range(200):
            for _ in range(500):
                socket.send(fuzzed(rng))
            for other in others * 10:
                other.send(fuzzed(rng))
            for _ in range(500):
                seen.add(msgpack.unpackb(socket.recv_multipart()[-1]).get("error"))
    assert seen >= {None, "malformed", "version", "unknown_op", "bad_request", "expired"}
    assert server.stop() == 0
    server.start()
    with Client(server.endpoints["bind"]) as client:
        assert all(map(math.isfinite, client.score("some words")["scores"]["logprobs"]))
