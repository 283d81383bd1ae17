"""`foreword lsp`: its protocol through a real process, and what it learns from saved files."""

import json
import random
import subprocess
import sys
from collections import Counter

import pytest
from lsprotocol import types

from foreword import Predictor
from foreword.engine.editors import completion, saved_table, saving
from foreword.engine.editors.document import Document
from foreword.engine.editors.saved_table import SavedTable
from foreword.engine.suggest.words import GAP
from foreword.protocol.errors import StorageError
from tests.wire import run
from tools.support.server import ENVIRONMENT

FILE = {"uri": "file:///notes.md"}
PROSE = (
    "The quillon guards the hand of the fencer, and the pommel balances the blade.\n"
    "Zorvath forged the best of them in the winter.\n"
    "Buy milk\n"
)


def at(line, character):
    return {"line": line, "character": character}


def span(line, start, end):
    return {"start": at(line, start), "end": at(line, end)}


class Editor:
    """A client with one document. It fails on any output that is not a message."""

    def __init__(self, state, text, **capabilities):
        command = [sys.executable, "-m", "foreword", "lsp", "--stdio", "--state", state]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(command, env=ENVIRONMENT, **pipes)
        self.shown = []
        self.capabilities = self.ask("initialize", capabilities=capabilities)["capabilities"]
        self.tell("initialized")
        self.open(text)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def write(self, body):
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def tell(self, method, id=None, **params):
        message = {"jsonrpc": "2.0", "method": method} | ({"id": id} if id else {})
        if method not in ("shutdown", "exit"):
            message["params"] = params
        self.write(json.dumps(message).encode())

    def ask(self, method, **params):
        self.tell(method, 1, **params)
        while True:
            length = int(self.process.stdout.readline().removeprefix(b"Content-Length: "))
            while self.process.stdout.readline().strip():
                pass
            message = json.loads(self.process.stdout.read(length))
            if "id" in message:
                return message["result"]
            self.shown.append(message["params"]["message"])

    def open(self, text):
        document = FILE | {"languageId": "markdown", "version": 1, "text": text}
        self.tell("textDocument/didOpen", textDocument=document)

    def change(self, where, text):
        changes = [{"range": where, "text": text}]
        document = FILE | {"version": 2}
        self.tell("textDocument/didChange", textDocument=document, contentChanges=changes)

    def save(self):
        self.tell("textDocument/didSave", textDocument=FILE)

    def complete(self, line, character):
        return self.ask("textDocument/completion", textDocument=FILE, position=at(line, character))

    def actions(self, where, **context):
        context["diagnostics"] = []
        return self.ask("textDocument/codeAction", textDocument=FILE, range=where, context=context)

    def run(self, name, *arguments):
        self.ask("workspace/executeCommand", command=f"foreword.{name}", arguments=arguments)

    def leave(self):
        self.ask("shutdown")
        self.tell("exit")
        assert self.process.wait(30) == 0


@pytest.fixture
def predictor(tmp_path):
    with Predictor.open(tmp_path, starter=False) as predictor:
        yield predictor


@pytest.fixture
def learnt(predictor, tmp_path):
    """A function that counts the uses of each word in the profile."""

    def count():
        predictor.export_profile(tmp_path / "export.json")
        return counted(" ".join(json.loads((tmp_path / "export.json").read_text())["lines"]))

    return count


@pytest.fixture
def save(predictor, tmp_path):
    def save(text, uri="file:///notes.md", found=""):
        saving.learn_saved(predictor, SavedTable(tmp_path, "default"), uri, text, found)

    return save


def counted(text):
    return Counter(filter(None, (each.strip(f".,>{GAP}").lower() for each in text.split())))


@pytest.mark.parametrize(("encoding", "start"), [(None, 8), ("utf-8", 12), ("utf-32", 7)])
def test_ranges_follow_edits_in_the_editors_units(predictor, tmp_path, encoding, start):
    predictor.learn("Zorvath Zorvath Zorvik")
    general = {"positionEncodings": [encoding]} if encoding else {}
    with Editor(tmp_path, "a\fb\u2028c\r\nd\r😀\u2028 e\f  Z end\r\n", general=general) as editor:
        assert editor.capabilities["positionEncoding"] == (encoding or "utf-16")
        assert editor.capabilities["completionProvider"]["triggerCharacters"] == [" "]
        editor.change(span(2, start + 1, start + 1), "ovr")
        reply = editor.complete(2, start + 4)
        assert reply["isIncomplete"]
        items = sorted(reply["items"], key=lambda each: each["sortText"])
        assert [each["label"] for each in items] == ["Zorvath", "Zorvik"]
        assert {each["filterText"] for each in items} == {"Zovr"}
        assert items[0]["textEdit"] == {"range": span(2, start, start + 4), "newText": "Zorvath"}


