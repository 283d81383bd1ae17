"""What is kept, for whom, and until when."""

import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from foreword import ForewordError, InputError, Predictor
from foreword.engine.suggest.profile import Profile
from foreword.engine.suggest.profile_db import ProfileDb
from foreword.protocol.lines import Masks
from tools.support.server import ENVIRONMENT


def offers(predictor, word):
    return word in [each.text for each in predictor.suggest("so " + word[:-1], 50)]


def on_disk(folder, text):
    return any(text.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_profiles_cannot_see_each_others_words(profiles):
    one, other = profiles("Ann"), profiles("ann")
    before = other.suggest("We met ", 50)
    one.learn("We met Grimbold")
    one.add_words(["Grimsby"])
    one.block("Alice")
    assert [offers(each, "Grimbold") for each in (one, profiles("Ann"), other)] == [
        True,
        True,
        False,
    ]
    assert (other.suggest("We met ", 50), other.words()) == (before, [])


def test_a_forgotten_word_stays_forgotten_until_it_is_typed_again(profiles):
    first = profiles()
    first.learn("Snorkwith and snorkwith's anti-snorkwith pilot" + " stays" * 2000)
    for word in "SNORKWITH", "pilot":  # The shared model knows the second.
        first.forget(word)
    again = profiles()
    assert [offers(p, w) for p in (first, again) for w in ("snorkwith", "pilot")] == [False] * 4
    assert again.words() == ["stays", "and", "anti"]
    assert not on_disk(profiles.folder, "norkwith")
    again.learn("a pilot")
    assert offers(first, "pilot")


def test_a_blocked_word_is_not_offered_however_often_it_is_typed(profiles):
    predictor = profiles()
    predictor.block("PARIS")
    predictor.learn("so Paris\n" * 9)
    assert (offers(profiles(), "Paris"), predictor.blocked()) == (False, ["PARIS"])
    predictor.unblock("paris")
    assert offers(predictor, "Paris")


def test_neither_incognito_text_nor_secrets_are_kept(profiles):
    predictor = profiles(incognito=True)
    predictor.learn("Vexmoor")
    predictor.incognito = False
    predictor.learn("pin 4821 or hunter2 or 555-0199 on the 3rd")
    assert predictor.words() == ["or", "pin", "on", "the", "3rd"]
    assert not any(
        on_disk(profiles.folder / "profiles", each) for each in ("Vexmoor", "4821", "hunter2")
    )
    assert predictor.suggest("pin 7733, again 77") == []


def test_a_profile_moves_by_export_and_leaves_nothing_when_deleted(profiles, tmp_path):
    old, new, path = profiles("old"), profiles("new"), tmp_path / "profile.json"
    marker = "Quillon" + profiles.folder.parent.name[0]
    old.learn(f"We met {marker} 😀\r\nand left")
    old.add_words(["\ufeffNaïveté\r\n", "\n", "covid-19"])
    old.block("Paris"), old.forget("pilot")
    expected = old.suggest("We met ", 50)
    old.export_profile(path)
    new.import_profile(path)
    assert (new.suggest("We met ", 50), new.words()) == (expected, old.words())
    assert [offers(new, word) for word in ("Naïveté", "covid-19", "Paris", "pilot")] == [
        True,
        True,
        False,
        False,
    ]

    watcher = profiles("old")
    assert offers(watcher, marker)
    old.delete_profile(), new.delete_profile()
    assert not offers(watcher, marker)
    assert not on_disk(profiles.folder, marker)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lines": "a"}, "not a profile"),
        ({"added": ["a b"]}, "not one word"),
        ({"foreword_profile": 3}, "later release"),
    ],
)
def test_a_bad_export_is_refused_whole(typist, tmp_path, change, cause):
    sound = {"foreword_profile": 1, "lines": ["hello"], "added": [], "blocked": [], "forgotten": []}
    (tmp_path / "p").write_text(json.dumps(sound | change))
    with pytest.raises(InputError, match=cause):
        typist.import_profile(tmp_path / "p")
    assert typist.words() == []


