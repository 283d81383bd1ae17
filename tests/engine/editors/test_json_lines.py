"""`foreword suggest`, with a text and with JSON lines."""

import io
import json
import re
import subprocess
import sys

import pytest

from foreword import Predictor
from foreword.engine import cli
from foreword.engine.commands import predictor_options
from foreword.engine.editors import json_lines
from tests.support import ROOT, strict_json
from tools.support.server import ENVIRONMENT

SUGGEST = [sys.executable, "-m", "foreword", "suggest"]


class Replies(io.BytesIO):
    def close(self):
        pass


@pytest.fixture
def predictor(tmp_path):
    with Predictor.open(tmp_path, starter=False) as predictor:
        predictor.learn("Lunch with Zorvath")
        yield predictor


def answers(predictor, *requests):
    lines = [each if type(each) is bytes else json.dumps(each).encode() for each in requests]
    replies = Replies()
    json_lines.serve(predictor, io.BytesIO(b"\n".join(lines)), replies, 3)
    return [*map(strict_json, replies.getvalue().decode("ascii").splitlines())]


def run(*flags, **options):
    options.setdefault("env", ENVIRONMENT)
    return subprocess.run([*SUGGEST, *map(str, flags)], capture_output=True, text=True, **options)


def test_a_suggestion_has_code_point_offsets_and_the_text_that_it_replaces(predictor):
    (reply,) = answers(predictor, {"id": "a", "text": "😀 with zorv", "k": 1, "phrases": None})
    (found,) = reply.pop("suggestions")
    assert reply == {"id": "a", "ok": True}
    assert 0 < found.pop("probability") <= 1
    assert found == {"text": "Zorvath", "start": 7, "end": 11, "replaces": "zorv"}


def test_each_op_reaches_the_profile(predictor):
    replies = answers(
        predictor,
        {"op": "learn", "text": "Quillon"},
        {"op": "add_words", "words": ["Brindle"]},
        {"op": "forget", "word": "Zorvath"},
        {"op": "words"},
        {"op": "block", "word": "Quillon"},
        {"op": "blocked"},
        {"text": "Quil"},
        {"op": "unblock", "word": "Quillon"},
        {"text": "Quil", "phrases": True, "repeats": True},
    )
    assert all(each["ok"] for each in replies)
    assert {*replies[3]["words"]} == {"Lunch", "with", "Quillon", "Brindle"}
    assert replies[5]["words"] == ["Quillon"]
    assert not replies[6]["suggestions"]
    assert replies[8]["suggestions"][0]["text"] == "Quillon"


def test_corrections_letters_keys_and_phrases(tmp_path):
    with Predictor.open(tmp_path) as predictor:
        replies = answers(
            predictor,
            {"op": "correct", "text": "😀 my freind "},
            {"op": "undo_correction", "typed": "freind"},
            {"op": "correct", "text": "my freind"},
            {"op": "next_letters", "text": "Thank y"},
            {"text": "see you to", "keys": ["mno", {"o": 3, "i": 1}, "pqrs"]},
            {"op": "add_phrase", "phrase": "be right there", "abbreviation": "brt"},
            {"op": "phrases"},
            {"op": "remove_phrase", "phrase": "brt"},
            {"op": "phrases"},
        )
    assert replies[0]["correction"].pop("probability") > 0.5
    expected = {"text": "friend", "start": 5, "end": 11, "replaces": "freind"}
    assert (replies[0]["correction"], replies[2]["correction"]) == (expected, None)
    assert replies[3]["letters"]["o"] > 0.9
    assert replies[4]["suggestions"][0]["text"] == "tomorrow"
    stored = [{"phrase": "be right there", "abbreviation": "brt"}]
    assert (replies[6]["phrases"], replies[8]["phrases"]) == (stored, [])


