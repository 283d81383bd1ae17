"""Drafters that share a server."""

import pytest

from foreword import Drafter, InputError, Refused
from foreword.protocol.connection import Connection
from tests.engine.drafting.answers import answer, next_after, phrase
from tests.support import wait_until
from tests.wire import run
from tools.support.server import Server

FLAGS = "--vocab-size", "1000", "--experts", "kn"


def test_replicas_share_a_tenant_and_draft_as_one_drafter_would(tmp_path):
    local = Drafter(1000)
    with Server(tmp_path / "state", *FLAGS) as server:
        for turn in range(4):
            with Drafter.connect(server.endpoints["bind"], timeout=60) as replica:
                drafts = answer(replica, phrase(turn), said := phrase(turn) + phrase(9))
            assert drafts == answer(local, phrase(turn), said)
        assert len(drafts) < 20
        assert server.stop() == 0
    with Drafter.open(tmp_path / "state", 1000) as drafter:
        assert next_after(drafter, phrase(9, 10)) == phrase(9, 12)[10:]


def test_a_key_is_a_tenant(tmp_path):
    (tmp_path / "allowed").mkdir()
    for name in "server", "allowed/ann", "allowed/bob":
        run("keygen", tmp_path / name)
    keys = "--key", tmp_path / "server.key_secret", "--allow", tmp_path / "allowed"
    with Server(tmp_path / "state", *FLAGS, *map(str, keys)) as server:
        ann, bob = (
            Drafter.connect(
                server.endpoints["bind"],
                tenant="team",
                timeout=60,
                key=tmp_path / f"allowed/{name}.key_secret",
                server_key=tmp_path / "server.key",
            )
            for name in ("ann", "bob")
        )
        with ann, bob:
            for _ in range(5):
                answer(ann, [], phrase(1))
            assert next_after(ann, phrase(1, 10)) == phrase(1, 12)[10:]
            assert next_after(bob, phrase(1, 10))[:1] != phrase(1, 11)[10:]


def test_a_request_outlives_its_server(tmp_path):
    flags, text = (*FLAGS, "--bind", endpoint := f"ipc://{tmp_path}/bind"), phrase(0, 100)
    with Server(tmp_path / "state", *flags):
        drafter = Drafter.connect(endpoint, timeout=1)
        for seed in range(2, 7):
            answer(drafter, phrase(seed), phrase(1) + phrase(seed))
        (request := drafter.request(text)).extend(text[:30])
        wait_until(lambda: request.draft(2) == text[30:32])
    request.extend(text[30:40])
    assert [request.draft() for _ in range(1000)] == [[]] * 1000
    with Server(tmp_path / "state", *flags), drafter, request:
        wait_until(request.draft)
        request.extend(text[40:45])
        assert request.draft(2) == text[45:47]
        assert next_after(drafter, phrase(1, 10)) == phrase(1, 12)[10:]


def test_a_call_that_is_sent_twice_is_learnt_once_and_bad_ones_are_refused(tmp_path):
    with Server(tmp_path / "state", *FLAGS) as server:
        connection = Connection(server.endpoints["bind"], 60)

        def draft(**fields):
            return connection.send("draft", stream="a", more=True, **fields).result()

        assert draft(prompt=b"", ids=[1, 2, 1]) == draft(prompt=b"", ids=[1, 2, 1])
        assert draft(ids=[2], position=3)["ids"][0] == 1
        for fields, code in [
            ({"ids": [1], "position": 9}, "expired"),
            ({"tenant": "other"}, "expired"),
            ({"ids": [1000], "position": 4}, "bad_request"),
            ({"prompt": b"odd"}, "bad_request"),
        ]:
            with pytest.raises(Refused) as refusal:
                draft(**fields)
            assert refusal.value.code == code
        connection.close()


def test_a_server_of_words_or_on_tcp_without_keys_is_refused(tmp_path):
    with Server(tmp_path / "words", "--experts", "kn") as server, pytest.raises(InputError):
        Drafter.connect(server.endpoints["bind"])
    with (
        Server(tmp_path / "open", *FLAGS, "--bind", "tcp://127.0.0.1:*") as server,
        pytest.raises(Refused, match="need a key"),
    ):
        Drafter.connect(server.endpoints["bind"])
