"""States that earlier releases wrote. These files and figures never change.

format-1 has all four experts, the neural ones tiny, and was taught made-up sentences.
"""

import lzma
from pathlib import Path

import pytest

from foreword import Client
from foreword.protocol.connection import Connection
from tests.support import wait_until
from tools._server import Server


def test_format_1_opens_whole(tmp_path):
    for packed in Path(__file__).with_name("format-1").iterdir():
        (tmp_path / packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))
    with Server(tmp_path) as server, Client(server.endpoints["bind"]) as client:
        wait_until(lambda: client.stats()["since_start"]["tokens"])
        stats = client.stats()
        assert (stats["tokens"], stats["vocabulary"], stats["streams"]) == (1487, 18, 3)
        assert (stats["records"], stats["settings"]["order"]) == (8, 4)
        resent = Connection(server.endpoints["bind"], 10)
        assert resent.send("feed", text="t sat", producer="p", seq=2).result()["duplicate"]
        resent.close()
        scores = client.feed(" on a roof\n", stream="notes", scores=True)["scores"]
    assert "".join(scores["tokens"]) == "the cat sat on a roof\n"
    sums = {name: sum(column) for name, column in scores["experts"].items()}
    assert sums | {"mixture": sum(scores["logprobs"])} == pytest.approx(
        {"kn": -10.278, "cache": -30.577, "fofe": -17.58, "tfrbm": -18.117, "mixture": -12.353},
        abs=0.01,
    )
