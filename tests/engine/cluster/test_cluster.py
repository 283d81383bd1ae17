"""`foreword cluster`, through the clients that one server has."""

import os
import select
import signal
import subprocess
import sys
import urllib.request
from importlib.util import find_spec

import msgpack
import psutil
import pytest
import zmq

from foreword import Client, Drafter, Model, Predictor, Refused
from foreword.engine.cluster.placement import server_of
from foreword.engine.core.checkpoint import open_for_predictions, snapshot_of
from foreword.engine.storage.directory import read_state
from foreword.engine.storage.servers import folder_of, logged
from foreword.protocol import keys, trees
from tests.engine.drafting.answers import answer, next_after, phrase
from tests.support import ROOT, gone, stored, wait_until
from tests.wire import PROSE, ask, connect, packed, run
from tools.support.server import ENVIRONMENT, Server

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs Ray")

ON = {server_of(name, 2): name for name in ("s0", "s1")}
"""A name that lives on each of two servers."""


def cluster(stack, state, servers, *flags, **options):
    flags = "--servers", str(servers), "--device", "cpu", *map(str, flags)
    server = stack.enter_context(Server(state, *flags))
    stack.callback(lambda: server.process.poll() is None and server.stop())
    return server, stack.enter_context(Client(server.endpoints["bind"], timeout=120, **options))


def best(client, text, stream):
    return [each["token"] for each in client.predict(text, stream=stream, k=1)["predictions"]]