BAD = {
    "each of 'keys'": {"text": "a", "keys": 3},
    "expected a string": {"op": "add_phrase", "phrase": "a", "abbreviation": ["b"]},
    "not JSON": b"see you",
    "not UTF-8": b'{"text": "caf\xe9"}',
    "JSON object": b"[1]",
    "nested too deeply": b"[" * 100_000,
    "longer than": b'{"text": "' + b"a" * 9_000_000 + b'"}',
    "too many digits": b'{"k": ' + b"1" * 5000 + b"}",
    "surrogate": b'{"text": "\\ud83d' + b" a" * 5000 + b'"}',
    "'id' must be": b'{"id": NaN, "text": ""}',
    "'op' must be": {"op": ["close"]},
    "no field 'txt'": {"txt": "a"},
    "needs 'text'": {},
    "'text' must be a string": {"text": 1},
    "'k' must be": {"text": "", "k": True},
    "'phrases' must be": {"text": "", "phrases": "yes"},
    "list of strings": {"op": "add_words", "words": "abc"},
    "item 2": {"op": "add_words", "words": ["a", "b c"]},
    "one word": {"op": "forget", "word": " "},
    "at most 200,000": {"op": "learn", "text": "a" * 200_001},
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_line_is_named_and_the_run_goes_on(predictor, cause):
    bad, good = answers(predictor, BAD[cause], {"text": "Zor"})
    assert not bad["ok"]
    assert cause in bad["error"]
    assert good["ok"]


def test_an_error_keeps_the_id(predictor):
    assert answers(predictor, {"id": 0, "op": "shout"})[0]["id"] == 0


def test_a_bom_crlf_and_blank_lines_are_fine(predictor):
    first, second = '\ufeff{"id": 1, "text": "a\u2028b"}\r', '{"id": 2, "text": ""}'
    replies = answers(predictor, first.encode(), b"\r", b"", second.encode())
    assert [(each["id"], each["ok"]) for each in replies] == [(1, True), (2, True)]


def test_replies_come_at_once_and_a_closed_pipe_ends_quietly(predictor, tmp_path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*SUGGEST, "--state", tmp_path, "-k", "1"]
    with subprocess.Popen(command, env=ENVIRONMENT, bufsize=0, **pipes) as process:
        process.stdin.write(b'{"text": ""}\n')
        assert len(json.loads(process.stdout.readline())["suggestions"]) == 1
        process.stdout.close()
        process.stdin.write(b'{"text": ""}\n')
        assert process.wait(30) == 0
        assert not process.stderr.read()


def test_a_text_gets_readable_lines_or_json(predictor, tmp_path):
    predictor.learn("Zorv\u202eath")
    lines = run("--state", tmp_path, "with", "Zor").stdout.splitlines()
    assert {line.split("%  ")[1] for line in lines} >= {"Zorvath", "Zorv\\u202eath"}
    reply = strict_json(run("--state", tmp_path, "--json", "-k", 1, "with Zor").stdout)
    assert [each["replaces"] for each in reply["suggestions"]] == ["Zor"]


@pytest.mark.skipif(sys.platform != "linux", reason="sets the data folder as Linux does")
def test_the_manuals_example_runs_in_the_users_data_folder(tmp_path):
    page = (ROOT / "docs/editors.md").read_text()
    requests, shown = re.search(r"<<'END'\n(.*?)END.*?```json\n(.*?)```", page, re.S).groups()
    done = run(input=requests, env=ENVIRONMENT | {"XDG_DATA_HOME": str(tmp_path)})
    assert re.sub(r'(?<="probability": )[\d.]+', "0.99", done.stdout) == shown
    assert (tmp_path / "foreword/profiles").is_dir()


def test_the_flags_are_passed_on(monkeypatch, tmp_path):
    monkeypatch.setattr(Predictor, "open", lambda folder, **options: (folder, options))
    monkeypatch.setenv("HOME", str(tmp_path))
    args = cli._parser().parse_args(["lsp", "--state", "~/words", "--language", "de,en"])
    options = {"profile": "default", "language": "de,en", "pretrained": None}
    assert predictor_options.open_predictor(args) == (tmp_path / "words", options)


def test_help_loads_neither_numpy_nor_pygls():
    done = run("--help", env=ENVIRONMENT | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "foreword.engine.commands.editors" in done.stderr
    assert not re.search(r"\b(numpy|pygls|lsprotocol)\b", done.stderr)
