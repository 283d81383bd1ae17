from importlib import metadata

import pytest

from foreword import InputError, Model
from foreword.engine.text.pos_lexicon import likeliest_tags
from tests.wire import run_json


def test_only_a_new_model_with_tags_needs_textblob(tmp_path, monkeypatch):
    (config := tmp_path / "c.toml").write_text("experts = ['fofe']\n[fofe]\npos = 'mono'")
    run_json("replay", "-", "--config", config, "--save", tmp_path / "state", input=b"the cat\n")
    find = metadata.distribution
    monkeypatch.setattr(metadata, "distribution", lambda name: find(name.replace("textblob", "no")))
    with pytest.raises(InputError, match=r'pip install "foreword\[pos\]"'):
        likeliest_tags()
    Model(tmp_path / "state").learn(["the dog"])