def test_it_answers_as_one_server_would(tmp_path, stack):
    flags = "--experts", "kn,cache", "--text", "tcp://127.0.0.1:*", "--metrics", "127.0.0.1:*"
    flags += "--alerts", "--mask", "sword[a-z]+", "--max-streams", 5
    server, client = cluster(stack, tmp_path, 2, *flags)
    events = connect(stack, zmq.SUB, server.endpoints["events"])
    events.subscribe(b"")
    alerts = connect(stack, zmq.SUB, server.endpoints["alerts"])
    alerts.subscribe(b"")

    client.feed("purple monkeys juggle swordfish\n" * 5, stream=ON[2])
    wait_until(lambda: best(client, "purple monkeys", ON[1]) == ["juggle"])
    for name in ON.values():
        wait_until(lambda name=name: client.feed("a\n", stream=name) and events.poll(100))
        wait_until(lambda name=name: events.recv_multipart()[0] == name.encode() + b"\0")
        while events.poll(100):
            events.recv()
    client.feed("FATAL the disk is on fire\n", stream=ON[2])
    assert "on fire" in msgpack.unpackb(alerts.recv_multipart()[1])["text"]

    with client.stream(ON[2]).fork() as fork:
        fork.read("purple monkeys ")
        assert fork.predict(1)[0][0] == "juggle"

    raw, before = connect(stack, zmq.DEALER, server.endpoints["bind"]), client.stats()["tokens"]
    assert ask(raw, "score", text="a", cursor=3)["error"] == "expired"
    for duplicate in False, True:
        for seq in range(1, 41):
            raw.send(packed("feed", text="x\n", stream=ON[1 + seq % 2], producer="p", seq=seq))
        assert {msgpack.unpackb(raw.recv())["duplicate"] for _ in range(40)} == {duplicate}
    assert ask(raw, "feed", text="x\n", producer="p", seq=42)["error"] == "out_of_order"

    text = connect(stack, zmq.PUSH, server.endpoints["text"])
    for name in ON.values():
        text.send_multipart([name.encode() + b"\0", b"by pipe\n"])
    wait_until(lambda: client.stats()["tokens"] == before + 80 + 6)

    for name in "abc":
        client.feed("", stream=name)
    with pytest.raises(Refused, match="max-streams"):
        client.feed("one too many\n", stream="d")
    client.close_stream("a")
    client.feed("", stream="d")

    with urllib.request.urlopen(server.endpoints["metrics"]) as reply:
        metrics = reply.read().decode()
    assert f"foreword_tokens_total {before + 86}.0" in metrics
    assert 'foreword_server_ready{server="2"} 1.0' in metrics
    assert client.snapshot()["tokens"] == before + 86
    assert b"swordfish" not in stored(tmp_path)
    assert b"in use" in run("serve", "--state", tmp_path).stderr

    family = psutil.Process(server.process.pid).children(recursive=True)
    listening = [c for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {each.laddr.ip.removeprefix("::ffff:") for each in listening} == {"127.0.0.1"}
    (gcs,) = (each for each in family if each.name() == "gcs_server")
    address = next(f"127.0.0.1:{c.laddr.port}" for c in gcs.net_connections() if not c.raddr)
    join = f"import ray._raylet as r; r.GcsClient('{address}').internal_kv_keys(b'', None)"
    stranger = subprocess.run([sys.executable, "-c", join], capture_output=True, timeout=100)
    assert b"authentication" in stranger.stderr.lower()
    assert server.stop() == 0
    wait_until(lambda: all(map(gone, family)))


def test_nets_share_their_weights_and_nothing_is_lost_by_kills_or_another_size(tmp_path, stack):
    (config := tmp_path / "config").write_text(
        'experts = ["kn", "fofe"]\n[fofe]\nslots = 300\nwidth = 8\nhidden = 8\nnoise = 8\n'
    )
    flags = "--config", config, "--pretokenized", "--snapshot-every", 10**9
    server, client = cluster(stack, state := tmp_path / "state", 2, *flags)

    def surprise():
        scores = client.score(PROSE[:1000], stream=ON[2])["scores"]
        return -sum(scores["experts"]["fofe"]) / len(scores["tokens"])

    position = client.feed(PROSE, stream=ON[1])["position"]
    wait_until(lambda: best(client, "Assignment statements are", ON[2]) == ["used"])
    untaught = surprise()
    position = client.feed(PROSE * 30, stream=ON[1])["position"]
    while surprise() > 0.75 * untaught:  # Server 2 is fed nothing itself.
        position = client.feed(PROSE * 5, stream=ON[1])["position"]
        assert position < 1e6
    assert any(record.shift for _, record in logged(folder_of(state, 2)))

    os.kill(client.stats()["servers"]["2"]["pid"], signal.SIGKILL)
    assert client.feed("goes on\n", stream=ON[1])["position"] == position + 3
    assert client.feed("waits\n", stream=ON[2])["position"] == 2
    assert client.stats()["servers"]["2"]["restarts"] == 1
    assert not select.select([server.process.stdout], [], [], 0)[0]  # Ray reports the loss.

    client.snapshot()
    (snapshot := max(folder_of(state, 2).glob("snapshot-*"))).rename(aside := tmp_path / "aside")
    family = psutil.Process(server.process.pid).children(recursive=True)
    server.kill()
    wait_until(lambda: all(map(gone, family)))
    replayed = read_state(folder_of(state, 2), whole=False)
    del replayed.records[int(snapshot.name[9:]) :]
    aside.rename(snapshot)
    weights = snapshot_of(open_for_predictions(replayed)), read_state(folder_of(state, 2)).tree
    packed_nets = [b"".join(trees.pack(each["experts"]["fofe"]["weights"])) for each in weights]
    assert packed_nets[0] == packed_nets[1]

    server, client = cluster(stack, state, 3)
    assert client.stats()["tokens"] == position + 5
    assert client.feed("last words\n", stream=ON[2])["position"] == 5
    assert server.stop() == 0
    assert Model(state).score("last words") > Model(state).score("words last") + 2
    with Server(state) as alone, Client(alone.endpoints["bind"]) as client:
        assert client.stats()["tokens"] == position + 8


def test_a_clean_stop_saves_what_every_servers_net_has_learnt(tmp_path, stack):
    (config := tmp_path / "config").write_text(
        'experts = ["fofe"]\n[fofe]\nslots = 300\nwidth = 8\nhidden = 8\nnoise = 8\n'
    )
    server, client = cluster(stack, tmp_path / "state", 2, "--config", config, "--pretokenized")
    client.feed(PROSE * 3, stream=ON[2])
    (folder,) = (
        each.split("=")[1]
        for child in psutil.Process(server.process.pid).children()
        if child.name() == "raylet"
        for each in child.cmdline()
        if each.startswith("--temp_dir=")
    )
    assert os.stat(os.path.dirname(folder)).st_mode & 0o777 == 0o700
    assert server.stop() == 0
    (text := tmp_path / "text").write_text(PROSE * 3)
    run("replay", text, "--config", config, "--pretokenized", "--save", tmp_path / "alone")
    expected = Model(tmp_path / "alone").score(PROSE[:1000])
    assert Model(tmp_path / "state").score(PROSE[:1000]) == pytest.approx(expected, rel=0.01)


def test_profiles_keep_their_owners_and_a_stop_keeps_piped_text(tmp_path, stack):
    for name in "server", "allowed/ann", "allowed/bob":
        keys.generate(str(tmp_path / name))
    flags = "--key", tmp_path / "server.key_secret", "--allow", tmp_path / "allowed"
    flags += "--experts", "kn", "--pretokenized", "--text", "tcp://127.0.0.1:*"
    ann, bob = (
        {"key": tmp_path / f"allowed/{name}.key_secret", "server_key": tmp_path / "server.key"}
        for name in ("ann", "bob")
    )
    server, client = cluster(stack, state := tmp_path / "state", 2, *flags, **ann)
    for profile in ON.values():
        with Predictor.connect(
            server.endpoints["bind"], profile=profile, timeout=120, **ann
        ) as own:
            own.add_words(["Zarathin"])
            assert own.words() == ["Zarathin"]
        with (
            Predictor.connect(server.endpoints["bind"], profile=profile, **bob) as other,
            pytest.raises(Refused, match="may not open"),
        ):
            other.words()

    os.kill(client.stats()["servers"]["2"]["pid"], signal.SIGSTOP)
    pair = keys.client_keys(**ann)
    text = stack.enter_context(zmq.Context.instance().socket(zmq.PUSH))
    text.curve_publickey, text.curve_secretkey = pair.public, pair.secret
    text.curve_serverkey, text.linger = pair.server, 0
    text.connect(server.endpoints["text"])
    for name in ON[2], ON[1]:
        text.send_multipart([name.encode() + b"\0", b"one two\n"])
    wait_until(lambda: client.stats()["tokens"] == 3)
    assert client.stats()["servers"]["2"]["state"] == "down"
    server.process.terminate()
    wait_until((state / "spool").exists)
    assert server.stop() == 0
    with Server(state) as alone, Client(alone.endpoints["bind"]) as client:
        wait_until(lambda: client.stats()["tokens"] == 6)
        assert client.stats()["waiting"] == 0


@pytest.mark.slow
def test_lost_nodes_lose_no_token():
    command = [sys.executable, "-m", "tools.cluster_faults", "--kills", "6"]
    done = subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, capture_output=True, text=True)
    assert (done.returncode, "by server: [0, 0, 0]" in done.stdout) == (0, True), done.stderr


def test_each_tenant_of_a_drafter_lives_on_one_server(tmp_path, stack):
    server, _ = cluster(stack, tmp_path, 2, "--vocab-size", 1000, "--experts", "kn")
    with Drafter.connect(server.endpoints["bind"], timeout=120) as drafter:
        for seed, tenant in [*ON.items()] * 5:
            answer(drafter, [], phrase(seed), tenant=tenant)
        for seed, tenant in ON.items():
            assert next_after(drafter, phrase(seed, 10), tenant=tenant) == phrase(seed, 12)[10:]
