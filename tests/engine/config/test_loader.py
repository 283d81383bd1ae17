"""Presets and config files."""

from dataclasses import asdict, replace

import pytest

from foreword.engine.config.loader import PRESETS, Flags, read_config, read_preset
from foreword.engine.config.settings import Settings
from foreword.engine.text.reader import Source
from foreword.protocol.errors import InputError
from tests.support import ROOT
from tests.wire import PROSE, replayed

CONFIG = """
experts = ["lbl2", "kn", "frbm"]
order = 3

[lbl2]
model = "lbl"
window = 2
rehearsals = 1
"""


@pytest.fixture
def config(tmp_path):
    def config(text):
        (tmp_path / "c.toml").write_bytes(text.encode())
        return read_config(Source(str(tmp_path / "c.toml")))

    return config


def test_a_flag_overrides_the_config_which_overrides_the_preset(config):
    given = config("order = 3\nseed = 4\n[fofe]\ndropout = 0")
    settings = Flags({"order": 2}, None, "best", given).settings()
    assert (settings.order, settings.seed, settings.recipes["fofe"]["dropout"]) == (2, 4, 0)
    assert settings.recipes["fofe"]["rehearsals"] == read_preset("best")["fofe"]["rehearsals"]
    assert config("\ufeff" + CONFIG.replace("\n", "\r\n").rstrip()) == config(CONFIG)


def test_a_stored_model_opens_under_its_presets_name_after_that_has_changed(config):
    made = Settings(("kn", "fofe"), recipes={"fofe": {"width": 8, "hidden": 9}}, preset="fast")
    assert Flags({}, preset="fast").settings(asdict(made), "dir") == made
    assert Flags({}, None, "fast", config("[fofe]\nwidth = 8")).settings(asdict(made)) == made
    with pytest.raises(InputError, match="with another --preset or --config"):
        Flags({}, None, "fast", config("[fofe]\nwidth = 7")).settings(asdict(made), "dir")


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.name)
@pytest.mark.parametrize("preset", [None, *PRESETS])
def test_each_shipped_config_goes_with_any_preset(path, preset):
    shipped = read_config(Source(str(path)))
    assert {*Flags({}, None, preset, shipped).settings().experts} == {*shipped["experts"]}


def test_a_config_can_turn_a_presets_split_softmax_off_but_not_muddle_it(config):
    flat = Flags({}, None, "balanced", config("[fofe]\nhead = 0")).settings()
    assert flat.recipes["fofe"]["head"] == 0
    with pytest.raises(InputError, match="'middle', 2560, must be 0 or above 'head'"):
        Flags({}, None, "balanced", config("[fofe]\nhead = 3000")).settings()


def test_the_counts_expert_goes_with_the_table_that_it_reads():
    assert "counts" in Flags({}).settings().experts
    assert "counts" not in Flags({}, drop=("kn",)).settings().experts
    assert "counts" not in Flags({"order": 1}).settings().experts
    with pytest.raises(InputError, match="'counts' needs 'kn'"):
        Flags({"experts": ("counts", "cache")}).settings()


@pytest.mark.parametrize("made", PRESETS)
@pytest.mark.parametrize("asked", [None, *PRESETS])
def test_a_stored_model_takes_only_its_own_preset(made, asked):
    stored, flags = asdict(Flags({}, preset=made).settings()), Flags({}, preset=asked)
    if asked in (None, made):
        assert flags.settings(stored, "dir") == Settings(**stored)
    else:
        with pytest.raises(InputError, match="dir: this model was made with"):
            flags.settings(stored, "dir")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("order 3", "line 1"),
        ("oder = 3", "'oder' is not a neural expert's table"),
        ("order = '3'", "'order' must be a whole number"),
        ("experts = [1]", "'experts' must be a list of names"),
        ("[kn]", "'kn' is not a neural expert's table"),
        ("[fofe]\npos = 'tie'", "must be one of none, mono, fofe-mono, fofe-tie"),
        ("[mine]", "expert 'mine': 'model' must be one of"),
        ("[fofe]\nhiden = 3", "no setting 'hiden'"),
        ("[fofe]\nhidden = 3.5", "'hidden' must be a whole number from 1 to 4096"),
        ("[fofe]\nhidden = true", "'hidden' must be a whole number"),
        ("[fofe]\ndropout = nan", "'dropout' must be a number from"),
        ("[fofe]\nalphas = [1.0]", "'alphas' must be a number from 0 to 0.999"),
        ("[fofe]\nalphas = 0.7", "'alphas' must be a list"),
        ("[fofe]\nobjective = 'mle'", "must be one of nce, nce-context, nce-estimated, softmax"),
        ("[fofe]\nslots = 200000", "must be at most"),
        ("a = " + "[" * 5000, "recursion"),
        ("#" * 70_000, "at most 65,536 characters"),
    ],
    ids=range(17),
)
def test_a_bad_config_is_named(config, text, cause):
    with pytest.raises(InputError, match=rf"c\.toml: .*{cause}"):
        config(text)


@pytest.mark.parametrize(("preset", "table"), [(None, "lbl"), ("fast", "tfrbm")])
def test_a_table_that_no_expert_would_use_is_refused(config, preset, table):
    with pytest.raises(InputError, match=rf"\[{table}\] needs a list of 'experts'"):
        Flags({}, preset=preset, config=config(f"[{table}]")).settings()
    assert (
        Flags({"experts": [table]}, config=config(f"[{table}]\nwindow = 7"))
        .settings()
        .recipes[table]["window"]
        == 7
    )


def test_a_configured_model_runs_in_workers_and_is_stored(tmp_path, config):
    config(CONFIG)
    flags = "--config", tmp_path / "c.toml", "--device", "cpu"
    whole = replayed(tmp_path, 2 * PROSE, *flags)
    assert list(whole[0]["experts"]) == ["kn", "frbm", "lbl2"]
    first = replayed(tmp_path, PROSE, *flags, "--save", tmp_path / "s")
    assert first + replayed(tmp_path, PROSE, "--load", tmp_path / "s", "--device", "cpu") == whole


def test_a_config_extends_the_default_preset_unless_it_lists_its_experts(config):
    text = "memory = '2MB'\nhalf_life = 5000\n[fofe]\nwidth = 8"
    flags, default = Flags({}, config=config(text)), Flags({}).settings()
    recipes = default.recipes | {"fofe": default.recipes["fofe"] | {"width": 8}}
    made = replace(default, recipes=recipes, memory=2 * 10**6, half_life=5000)
    assert flags.settings() == made == flags.settings(asdict(made))
    listed = Flags({}, config=config("experts = ['fofe']\n" + text)).settings()
    assert listed == Settings(
        ("fofe",), recipes={"fofe": {"width": 8}}, memory=2 * 10**6, half_life=5000
    )


@pytest.mark.parametrize("flags", [{}, {"preset": "fast"}, {"config": {"experts": ["kn"]}}])
def test_ids_and_bytes_get_longer_matches_and_a_memory_limit_under_any_preset(flags):
    words, ids, octets = (Flags({"vocab_size": n}, **flags).settings() for n in (None, 5000, 256))
    assert words.order < ids.order <= octets.order
    assert (words.memory, ids.memory > 0, octets.memory > 0) == (0, True, True)