def test_a_killed_application_keeps_what_it_had_learnt(tmp_path):
    program = """if True:
        import itertools, sys
        from foreword import Predictor
        p = Predictor.open(sys.argv[1], starter=False)
        for letters in itertools.product("abcdefgh", repeat=6):
            p.learn("".join(letters))
            print("".join(letters), flush=True)
    """
    command = [sys.executable, "-c", program, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT) as process:
        learnt = [process.stdout.readline().strip() for _ in range(30)]
        process.kill()
        learnt += process.stdout.read().split()
    assert Predictor.open(tmp_path).words()[: len(learnt)] == learnt


def test_a_profile_that_cannot_be_read_is_named_and_left(tmp_path):
    (predictor := Predictor.open(tmp_path, starter=False)).learn("hello")
    (path,) = tmp_path.glob("profiles/*")
    sqlite3.connect(path).execute("PRAGMA user_version = 3").connection.close()
    with pytest.raises(ForewordError, match="format 3, which needs a later release"):
        predictor.learn("more")
    path.write_bytes(b"damaged" * 99)
    with pytest.raises(ForewordError, match="this profile cannot be used"):
        predictor.suggest("h")
    assert path.read_bytes() == b"damaged" * 99


def from_fixture(folder, name):
    (folder / "profiles").mkdir()
    database = sqlite3.connect(folder / "profiles/37a8eec1ce19687d132fe29051dca629.sqlite")
    database.executescript((Path(__file__).parent / name).read_text()).connection.close()
    return Predictor.open(folder, language="en")


def test_a_profile_of_format_2_opens_whole(tmp_path):
    predictor = from_fixture(tmp_path, "profile-2.sql")
    assert predictor.phrases() == [("on my way", "omw"), ("New York", None)]
    assert (predictor.correct("my freind"), predictor.words()) == (None, ["See", "you"])


def test_a_profile_of_format_1_opens_whole(tmp_path):
    predictor = from_fixture(tmp_path, "profile-1.sql")
    assert (predictor.words(), predictor.blocked()) == (["See", "you", "Zorblat"], ["you"])
    assert "soon" not in [each.text for each in predictor.suggest("soon soo")]
    predictor.learn("See Zorblat"), predictor.forget("you")
    predictor.add_phrase("New York")
    later = Predictor.open(tmp_path)
    assert (later.words(), later.phrases()) == (["See", "Zorblat"], [("New York", None)])


def test_a_flipped_bit_is_named_or_harmless(tmp_path):
    with Predictor.open(tmp_path, starter=False) as first:
        first.learn("meet at the harbour\nat noon"), first.block("noon")
    (path,) = tmp_path.glob("profiles/*")
    data, profile, named = path.read_bytes(), Profile(ProfileDb(tmp_path, "default"), Masks()), 0
    sound = profile.export([])
    for at in (at for at in range(len(data)) if any(data[at : at + 2])):
        for bit in 1, 128:
            path.write_bytes(data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :])
            try:
                assert profile.export([]) == sound, at
            except ForewordError as error:
                named += path.name in str(error) and "harbour" not in str(error)
    assert named > 2 * len("meet at the harbour")


def test_no_later_write_covers_up_damage(tmp_path):
    (predictor := Predictor.open(tmp_path, starter=False)).learn("meet at the harbour")
    (path,) = tmp_path.glob("profiles/*")
    path.write_bytes(path.read_bytes().replace(b"harbour", b"iarbour"))
    predictor.learn("more")
    for call in lambda: predictor.forget("meet"), predictor.words:
        with pytest.raises(ForewordError, match=r"it is damaged \(it fails its checksum"):
            call()
    sqlite3.connect(path).execute("DROP TABLE seal").connection.close()  # As the docs advise.
    assert "iarbour" in predictor.words()
