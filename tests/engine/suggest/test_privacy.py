"""Secrets are never stored, and forgotten words leave nothing behind."""

import json
import os

import pytest

from foreword import Predictor
from foreword.engine.suggest.forgetting import digest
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
        *["dragon64", "monkey128", "Secret256", "Summer2024", "hunter2", "qwerty1", "python2024"],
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
        "python3, IPv6, GPT-4o, covid19, log4j, 1080p, the 1990s, 10:30am and jo1985@example.org",
        "I forgot my password again. The password is too short, so pass the pin to me",
        "Really?! Stop!!! It's $25 at 12:30 (R&D), and/or *later* or <b>never</b>",
        "I am not safe, call 999! The lock is stuck",
        "10mins, 150lbs, a 5-year-old, £1500.50, 10h30, 14.30Uhr, mit 20-jährigen and 1 2 3",
        "jo@example.org, #sunday, C++ and https://example.org/page",
    ],
)
def test_ordinary_text_is_kept_whole(p, stored, line):
    p.learn(line)
    assert stored()[0] == [line]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("password: correct horse battery", "password: _"),
        ('{"dbPassword": "swordfish", "a": 1}', '{"dbPassword": _'),
        ("password: a. b. Then go", "password: _. Then go"),
        ("my password is\nswordfish\nnext", "my password is|_|next"),
        ("the password is my-dog", "the password is _"),
        ("**Password:** swordfish", "**Password:** _"),
        ("DB_PASSWD = swordfish", "DB_PASSWD = _"),
        ("Password for the wifi: swordfish", "Password for the wifi: _"),
        ("My password is now swordfish, remember", "My password is now _, remember"),
        (
            "the password for my bank was blue moon. Thanks",
            "the password for my bank was _. Thanks",
        ),
        ("I changed my passphrase to swordfish", "I changed my passphrase to _"),
        ("WLAN-Passwort ist Schwertfisch", "WLAN-Passwort ist _"),
        ("mot de passe : espadon", "mot de passe : _"),
        ("мой пароль солнышко", "мой пароль _"),
        ("my phone is 06 12 34 56 78, ok", "my phone is _, ok"),
        ("my PIN is 48 21", "my PIN is _"),
        ("call 911 5550 about the card", "call _ _ about the card"),
        ("Meine Geheimzahl ist 1987", "Meine Geheimzahl ist _"),
        ("Пароль: рыба", "Пароль: _"),
        ("密码是剑鱼。好", "密码是_。好"),
        ("user: bob pass: swordfish ok", "user: bob pass: _ ok"),
        ("login --password swordfish now", "login --password _ now"),
        ("Password:\n\nswordfish\nnext", "Password:|_|next"),
        ("# Passwords\n\nbank swordfish\nmail tango\n\nnext", "# Passwords|_|_|next"),
        (
            "-----BEGIN RSA PRIVATE KEY-----\nabcd\n-----END RSA PRIVATE KEY-----\nnext",
            "_|_|_|next",
        ),
        (
            "password:\n-----BEGIN PRIVATE KEY-----\nabcd\n-----END PRIVATE KEY-----\nnext",
            "password:|_|_|_|next",
        ),
        (
            "Passwords\n-----BEGIN PGP MESSAGE-----\n\nabcd\n-----END PGP MESSAGE-----\n\nnext",
            "Passwords|_|_|_|_|next",
        ),
    ],
    ids=lambda text: text[:12],
)
def test_what_a_label_announces_is_not_kept(p, stored, text, left):
    p.learn(text)
    assert "|".join(stored()[0]) == left


def test_an_added_word_is_kept_whatever_it_looks_like(p, stored):
    p.learn("in room101 now"), p.add_words(["room101"]), p.learn("in Room101 now")
    assert stored()[0] == ["in _ now", "in Room101 now"]


def test_an_import_keeps_every_word_of_the_export(p, tmp_path):
    lines = ["we use python3", "and jsonnet2, which an earlier release kept"]
    export = {"foreword_profile": 1, "lines": lines, "added": [], "blocked": [], "forgotten": []}
    (tmp_path / "old").write_text(json.dumps(export))
    p.import_profile(tmp_path / "old")
    p.export_profile(tmp_path / "new")
    assert json.loads((tmp_path / "new").read_text()) == export


@pytest.mark.parametrize("word", ["4821", "hunter2", "Zorvath", "swordfishtango"])
def test_a_forgotten_word_cannot_be_guessed_from_an_export(profiles, tmp_path, word):
    (p := profiles()).learn(f"it is {word} pilot")
    p.block(word), p.forget(word), p.forget("pilot")
    p.export_profile(tmp_path / "export")
    export = json.loads((tmp_path / "export").read_text())
    assert (export["forgotten"], export["blocked"]) == ([digest("pilot")], [])


def test_forget_says_what_it_erased_and_still_offers_the_rest(profiles):
    (p := profiles()).learn("Mark and Chris went to the Market at Christmas in Mark's car, MARK!")
    p.add_words(["Marker"])
    assert [p.forget(each) for each in ("Mark", "chris", "Mark")] == [
        ["Mark", "Mark's", "MARK"],
        ["Chris"],
        [],
    ]
    assert {"Market", "Christmas", "Marker"} <= {*p.words()}
    assert {each.text for each in p.suggest("so Mark")} == {"Market", "Marker"}


@pytest.mark.parametrize(
    ("word", "line", "left"),
    [
        ("Quenby", "Quenby'd see dell'Quenby, @quenby_x, #GoQuenby, quenby7", "_ see _, _, _, _"),
        (
            "Mark",
            "Mark, Marks, Market, DeMark and Mark-Anthony",
            "_, Marks, Market, DeMark and _-Anthony",
        ),
        ("Neil", "Neil O'Neil McNeil", "_ O'Neil McNeil"),
        ("python", "python python3", "_ python3"),
        ("well", "WELL WE'LL well-paid", "_ WE'LL _-paid"),
        ("well-paid", "well well-paid", "well _"),
        ("Schön", "Schön Schon", "_ Schon"),
        ("김민", "김민은 김민수 김민이랑", "_ 김민수 _"),
        ("अमित", "अमित अमिताभ", "_ अमिताभ"),
        ("quenby", "mail quenby.b@x.org or ＱＵＥＮＢＹ, Quen\u00adby", "mail _ or _, _"),
        ("Amélie", "Ame\u0301lie, AMELIE, Amelies amie", "_, _, Amelies amie"),
        ("Иван", "у Ивана и с Иваном Иванов", "у _ и с _ Иванов"),
        ("ışıl", "Işıl'ın IŞIL isil", "_ _ isil"),
        ("δρόμος", "ΔΡΟΜΟΣ Δρόμος", "_ _"),
        ("Maße", "Maße MASSE Masse", "_ _ Masse"),
        ("김민준", "김민준은 김민수", "_ 김민수"),
        ("דוד", "ולדוד דָּוִד עידוד", "_ _ עידוד"),
        ("خالد", "وخالد خَالِد", "_ _"),
        ("ரவீந்திரன்", "ரவீந்திரன்கிட்ட வா", "_ வா"),
        ("田中", "田中さんと中田", "_さんと中田"),
        ("cat", "cat's category bobcat cat-flap", "_ category bobcat _-flap"),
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
