"""What a new user is offered, in each language."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from foreword import InputError, Predictor
from foreword.engine.suggest.starters import language, sphinx
from foreword.engine.suggest.starters.ngrams import distribution
from tests.engine.suggest.test_suggestions import texts
from tests.support import needs_trigram
from tests.wire import run
from tools.support.server import ENVIRONMENT


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("thank ", "you"),
        ("Well, thank you very ", "much"),
        ("I look forward ", "to"),
        ("as soon as p", "possible"),
        ("my favouri", "favourite"),
        ("the neighbourh", "neighbourhood"),
        ("oh lo", "lol"),
        ("so bt", "btw"),
        ("back to the US", "USA"),
    ],
)
@needs_trigram
def test_english_has_context_chat_words_and_british_spellings(typist, text, word):
    assert word in texts(typist, text, 1 if text.endswith(" ") else 8)


@pytest.mark.parametrize("word", ["recieve", "definately", "dont"])
def test_common_misspellings_are_not_offered(typist, word):
    assert word not in texts(typist, f"so {word[:-1]}", 100)


@pytest.mark.parametrize(
    ("code", "word"), [("en", "porn"), ("en", "retard"), ("en", "motherfucker's"), ("de", "fotze")]
)
def test_an_offensive_word_is_offered_only_once_it_has_been_typed(tmp_path, code, word):
    with Predictor.open(tmp_path, language=code) as predictor:
        assert word not in map(str.lower, texts(predictor, f"so {word[:-1]}", 1000))
        predictor.learn(f"so {word}")
        assert word in texts(predictor, f"so {word[:-1]}")


@pytest.mark.parametrize("word", ["therapist", "grape", "analysis", "cocktail", "Nigeria", "gay"])
def test_innocent_words_are_not_withheld(typist, word):
    assert word in texts(typist, f"so {word[:-1]}", 20)


@pytest.mark.parametrize(
    ("code", "text", "word"),
    [
        ("de", "auf der Stra", "Straße"),
        ("de_AT.UTF-8", "ich weiß, das", "dass"),
        ("el", "ο κοσμο", "κόσμος"),
        ("zh", "我很喜", "欢"),
    ],
)
def test_words_come_as_the_language_writes_them(tmp_path, code, text, word):
    assert word in texts(Predictor.open(tmp_path, language=code), text)


def test_a_capital_that_was_learnt_beats_a_list_without_capitals(tmp_path):
    (predictor := Predictor.open(tmp_path, language="de")).learn("Vielleicht ist der Bahnhof dort")
    assert texts(predictor, "zum bahnho", 1) == ["Bahnhof"]
    assert texts(predictor, "und viellei", 1) == ["vielleicht"]


@pytest.mark.parametrize("both", ["de,en", ["en", "de"]])
def test_the_last_words_choose_among_several_languages(tmp_path, both):
    predictor = Predictor.open(tmp_path, language=both)
    assert texts(predictor, "Ich weiß es leider n", 1) == ["nicht"]
    assert texts(predictor, "Ich weiß es nicht. But I really do n", 1) == ["not"]


def test_a_state_keeps_the_languages_that_it_was_made_with(tmp_path):
    Predictor.open(tmp_path, language="de").close()
    assert texts(Predictor.open(tmp_path, language="en"), "see you tomo", 1) == ["tomorrow"]
    assert texts(Predictor.open(tmp_path), "und viellei", 1) == ["vielleicht"]


def test_build_takes_a_language(tmp_path):
    (tmp_path / "a.txt").write_text("ein Satz\n")
    run("build", tmp_path, "--save", tmp_path / "state", "--experts", "kn", "--language", "de")
    assert texts(Predictor.open(tmp_path / "state"), "und viellei", 1) == ["vielleicht"]


@pytest.mark.parametrize(
    ("line", "times", "offered"),
    [
        ("so you and the rest\n", 9000, True),
        ("so you\n", 10, False),
        ("so du und der Rest\n", 9000, False),
    ],
)
def test_a_model_of_much_english_gets_the_starter_unless_refused(tmp_path, line, times, offered):
    run("replay", "-", "--experts", "kn", "--save", tmp_path, input=line.encode() * times)
    assert ("tomorrow" in texts(Predictor.open(tmp_path), "so tomo")) == offered
    assert texts(Predictor.open(tmp_path, starter=False), "so tomo") == []


@needs_trigram
def test_the_word_list_of_the_first_release_stands_for_english(tmp_path):
    shutil.copy(Path(__file__).with_name("starter-0.1"), tmp_path / "starter")
    assert texts(Predictor.open(tmp_path), "thank you very ", 1) == ["much"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"language": "german"}, "no starter for the language 'german': use ar bg"),
        ({"language": "../en"}, "no starter for the language"),
        ({"language": []}, "no starter for the language ''"),
        ({"language": 7}, "must be a code"),
        ({"language": "de", "starter": False}, "cannot go with starter=False"),
    ],
)
def test_a_bad_language_is_named_and_creates_nothing(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        Predictor.open(tmp_path / "state", **options)
    assert not (tmp_path / "state").exists()


def test_a_cache_that_is_damaged_or_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    monkeypatch.setattr(language, "user_cache_path", lambda _: tmp_path / "cache")
    load = language.load.__wrapped__
    expected = load("vi").keys
    (cached,) = (tmp_path / "cache").iterdir()
    sound = cached.read_bytes()
    cached.write_bytes(sound[:-100])
    assert (load("vi").keys, cached.read_bytes()) == (expected, sound)
    shutil.rmtree(cached.parent), cached.parent.touch()
    assert load("vi").keys == expected


def test_without_the_trigram_english_has_word_pairs_and_says_so_once(tmp_path, monkeypatch):
    monkeypatch.setattr(language, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(sphinx, "is_installed", lambda: False)
    with pytest.warns(UserWarning, match="use word pairs") as said:
        english, _ = (language.load.__wrapped__("en") for _ in range(2))
    assert len(said) == 1
    for before, word in ("according", "to"), ("depends", "on"), ("united", "states"):
        probs = english.predict([before], english.keys.index)
        assert english.keys[1 + probs[1:].argmax()] == word


@needs_trigram
def test_the_trigram_is_read_as_pocketsphinx_reads_it():
    from pocketsphinx import NGramModel

    theirs, ours = NGramModel.readfile(str(sphinx.model_path())), sphinx.Trigram()
    orders = ours.orders(np.arange(len(ours.words), dtype=np.int32))
    for context in ["thank"], ["<s>", "see"], ["see", "you"], ["zebra", "the"], ["a", "zulu"]:
        probs = distribution(ours.probs.astype(float), orders, [*map(ours.words.index, context)])
        some = [*np.argsort(-probs)[:50], *range(8, len(probs), 999)]
        expected = [1.0001 ** theirs.prob([ours.words[each], *context[::-1]]) for each in some]
        np.testing.assert_allclose(probs[some], expected, rtol=0.01)


def test_a_starter_alone_loads_no_heavy_library(english):
    program = """if True:
        import sys, foreword
        foreword.Predictor.open(sys.argv[1]).suggest("thank ")
        assert not {"numba", "torch", "wordfreq", "pocketsphinx"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", program, english], env=ENVIRONMENT, check=True)


def test_the_languages_are_those_of_wordfreq():
    import wordfreq

    assert language.CODES.split() == sorted(wordfreq.available_languages())


@pytest.mark.slow
@pytest.mark.parametrize("code", language.CODES.split())
def test_every_language_completes_its_common_words(tmp_path, code):
    predictor = Predictor.open(tmp_path, language=code)
    listed = language.load(code)
    assert listed.frequencies.sum() == pytest.approx(1)
    assert len({*listed.keys}) == len(listed.keys) > 3000
    assert len(predictor.suggest("")) == 3
    for key in [each for each in listed.keys[1:300] if len(each) > 3][:20]:
        word = listed.spellings.get(key, key).lower()
        assert word in [each.lower() for each in texts(predictor, f"x {word[:-1]}", 10)]
