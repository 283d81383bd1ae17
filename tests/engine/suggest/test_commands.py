"""`replay --keystrokes`, `build`, and the terminal example."""

import runpy

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from foreword import Predictor
from foreword.engine.suggest import history
from tests.support import ROOT, stored
from tests.wire import run, run_json


@pytest.mark.parametrize(("flags", "keys", "first"), [([], 13 + 4, 2), (["--frozen"], 26, 0)])
def test_keys_are_counted(flags, keys, first):
    result = run_json("replay", "--keystrokes", 1, *flags, "-", input=b"hello, world\n" * 2)
    # Taking "hello" adds no space, so its comma and space are typed: 1 + 2 + 1 keys.
    assert (result["characters"], result["words"]) == (26, 4)
    assert (result["keys"], result["top_1"]) == (keys, first / 4)
    assert result["savings"] == pytest.approx(1 - result["keys"] / 26)


def test_typing_uses_the_model_and_leaves_no_profile(built, server, tmp_path):
    (tmp_path / "t").write_text("We met Alice in Paris\n")
    for model, folder in (
        (("--load", built), built),
        (("--connect", server.endpoints["bind"]), server.state),
    ):
        before = sorted(folder.glob("profiles/*"))
        assert run_json("replay", "--keystrokes", 3, *model, tmp_path / "t")["keys"] == 5
        assert sorted(folder.glob("profiles/*")) == before
    done = run(
        "replay", "--keystrokes", 3, "--experts", "kn", "--train", tmp_path / "t", tmp_path / "t"
    )
    assert b"77.27%  (5 keys for 22 characters)" in done.stdout


def test_build_refuses_a_bad_file_before_it_writes(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"fine\n" * 50_000 + b"caf\xe9\n")
    done = run("build", tmp_path, "--save", tmp_path / "state")
    assert (done.returncode, b"a.txt: line 50001" in done.stderr) == (1, True)
    assert not (tmp_path / "state").exists()


def test_a_model_can_be_added_to_a_state_that_a_predictor_made(tmp_path):
    Predictor.open(tmp_path, starter=False).learn("a plinth")
    run_json(
        "replay", "-", "--experts", "kn", "--load", tmp_path, "--save", tmp_path, input=b"a plover"
    )
    assert {each.text for each in Predictor.open(tmp_path).suggest("a pl")} == {"plinth", "plover"}


def test_the_terminal_example(english):
    example = runpy.run_path(str(ROOT / "examples/prompt.py"))
    predictor = Predictor.open(english)
    found = next(
        example["Suggestions"](predictor).get_completions(example["Document"]("you tomo"), None)
    )
    assert (found.text, found.start_position) == ("tomorrow", -4)
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        keys.send_text("Plimsoll\r\x04")
        example["main"](str(english))
    assert predictor.words() == ["Plimsoll"]
    predictor.delete_profile()


def test_build_takes_named_files_and_other_suffixes(tmp_path):
    for name, text in {"code/a.py": "plinth", "code/b.c": "plumb", "Makefile": "plover"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    command = "build", "code", "Makefile", "--experts", "kn", "--no-starter", "--save", "state"
    assert b"add others with --suffix" in run(*command, cwd=tmp_path).stderr
    assert run(*command, "--suffix", "py", cwd=tmp_path).returncode == 0
    found = Predictor.open(tmp_path / "state").suggest("a pl")
    assert {each.text for each in found} == {"plinth", "plover"}


NOTES = "Dinner with Zorvath tonight. Use Xk7pQz9w\npassword:\nswordfishtango\nSo long\n" * 3


def offered(state, profile=None):
    return [each.text for each in Predictor.open(state, profile=profile).suggest("Dinner with Zor")]


@pytest.fixture
def build(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text(NOTES)
    (tmp_path / "notes/passwords.txt").write_text("bank foxtrotzulu")

    def build(*flags):
        done = run("build", tmp_path / "notes", "--save", tmp_path / "state", *flags)
        assert (done.returncode, b"passwords.txt: is left out" in done.stderr) == (0, True)
        for secret in b"Xk7pQz9w", b"swordfishtango", b"foxtrotzulu":
            assert secret not in stored(tmp_path / "state")
        return done.stdout.decode()

    return build


def test_built_notes_are_one_profiles_and_can_be_forgotten(build, tmp_path):
    state = tmp_path / "state"
    assert "learnt 12 new lines" in build("--language", "de,en")
    assert (offered(state)[0], "Zorvath" in offered(state, "guest")) == ("Zorvath", False)
    assert Predictor.open(state).forget("zorvath") == ["Zorvath"]
    assert "learnt 0 new lines" in build()
    assert b"Zorvath" not in stored(state)
    assert Predictor.open(state).suggest("leider ni")[0].text == "nicht"
    build("--profile", "guest")
    assert offered(state, "guest")[0] == "Zorvath"


def test_shared_notes_are_everyones(build, tmp_path):
    build("--shared", "--experts", "kn")
    assert offered(tmp_path / "state", "guest")[0] == "Zorvath"


def test_words_from_before_a_profiles_latest_text_are_still_offered(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MEMORY", 100)
    Predictor.open(tmp_path, starter=False).learn("Dinner with Zorvath.\n" + "a b c d\n" * 50)
    assert offered(tmp_path) == ["Zorvath"]