@pytest.mark.parametrize(
    ("typed", "result"),
    [
        ("see tomo|rrow, ok", "see tomorrow, ok"),
        ("see tomo|row", "see tomorrow"),
        ("see tomo|you", "see tomorrowyou"),
        ("\ud83d ecol|", "\ufffd école"),
        ("see,|", None),
    ],
)
def test_taking_the_first_item(predictor, typed, result):
    predictor.learn("see tomorrow école")
    document, column = Document(typed.replace("|", ""), "utf-16"), typed.index("|")
    items = completion.items(document, 0, column, predictor.suggest(document.text()[:column]))
    for edit in [each.text_edit for each in items[:1]]:
        document.apply(types.TextDocumentContentChangePartial(edit.range, edit.new_text))
    assert (document.text() if items else None) == result


def test_a_position_past_the_end_is_the_end():
    document = Document("ab\r\nc", "utf-16")
    assert document.locate(types.Position(0, 9)) == (0, 2)
    assert document.locate(types.Position(9, 0)) == (1, 1)


def test_a_file_is_learnt_once_across_restarts_even_if_the_editor_just_goes(learnt, tmp_path):
    with Editor(tmp_path, PROSE) as editor:
        editor.save()
        editor.save()
        editor.process.stdin.close()
        editor.process.wait(30)
        editor.process.stdin = None
    assert learnt() == counted(PROSE)
    with Editor(tmp_path, PROSE.replace("\n", "\r\n")) as editor:
        editor.change(span(2, 3, 3), " oat")
        editor.save()
        editor.leave()
        assert not editor.process.stderr.read()
    assert learnt() == counted(PROSE + "oat")


def test_commands_and_code_actions(predictor, tmp_path):
    with Editor(tmp_path, "😀 Zorvath, Quillon\n東京都に") as editor:
        actions = editor.actions(span(0, 5, 5))
        assert [each["command"] for each in actions] == [
            f"foreword.{name}" for name in ("forget", "block", "unblock")
        ]
        assert all(each["arguments"] == ["Zorvath"] for each in actions)
        assert editor.actions(span(1, 0, 2))[0]["arguments"] == ["東京"]
        assert not editor.actions(span(0, 11, 11))
        assert not editor.actions(span(0, 5, 5), only=["source.fixAll"])

        editor.change(span(0, 0, 0), "Zorvath ")
        editor.run("forget", "Zorvath")
        editor.save()
        editor.run("block", "Quillon")
        assert "Zorvath" not in predictor.words()
        assert predictor.blocked() == ["Quillon"]
        editor.run("unblock", "Quillon")
        assert not predictor.blocked()

        editor.shown.clear()
        for arguments in [], [1], ["a b"], ["..."], ["\ud83d"]:
            editor.run("forget", *arguments)
        editor.write(b"{not JSON")
        assert editor.complete(0, 0)["items"]
        assert len(editor.shown) == 6


def test_a_state_that_cannot_be_opened_is_shown_and_tried_again(tmp_path):
    (state := tmp_path / "state").touch()
    with Editor(state, "the") as editor:
        for _ in range(5):
            assert not editor.complete(0, 2)["items"]
        assert 1 <= len(editor.shown) <= 2
        assert all(str(state) in each for each in editor.shown)
        state.unlink()
        Predictor.open(state, starter=False).learn("thole")
        assert editor.complete(0, 2)["items"]


@pytest.mark.parametrize(
    ("versions", "added"),
    [
        ([PROSE], ""),
        (["\n".join(reversed(PROSE.splitlines()))], ""),
        (["> " + "\n> ".join(PROSE.split())], ""),
        ([PROSE.replace("milk", "Milk.")], ""),
        ([PROSE.replace("Buy", "Sell").replace("forged the", "made the very")], "sell made very"),
        ([PROSE + "Buy milk\n"], "buy milk"),
        (["", PROSE], ""),
        ([PROSE.replace("Buy milk", ""), "Buy milk\n" + PROSE.replace("Buy milk", "")], ""),
        ([other := "In the spring the rest of them went home and the smith was left alone"], other),
    ],
    ids=["same", "moved", "rewrapped", "case", "edited", "repeated", "undone", "cut", "replaced"],
)
def test_only_new_words_count(save, learnt, versions, added):
    for text in PROSE, *versions:
        save(text)
    assert learnt() == counted(PROSE) + counted(added)


