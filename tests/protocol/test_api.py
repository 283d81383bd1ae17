"""The requests of protocol 1, and their checks."""

import pytest

from foreword.protocol import api
from foreword.protocol.errors import Refused

INPUT = "stream text tokens tags masked"
PROTOCOL_1 = {
    "feed": f"{INPUT} producer seq scores",
    "score": f"{INPUT} more cursor",
    "predict": f"{INPUT} k",
    "close": "stream producer seq",
    "suggest": "profile text k phrases repeats",
    "learn": "profile text",
    "profile": "profile action words",
    "stats": "",
    "snapshot": "",
    "ping": "",
}


def test_every_request_and_field_of_protocol_1_is_kept():
    assert api.VERSION == 1
    for op, fields in PROTOCOL_1.items():
        assert set(fields.split()) <= set(api._OPS[op])


@pytest.mark.parametrize(
    "fields",
    [
        {"ids": "c2VjcmV0cw=="},
        {"ids": b"secrets"},
        {"ids": [-1]},
        {"ids": [2**31]},
        {"ids": [True]},
        {"ids": [1.0]},
        {"tokens": "secrets"},
        {"text": b"secrets"},
        {"text": "", "stream": "secrets\0"},
        {"text": "", "scores": "secrets `$.secrets`"},
        {"text": "", "secrets": 1},
    ],
)
def test_a_bad_field_is_refused_without_being_quoted(fields):
    with pytest.raises(Refused, match=r"must be|takes only") as caught:
        api.check({"v": 1, "op": "feed"} | fields)
    assert "secrets" not in str(caught.value)
