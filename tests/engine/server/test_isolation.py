"""One client's trouble stays its own, and masked text stays off the disk."""

import signal
import sqlite3
import time
from contextlib import closing

import msgpack
import pytest
import zmq

from foreword import Client, Predictor, Refused
from foreword.engine.server.events import EVENT_BYTES
from foreword.protocol.lines import MASK
from tests.support import wait_until
from tests.wire import ask, connect, learnt, packed, run, run_json

FREE = "tcp://127.0.0.1:*"


def on_disk(server, text):
    return any(text.encode() in f.read_bytes() for f in server.state.rglob("*") if f.is_file())


def test_a_locked_or_damaged_profile_harms_only_its_own_requests(serve, stack):
    server, client = serve()
    bind = server.endpoints["bind"]
    ann, bob = (stack.enter_context(Predictor.connect(bind, profile=n)) for n in ("ann", "bob"))
    ann.learn("meet at the harbour")
    (path,) = server.state.glob("profiles/*")
    flood = connect(stack, zmq.DEALER, bind)
    with closing(sqlite3.connect(path, isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        for i in range(40):  # More than the server queues for all its clients.
            flood.send(packed("learn", id=i, profile="ann", text="more" + " " * 1_000_000))
        assert msgpack.unpackb(flood.recv())["error"] == "unavailable"
        bob.learn("see you tomorrow")
        assert bob.suggest("see you tomo")[0].text == "tomorrow"
        assert client.feed("a\n")["position"] == 2
    wait_until(lambda: client.stats()["waiting"] == 0)
    assert "more" in ann.words()

    path.write_bytes(path.read_bytes().replace(b"harbour", b"h\xffrbour"))
    with pytest.raises(Refused, match=rf"{path.name}: .* it is damaged"):
        ann.words()
    assert bob.words() == ["see", "you", "tomorrow"]
    ann.delete_profile()
    assert ann.suggest("meet at the h") == []


def test_a_resent_learn_counts_once_even_after_a_restart(serve, stack):
    server, _ = serve()
    for seq in 1, 1, 2:
        socket = connect(stack, zmq.REQ, server.endpoints["bind"])
        assert ask(socket, "learn", text="hello", producer="p", seq=seq)["ok"]
    server.kill(), server.start()
    socket = connect(stack, zmq.REQ, server.endpoints["bind"])
    assert ask(socket, "learn", text="hello", producer="p", seq=2)["ok"]
    assert ask(socket, "profile", action="export")["lines"] == ["hello"] * 2


def test_a_key_opens_the_profiles_that_it_made_or_is_given(serve, stack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "server", "allowed/ann", "allowed/bob":
        run("keygen", name)
    Predictor.open("state", profile="old", starter=False).learn("antique")
    keys = {
        n: {"key": f"allowed/{n}.key_secret", "server_key": "server.key"} for n in ("ann", "bob")
    }
    server, _ = serve("--key", "server.key_secret", "--allow", "allowed", **keys["ann"])

    def opened(name, profile):
        bind = server.endpoints["bind"]
        return stack.enter_context(Predictor.connect(bind, profile=profile, **keys[name]))

    opened("bob", "diary").suggest("a")  # Reading claims nothing.
    opened("ann", "diary").learn("dear diary")
    server.kill(), server.start()
    time.sleep(0.1)
    assert opened("ann", "diary").suggest("dear d")[0].text == "diary"
    for profile in "diary", "ann", "old":
        bob = opened("bob", profile)
        for call in bob.words, bob.delete_profile, lambda: bob.suggest("d"), lambda: bob.learn("x"):  # noqa: B023
            with pytest.raises(Refused, match="this key may not open") as refusal:
                call()
            assert refusal.value.code == "forbidden"
    (tmp_path / "allowed/bob.profiles").write_bytes(b"\xef\xbb\xbfdiary\r\nol*")
    assert [opened("bob", each).words() for each in ("diary", "old")] == [
        ["dear", "diary"],
        ["antique"],
    ]


@pytest.mark.parametrize("side", ["server", "client"])
def test_masks_see_a_line_whole_however_feeds_cut_it(serve, side):
    masks = r"^\S+", r"password=\S+"
    flags = [each for mask in masks for each in ("--mask", mask)]
    server, client = serve(*flags) if side == "server" else serve(masks=masks)
    for character in "10:00 got password=swordfish now\n11:00 a pass":
        client.feed(character)
    assert learnt(server) == [f"{MASK} got {MASK} now\n", f"{MASK} a "]
    client.close_stream("default")
    assert learnt(server)[1] == f"{MASK} a pass"


def test_a_closing_client_sends_what_its_masks_hold(serve):
    server, _ = serve()
    with Client(server.endpoints["bind"], masks=[r"key=\S+"]) as client:
        client.feed("a key=1 b k")
    assert learnt(server) == [f"a {MASK} b k"]


def test_a_restart_within_a_match_leaks_none_of_it(serve):
    server, client = serve("--mask", r"password=\S+", "--mask", r"(?<=pin )\d+")
    client.feed("got password=sabre", stream="a"), client.feed("my pi", stream="b")
    client.snapshot()
    server.kill(), server.start()
    client.feed("fish now\nnext\n", stream="a"), client.feed("n 9876 ok\n", stream="b")
    assert [on_disk(server, each) for each in ("sabre", "fish", "9876", "next")] == [0, 0, 0, 1]
    assert "and are lost: 1" in server.notices()


def test_the_spool_is_masked_once(serve, stack):
    server, client = serve("--mask", r"^\S+ \S+", "--text", FREE, "--experts", "kn")
    lines = 150_000
    connect(stack, zmq.PUSH, server.endpoints["text"]).send(b"swordfish x a b\n" * lines)
    wait_until(lambda: client.stats()["tokens"])
    server.process.send_signal(signal.SIGTERM), server.process.send_signal(signal.SIGINT)
    with server.process:
        server.process.wait(60)
    assert ((server.state / "spool").exists(), on_disk(server, "swordfish")) == (True, False)
    assert {f.stat().st_mode & 0o077 for f in server.state.iterdir() if f.stat().st_size} == {0}
    server.start()
    wait_until(lambda: not client.stats()["waiting"])
    assert client.stats()["tokens"] == 4 * lines


def test_events_are_bounded_in_size(serve, stack):
    server, client = serve()
    events = connect(stack, zmq.SUB, server.endpoints["events"])
    events.subscribe(b"")
    wait_until(lambda: client.feed("a\n", stream="ready") and events.poll(50))
    request = {"text": f"{MASK} " + "word " * 3000 + "\n", "masked": ["x" * 500_000]}
    ask(connect(stack, zmq.REQ, server.endpoints["bind"]), "feed", **request)
    tokens = []
    while tokens[-1:] != ["\n"]:
        name, frame = events.recv_multipart()
        event = msgpack.unpackb(frame)
        if name == b"default\0":
            assert (len(frame) < EVENT_BYTES + 200, event["position"]) == (True, len(tokens))
            tokens += event["tokens"]
    assert (tokens[0][-2:], "".join(tokens).count("word")) == ("x…", 3000)


def test_large_replies_wait_for_a_slow_reader_only_up_to_a_limit(serve, stack):
    server, client = serve()
    request = packed("score", text=MASK, masked=["x" * 1_000_000])
    slow = stack.enter_context(zmq.Context.instance().socket(zmq.DEALER))
    slow.linger, slow.rcvhwm = 0, 1
    slow.connect(server.endpoints["bind"])
    for _ in range(110):  # ZeroMQ alone would keep 64 of them, and the server 64 MB more.
        slow.send(request)
    wait_until(lambda: client.stats()["dropped_replies"])


def test_send_replaces_bad_bytes_and_close_ends_the_stream(serve):
    server, client = serve()
    at = "--connect", server.endpoints["bind"], "--stream", "log"
    done = run("send", *at, "--json", input=b"caf\xe9 \xff\xfe\n\xef\xbf\xbd next\n")
    assert (done.returncode, learnt(server)) == (0, ["caf\ufffd \ufffd\ufffd\n", "\ufffd next\n"])
    assert (done.stderr.endswith(b"UTF-8: 3\n"), b'"replaced": 3' in done.stdout) == (True, True)
    assert run_json("close", *at)["position"] > 0
    assert client.stats()["streams"] == 0


def test_a_process_can_have_more_sockets_than_zeromq_allows_by_default(shared, stack):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    if before[1] < 4096:
        pytest.skip("too few open files are allowed")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(before[0], 4096), before[1]))
    clients = [stack.enter_context(Client(shared.endpoints["bind"])) for _ in range(350)]
    assert {each.stats()["release"] for each in clients} == {clients[0].stats()["release"]}
