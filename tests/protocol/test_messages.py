from contextlib import suppress
from dataclasses import asdict

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foreword.protocol import trees
from foreword.protocol.errors import ProtocolError
from foreword.protocol.messages import (
    VERSION,
    Failed,
    Hello,
    Read,
    Scores,
    Setup,
    State,
    Text,
    decode,
    encode,
    state_frame,
)

MESSAGES = [
    Hello("0.1.0", ""),
    Setup("fofe", "{}", 2**63 - 1, 2, b"state"),
    Read(np.int64([7, 2**40]), np.int32([1, 2]), np.int32([5, 1, 2]), True),
    Setup("spelling", "{}", 0, 30, b"", tuple("é" * 30), True),
    Read(
        np.int64([0]), np.int32([1]), np.int32([2]), True, text=Text(("a",), (" a",), -np.ones(1))
    ),
    Read(np.int64([-1]), np.int32([0]), np.int32([]), False),
    Scores(np.array([[1e-300, 0.5]]).T, np.zeros((2, 0), np.float32)),
    Failed("naïve"),
]


@pytest.mark.parametrize("message", MESSAGES)
def test_round_trip(message):
    decoded = decode(encode(message))
    assert type(decoded) is type(message)
    np.testing.assert_equal(asdict(decoded), asdict(message))


REST = [[0], b""], [b"\x90", b"\x90", b""], False
"""The fields of a `Read` after `learn`."""


@pytest.mark.parametrize(
    "value",
    [
        None,
        [VERSION - 1, "Ping"],
        [VERSION, "Goodbye"],
        [VERSION, "Ping", 1],
        [VERSION, "Close", True],
        [VERSION, "Close", "1"],
        [VERSION, "Read", [[0], b""], [[0], b""], [[2], b"1234"], True, *REST],
        [VERSION, "Read", [[0], b""], [[0], b""], [[1, 1], b"1234"], True, *REST],
        [VERSION, "Read", [[0], b""], [[0], b""], [[2**64 - 1], b""], True, *REST],
        {"kind": "Hello"},
    ],
)
def test_malformed_messages_are_refused(value):
    with pytest.raises(ProtocolError):
        decode(msgpack.packb(value))


@settings(max_examples=300)
@given(st.sampled_from(MESSAGES), st.integers(0, 60), st.binary(max_size=3))
def test_a_damaged_frame_is_a_message_or_a_protocol_error(message, place, damage):
    frame = encode(message)
    with suppress(ProtocolError):
        decoded = decode(frame[:place] + damage + frame[place + 1 :])
        assert encode(decode(encode(decoded))) == encode(decoded)


@pytest.mark.parametrize("floats", [0, 3, 20_000])
def test_a_state_that_is_not_copied_is_the_same_message(floats):
    tree = {"flag": np.array([True]), "weights": np.arange(floats, dtype=np.float32)}
    pieces = trees.pack(tree)
    frame, packed = state_frame(pieces), b"".join(pieces)
    assert msgpack.unpackb(frame) == [VERSION, "State", packed]
    assert decode(frame) == decode(encode(State(packed))) == State(packed)
    for copy in True, False:
        unpacked = trees.unpack(decode(frame).packed, copy)
        np.testing.assert_equal(unpacked, tree)
        assert unpacked["weights"].flags.writeable == copy
    for damaged in frame[:-1], frame + b"\0":
        with pytest.raises(ProtocolError):
            decode(damaged)
    with pytest.raises(ValueError, match="not an array"):
        trees.unpack(packed[:-1], copy=False)
