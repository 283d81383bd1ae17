"""Secrets are never stored, and forgotten words leave nothing behind."""

import json
import os

import pytest

from foreword import Predictor
from foreword.engine.suggest.words import GAP


@pytest.fixture
def p(tmp_path):
    with Predictor.open(tmp_path / "state", starter=False) as predictor:
        yield predictor


@pytest.fixture
def stored(p, tmp_path):
    def stored():
        """The profile's lines, with _ for each gap, and all the bytes of its state."""
        p.export_profile(tmp_path / "export")
        lines = json.loads((tmp_path / "export").read_text("utf-8"))["lines"]
        files = (each for each in (tmp_path / "state").rglob("*") if each.is_file())
        return [line.replace(GAP, "_") for line in lines], b"".join(f.read_bytes() for f in files)

    return stored


@pytest.mark.parametrize(
    "secret",
    [
        *["Green!Owl#3z", "P@ssw0rd", "Tr0ub4dor&3", "pa$$word", "Summer24!", "red_fox_77"],
        *["Blue(Fox)7q", "Пароль№7x", "token=abcdef", "x9Kq2LmZ8w", "4111-1111-1111-1111"],
    ],
)
def test_a_secret_is_not_kept_however_often_it_is_typed(p, stored, secret):
    for _ in range(3):
        p.learn(f"use {secret} now\nit is ({secret}).\n密码是{secret}。")
    assert {*stored()[0]} == {"use _ now", "it is (_).", "密码是_。"}
    assert {each.text for each in p.suggest(f"so {secret} ", 99)} <= {*p.words(), "so"}


@pytest.mark.parametrize(
    "line",
    [
        "sha512, utf8, float32, x86_64, AES-128, H264 and i18n",
        "Really?! Stop!!! It's $25 at 12:30 (R&D), and/or *later*",
        "jo@example.org, #sunday, C++ and https://example.org/page",
    ],
)
def test_ordinary_text_is_kept_whole(p, stored, line):
    p.learn(line)
    assert stored()[0] == [line]


def test_a_term_becomes_a_word_only_by_varied_use(p, stored, tmp_path):
    p.learn("login hunter2\n" * 9 + "run python3 now\nis python3 there\nget python3.")
    lines, data = stored()
    assert lines[8:] == ["login _", "run _ now", "is _ there", "get python3."]
    assert b"hunter" not in data
    Predictor.open(tmp_path / "state").learn("so python3")
    assert stored()[0][-1] == "so python3"
    assert p.suggest("so pyt")[0].text == "python3"


@pytest.mark.parametrize(
    ("word", "line", "left"),
    [
        ("Quenby", "Quenby'd see dell'Quenby, @quenby_x, #GoQuenby, quenby7", "_ see _, _, _, _"),
        ("quenby", "mail quenby.b@x.org or ＱＵＥＮＢＹ, Quen\u00adby", "mail _ or _, _"),
        ("Amélie", "Ame\u0301lie, AMELIE, Amelies amie", "_, _, _ amie"),
        ("Иван", "у Ивана и с Иваном ива", "у _ и с _ ива"),
        ("ışıl", "Işıl'ın IŞIL isil", "_ _ isil"),
        ("δρόμος", "ΔΡΟΜΟΣ Δρόμος", "_ _"),
        ("Maße", "Maße MASSE Masse", "_ _ Masse"),
        ("김민준", "김민준은 김민수", "_ 김민수"),
        ("דוד", "ולדוד דָּוִד עידוד", "_ _ עידוד"),
        ("خالد", "وخالد خَالِد", "_ _"),
        ("ரவீந்திரன்", "ரவீந்திரன்கிட்ட வா", "_ வா"),
        ("田中", "田中さんと中田", "__さんと中田"),
        ("cat", "cat's category bobcat cat-flap", "_ category bobcat _"),
        ("don", "don don't", "_ don't"),
        ("tomorro", "tomorro Tomorrow", "_ Tomorrow"),
        ("x" * 200, "a " + "x" * 200, "a _"),
    ],
    ids=lambda text: text[:12],
)
def test_forget_erases_every_form_and_nothing_else(p, stored, word, line, left):
    p.learn(line)
    p.forget(word)
    lines, data = stored()
    assert (lines, word.encode() in data) == ([left], word in left)


def test_a_forgotten_word_is_not_pieced_together_until_it_is_typed_again(p):
    p.learn("田中さん\n中田さん")
    p.forget("田中")
    assert "中" not in [each.text for each in p.suggest("田", 99)]
    p.learn("私は田中です")
    assert "中" in [each.text for each in p.suggest("田", 99)]


def test_a_blocked_word_can_be_forgotten_and_stays_blocked(p, stored):
    p.block("Quenby"), p.add_words(["Quenby"]), p.forget("quenby")
    assert b"uenby" not in stored()[1]
    p.learn("so Quenby")
    assert p.suggest("so Quen") == []
    p.unblock("Quenby"), p.learn("so Quenby")
    assert p.suggest("so Quen")[0].text == "Quenby"


def test_a_profile_and_its_export_are_private(p, tmp_path):
    (export := tmp_path / "export").touch(0o644)
    before = os.umask(0)
    try:
        p.learn("mine")
        p.export_profile(export)
    finally:
        os.umask(before)
    assert {f.stat().st_mode & 0o777 for f in [export, *tmp_path.glob("*/profiles/*")]} == {0o600}
