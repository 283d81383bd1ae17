"""Where the server agrees to listen, and whom it lets in. Every socket here is on loopback."""

import pytest
import zmq

from foreword import Client, InputError, Unreachable
from foreword.engine.cli import main
from foreword.engine.server.access import Access
from foreword.protocol.keys import client_keys
from foreword.protocol.sockets import Link
from tests.support import wait_until
from tests.wire import run

FREE = "tcp://127.0.0.1:*"


@pytest.fixture(autouse=True)
def keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "server", "allowed/friend", "stranger":
        assert main(["keygen", name]) == 0


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "eth0", "192.0.2.1", "127.0.0.1.example"])
def test_other_addresses_need_keys_or_insecure(host):
    endpoints = ["ipc://s", "tcp://localhost:1", "tcp://[::1]:*", f"tcp://{host}:7370"]
    Access().check(endpoints[:3])
    with pytest.raises(InputError, match="other machines could reach this"):
        Access().check(endpoints)
    Access(insecure=True).check(endpoints)
    Access("server.key_secret", ["allowed"]).check(endpoints)


@pytest.mark.parametrize("flag", ["--bind", "--text", "--events", "--workers"])
def test_that_holds_for_every_socket(flag, capfd, tmp_path):
    # No interface has this name, so nothing would be bound even if the check were lost.
    assert main(["serve", "--state", "s", "--bind", FREE, flag, "tcp://nosuch0:1"]) == 1
    assert "--insecure" in capfd.readouterr().err
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("keygen server", "server.key: refusing to overwrite"),
        ("serve --state s --key server.key_secret", "--key and --allow go together"),
        ("serve --state s --key server.key --allow allowed", "holds no secret key"),
        ("serve --state s --key server.key_secret --allow nobody.key", "nobody.key: there is no"),
        ("serve --state s --bind 127.0.0.1:7370", "an endpoint is tcp://HOST:PORT or ipc://PATH"),
        ("serve --state s --bind tcp://127.0.0.1:70000", "an endpoint is"),
        (f"serve --state s --bind ipc://{'x' * 200}", "an ipc path holds at most"),
        ("serve --state s --bind ipc://server.key", "refusing to replace a file"),
        ("serve --state s --bind ipc://a --text ipc://no/t", "ipc://no/t: cannot be bound"),
        ("serve --state server.key --bind ipc://a", "cannot be used as a state directory"),
        ("stats --connect ipc://a --key stranger.key_secret", "needs both"),
    ],
)
def test_bad_flags_get_one_line(command, cause, capfd, tmp_path):
    key = (tmp_path / "server.key").read_bytes()
    capfd.readouterr()
    assert main(command.split()) == 1
    out, err = capfd.readouterr()
    assert (out, err.count("\n"), cause in err) == ("", 1, True), err
    assert (tmp_path / "server.key").read_bytes() == key
    assert not list(tmp_path.glob("s/snapshot*"))


def test_a_live_address_and_a_state_in_use_are_left_alone(serve, tmp_path):
    server, client = serve("--bind", "ipc://s", "--text", FREE)
    for state, bind, cause in [
        ("other", "ipc://s", b"Address already in use"),
        ("other", server.endpoints["text"], b"Address already in use"),
        (server.state, FREE, b"is in use by another process"),
    ]:
        done = run("serve", "--state", state, "--bind", bind)
        assert (done.returncode, cause in done.stderr) == (1, True)
    done = run("replay", "server.key", "--load", server.state, "--save", server.state)
    assert b"is in use by another process" in done.stderr
    assert client.stats()["tokens"] == 0
    server.kill()
    server.start()  # The dead server's socket files are not in the way.
    assert server.stop() == 0
    assert not list(tmp_path.glob("s.*")) + list(tmp_path.glob("s"))


def test_only_listed_keys_get_in_on_any_socket(serve, tmp_path):
    friend = {"key": "allowed/friend.key_secret", "server_key": "server.key"}
    flags = "--key", "server.key_secret", "--allow", "allowed", "--text", FREE, "--workers", FREE
    server, client = serve(*flags, **friend)
    assert client.feed("hello\n") == {"position": 2}
    assert (tmp_path / "server.key_secret").stat().st_mode & 0o077 == 0

    def gets_in(kind, name, key):
        with Link(kind, server.endpoints[name], key and client_keys(key, "server.key")) as link:
            wait_until(lambda: link.wait(0.1) or link.greeted or link.ended)
            return link.greeted

    kinds = {"bind": zmq.DEALER, "text": zmq.PUSH, "events": zmq.SUB, "workers": zmq.DEALER}
    for name, kind in kinds.items():
        assert gets_in(kind, name, friend["key"])
        assert not gets_in(kind, name, None)
        with pytest.raises(Unreachable, match="not on the allow-list"):
            gets_in(kind, name, "stranger.key_secret")
    with (
        Client(server.endpoints["bind"], timeout=1) as plain,
        pytest.raises(Unreachable, match="need keys"),
    ):
        plain.stats()

    (tmp_path / "stranger.key").rename(tmp_path / "allowed" / "stranger.key")
    assert gets_in(zmq.DEALER, "bind", "stranger.key_secret")
