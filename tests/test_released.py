"""What release 0.1.0 offered is still there. Its stored files are in `tests/engine/storage/`.

The file in `released/` was written by that release's own code, and never changes.
"""

import tomllib
from pathlib import Path

from foreword.engine.config.loader import Flags, read_config
from foreword.engine.text.reader import Source
from foreword.protocol import api

RELEASED = Path(__file__).with_name("released")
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


def test_every_config_key_is_kept_with_its_default():
    path = RELEASED / "0.1.0.toml"
    written = tomllib.loads(path.read_text())
    full = Flags({}, config=read_config(Source(str(path)))).settings()
    bare = Flags({}, config={"experts": written["experts"]}).settings()
    assert (full.memory, full.half_life) == (64_000_000, 2_000_000)
    for name in "fofe", "tfrbm", "frbm", "lbl":
        assert written[name].items() <= full.recipes[name].items()
        assert written[name].items() <= bare.recipes[name].items()


def test_every_request_and_field_of_protocol_1_is_kept():
    assert api.VERSION == 1
    for op, fields in PROTOCOL_1.items():
        assert set(fields.split()) <= set(api._OPS[op])