def test_a_sorted_list_and_a_script_without_spaces(save, learnt):
    names = [f"{a}{b}ron" for a in "zyxw" for b in "uoiea"]
    save("\n".join([*names, "東京に行く"]))
    save("\n".join([*sorted(names), "東京に早く行く"]))
    assert learnt() == Counter([*names, "東京に行く", "早く"])


def test_another_file_counts_a_short_phrase_but_not_a_copy(save, learnt):
    save(PROSE)
    save(PROSE, "file:///renamed.md")
    save("Buy milk", "file:///list.md")
    assert learnt() == counted(PROSE + "Buy milk")


def test_a_forgotten_word_comes_back_only_if_it_is_typed(save, predictor):
    save(PROSE)
    predictor.forget("Zorvath")
    save(PROSE.replace("forged", "made"))
    save("Dear Zorvath, hello", "file:///old.md", found="Dear Zorvath")
    assert "Zorvath" not in predictor.words()
    assert "hello" in predictor.words()
    save(PROSE + "Ask Zorvath", found=PROSE)
    assert "Zorvath" in predictor.words()


def test_no_part_of_an_edited_password_is_learnt(save, learnt):
    save("key Blue!Fox#7q")
    save("key Crimson!Fox#7q " + "x" * 300_000 + " end")
    assert learnt() == counted("key end")


def test_a_new_password_after_an_old_label_is_not_learnt(save, learnt):
    for password in "swordfish", "tango", "\n\nfoxtrot":
        save(f"bank\npassword: {password}\nend")
    assert learnt() == counted("bank password: end")


@pytest.mark.parametrize(
    ("path", "kept"),
    [
        ("/dev/shm/pass.x1/bank.txt", False),
        ("/tmp/pass.AbC/x-bank.txt", False),
        ("/notes/diary.org.gpg", False),
        ("/notes/diary.md.AGE", False),
        ("/notes/my%20passwords.md", False),
        ("/app/.env.local", False),
        ("/home/a/.ansible/tmp/ansible-local-1/tmpx.yml", False),
        ("/notes/passage.md", True),
        ("/run/media/a/stick/secretary.txt", True),
    ],
)
def test_a_file_that_holds_secrets_is_not_learnt(tmp_path, path, kept):
    document = {"uri": f"file://{path}", "languageId": "text", "version": 1, "text": "swordfish\n"}
    messages = [
        {"id": 1, "method": "initialize", "params": {"capabilities": {}}},
        {"method": "textDocument/didOpen", "params": {"textDocument": document}},
        {"method": "textDocument/didSave", "params": {"textDocument": {"uri": document["uri"]}}},
        {"id": 2, "method": "shutdown"},
        {"method": "exit"},
    ]
    bodies = [json.dumps({"jsonrpc": "2.0"} | each) for each in messages]
    framed = "".join(f"Content-Length: {len(each)}\r\n\r\n{each}" for each in bodies)
    predictor = Predictor.open(tmp_path, starter=False)
    assert run("lsp", "--state", tmp_path, input=framed.encode()).returncode == 0
    assert predictor.words() == ["swordfish"] * kept


def test_the_record_is_private_has_no_text_and_goes_with_the_profile(save, predictor, tmp_path):
    save(PROSE, "file:///Zorvath.md")
    predictor.forget("Zorvath")
    for path in tmp_path / "saving.lock", *(tmp_path / "profiles").iterdir():
        assert not path.exists() or path.stat().st_mode & 0o777 == 0o600
        assert not path.exists() or b"zorvath" not in path.read_bytes().lower()
    predictor.delete_profile()
    predictor.learn("Something else")
    save(PROSE, "file:///Zorvath.md")
    assert "quillon" in predictor.words()


@pytest.mark.parametrize(("bound", "most"), [("MOST_WORDS", 4), ("MOST_FILES", 2)])
def test_the_record_drops_the_oldest_files(save, learnt, monkeypatch, bound, most):
    monkeypatch.setattr(saved_table, bound, most)
    for name in "abacab":
        save(f"{name} word", name)
    assert learnt() == Counter(a=1, b=2, c=1, word=4)


def test_a_large_file_goes_on_from_where_its_learning_failed(save, learnt, predictor, monkeypatch):
    vocabulary = [a + b + c for a in "bcdfghj" for b in "aeiou" for c in "klmnprst"]
    text = " ".join(random.Random(0).choices(vocabulary, k=45_000))
    learn, calls = predictor.learn, iter(range(100))

    def failing_once(batch):
        if next(calls) == 3:
            raise StorageError("the disk is full")
        learn(batch)

    monkeypatch.setattr(predictor, "learn", failing_once)
    with pytest.raises(StorageError):
        save(text)
    save(text)
    save(text)
    assert learnt() == counted(text)
