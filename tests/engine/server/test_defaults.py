"""A server with no flags is private and bounded, and its masks stay with its state."""

import os
import stat
from pathlib import Path

import msgpack
import pytest
import zmq

from foreword import Client, InputError, Model, Predictor, Refused
from foreword.engine.config.budget import default_memory
from foreword.engine.server.machine import available_memory
from foreword.engine.storage.directory import read_state
from foreword.protocol.default_endpoint import default_endpoint
from foreword.protocol.lines import MASK
from tests.support import stored, wait_until
from tests.wire import ask, connect, learnt, run, run_json, start

SECRET, PASSWORD = "Xk7pQz9w", r"password=\S+"
LINE = f"login password={SECRET} ok\n"


def test_clients_find_a_server_that_only_its_owner_can_reach(own_default, stack, tmp_path):
    stack.callback(os.umask, os.umask(0))
    flags = "--experts", "kn", "--alerts", "--text", f"ipc://{own_default['TMPDIR']}/text"
    server = start(stack, "serve", "--state", tmp_path, *flags, env=own_default)
    endpoints = [each.split("=")[1] for each in server.stdout.readline().decode().split()[1:]]
    sockets = [Path(each.removeprefix("ipc://")) for each in endpoints]
    assert [each.stat().st_mode & 0o077 for each in [*sockets, sockets[0].parent]] == [0] * 5
    assert run("send", input=b"a cat\n", env=own_default).returncode == 0
    with Client() as client, Predictor.connect() as predictor:
        assert (client.stats()["tokens"], predictor.suggest("a c")[0].text) == (3, "cat")


@pytest.mark.parametrize("fault", ["open", "link", "foreign"])
def test_a_folder_that_another_user_could_have_set_up_is_refused(own_default, monkeypatch, fault):
    user = os.geteuid() + (fault == "foreign")
    monkeypatch.setattr(os, "geteuid", lambda: user)
    folder = Path(own_default["TMPDIR"], f"foreword-{user}")
    if fault == "link":
        folder.symlink_to(folder.parent)
    else:
        folder.mkdir()
        folder.chmod(stat.S_IRWXU | stat.S_IXOTH * (fault == "open"))
    for use in default_endpoint, Client, Predictor.connect:
        with pytest.raises(InputError, match="not a folder that only you can enter"):
            use()


@pytest.mark.parametrize("flags", [[], ["--insecure"]])
def test_over_tcp_profiles_need_a_key(serve, tmp_path, flags):
    Predictor.open(tmp_path / "state", starter=False).learn("dinner with Zorvath")
    server, client = serve("--bind", "tcp://127.0.0.1:*", *flags)
    with Predictor.connect(server.endpoints["bind"]) as p:
        for call in p.words, p.delete_profile, lambda: p.suggest("Zor"), lambda: p.learn("x"):
            with pytest.raises(Refused, match="over TCP, profiles need a key"):
                call()
    assert client.feed("a\n")["position"] == 2


def test_nothing_that_a_mask_hides_leaves_the_server(serve, stack):
    server, client = serve("--mask", PASSWORD)
    bind, events = server.endpoints["bind"], connect(stack, zmq.SUB, server.endpoints["events"])
    events.subscribe(b"")
    wait_until(lambda: client.feed("a\n") and events.poll(50))
    socket = connect(stack, zmq.REQ, bind)
    replies = [
        client.feed(LINE, scores=True),
        client.feed(LINE[:-6], scores=True),
        client.feed(LINE[-6:], scores=True),
        client.feed(["login", "password", "=", SECRET, "\n"], scores=True),
        *(
            client.feed([each], scores=True)
            for each in ("pass", "\n", "password", "=", SECRET, "\n")
        ),
        client.score(LINE),
        ask(socket, "feed", text=f"{MASK} end\n", masked=[f"password={SECRET}"], scores=True),
        client.predict(k=1000),
        client.stats(),
    ]
    published = []
    while "end" not in published:
        published += msgpack.unpackb(events.recv_multipart()[1])["tokens"]
    assert replies[0]["scores"]["tokens"] == ["login", f" {MASK} ", "ok", "\n"]
    assert SECRET[:4] not in repr(replies + published)
    assert SECRET[:4].encode() not in stored(server.state)


def test_masks_cover_profiles(serve):
    server, _ = serve("--mask", r"Zorv\w+")
    Predictor.connect(server.endpoints["bind"]).learn("dinner with Zorvath")
    Predictor.open(server.state).learn("lunch with Zorvath")
    assert b"Zorvath" not in stored(server.state)


def test_a_clients_masks_cover_tokens_and_leave_others_as_they_are(serve):
    server, client = serve("--pretokenized", masks=[r"card \d+ \d+"])
    client.feed(["New York", "\n"])
    client.feed(["a"] * 58 + ["card", "4111", "1111", "ok", "\n"])
    assert learnt(server) == ["a " * 58 + f"{MASK} ok\n"]
    assert "New York" in [each["token"] for each in client.predict()["predictions"]]


def test_masks_stay_with_the_state_until_they_are_dropped(serve, tmp_path):
    state = tmp_path / "state"
    for flags in ["--mask", PASSWORD], [], ["--mask", "other"]:
        server, client = serve(*flags)
        client.feed(LINE)
        server.kill()
    run_json("replay", "-", "--load", state, "--save", state, input=LINE.encode())
    (model := Model(state)).learn(LINE)
    model.save(state)
    assert model.score(LINE) == model.score(f"login {MASK} ok")
    assert SECRET.encode() not in stored(state)
    _, client = serve("--drop-masks", "--mask", "ok")
    assert "".join(client.score(LINE)["scores"]["tokens"]) == LINE.replace("ok", MASK)


def test_a_new_state_gets_a_budget_and_keeps_it(serve, tmp_path):
    server, client = serve()
    assert client.stats()["settings"]["memory"] == default_memory(available_memory())
    server.kill()
    assert read_state(server.state).tree["settings"]["memory"] == default_memory(available_memory())
    (tmp_path / "c.toml").write_text('memory = "3MB"')
    for name, flags, memory in [
        ("config", ["--config", tmp_path / "c.toml"], 3_000_000),
        ("none", ["--memory", "none"], None),
    ]:
        for given in flags, []:
            server, client = serve(*given, state=name)
            assert client.stats()["settings"]["memory"] == memory
            server.kill()


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "1000000000"}),
        ("0::/a/b", {"a/memory.max": "1000000000", "a/b/memory.max": "max"}),
        ("0::/a", {"a/memory.max": "2000000000", "a/memory.high": "1000000000"}),
        ("3:cpu:/\n4:memory:/not/mounted", {"memory/memory.limit_in_bytes": "1000000000"}),
    ],
)
def test_a_containers_limit_decides_the_budget(tmp_path, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert default_memory(available_memory(tmp_path)) == 150_000_000


def test_send_from_a_pipe_outlasts_a_long_restart_and_a_refusal(serve, stack):
    server, client = serve("--max-streams", 1)
    client.feed("first\n", stream="other")
    sender = start(stack, "send", "--connect", server.endpoints["bind"], "--stream", "log")
    sender.stdin.write(b"one\n")
    assert b"trying again" in sender.stderr.readline()
    client.close_stream("other")
    wait_until(lambda: len(learnt(server)) == 2)
    server.kill()
    sender.stdin.write(b"two\n")
    assert b"waiting for the server" in sender.stderr.readline()
    server.start()
    sender.stdin.close()
    assert (sender.wait(60), client.stats()["tokens"]) == (0, 6)
