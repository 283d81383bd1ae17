"""Autocorrect: what it mends, what it leaves alone, and what it learns."""

import pytest

from foreword import Predictor


def corrected(predictor, text):
    found = predictor.correct(text)
    return text[: found.start] + found.text + text[found.end :] if found else text


SLIPS = {
    "a neighbouring key": ("see you tomorriw", "see you tomorrow"),
    "two letters swapped": ("I wnat", "I want"),
    "a letter missed": ("at the restarant", "at the restaurant"),
    "two edits": ("that is not neccesary", "that is not necessary"),
    "by sound": ("see you wensday", "see you Wednesday"),
    "a missed space": ("it is one ofthe", "it is one of the"),
    "a stray space": ("I went to the stor e", "I went to the store"),
    "an early space": ("it is one o fthe", "it is one of the"),
    "a missed apostrophe": ("I dont", "I don't"),
    "a missed apostrophe that leaves a word": ("Sorry, I cant", "Sorry, I can't"),
    "a stray apostrophe": ("he want's", "he wants"),
    "a real word out of place": ("it is better then", "it is better than"),
    "beside another slip": ("if you resond adn", "if you resond and"),
    "a capital stays": ("Teh", "The"),
    "a small i": ("Yes, i", "Yes, I"),
    "before a space": ("I went to teh ", "I went to the "),
    "before a mark": ("see you tomorow!", "see you tomorrow!"),
    "after an emoji": ("😀 I wnat", "😀 I want"),
}


@pytest.mark.parametrize(("typed", "meant"), SLIPS.values(), ids=SLIPS)
def test_a_slip_is_mended(typist, typed, meant):
    assert corrected(typist, typed) == meant
    assert 0.5 < typist.correct(typed).probability <= 1


@pytest.mark.parametrize(
    "text",
    [
        *("", " ", "?", "I want", "we were", "and then", "it went well", "the colour", "gonna"),
        *("Hi Zorvath", "ask Siobhan", "I met Jonn", "the NASDQ", "use getElemnt", "run kubectl"),
        *("www.teh", "jo@exmaple.org", "src/teh", "#tomorow", "h3llo", "my password: tomorow"),
        *("see you tomor", "the crêpière", "You do realise", "so whoooooo", "timeframes in"),
        *("Yvan", "Ask Khymberly", "met Ted Bockius", "my ADSL and"),
        "wir gehen heute nach hause",
    ],
)
def test_good_words_names_code_and_other_languages_stay(typist, text):
    assert typist.correct(text) is None


def test_the_users_own_words_stay(typist):
    assert all(typist.correct(f"so {word}") for word in ("wrold", "becuase", "freind"))
    typist.add_words(["wrold"])
    typist.learn("one becuase\nand another becuase")
    assert [bool(typist.correct(f"so {w}")) for w in ("wrold", "becuase", "freind")] == [0, 0, 1]


def test_a_slip_that_was_learnt_once_is_still_mended(typist):
    typist.learn("I said becuase today")
    assert corrected(typist, "Well becuase") == "Well because"
    assert typist.suggest("Well becuase")[0].text == "because"


def test_an_undone_correction_is_not_made_again_until_the_word_is_forgotten(english, typist):
    typist.undo_correction("freind")
    with Predictor.open(english, profile=typist._profile) as later:
        assert later.correct("my freind") is None
    typist.forget("freind")
    assert corrected(typist, "my freind") == "my friend"


def test_sending_the_word_as_it_was_typed_undoes_its_correction(typist):
    assert typist.correct("my freind") and typist.correct("my freind is hapy")  # noqa: PT018
    typist.learn("my freind is happy")
    assert [bool(typist.correct(text)) for text in ("a freind", "so hapy")] == [False, True]


def test_nothing_is_kept_of_an_undo_in_incognito(typist):
    typist.incognito = True
    typist.undo_correction("freind")
    assert corrected(typist, "my freind") == "my friend"


def test_a_blocked_word_is_never_put_in(typist):
    typist.block("friend")
    assert "friend" not in corrected(typist, "my freind")


def test_someone_who_writes_a_small_i_keeps_it(typist):
    typist.learn("yes i think i will\nso i said no")
    assert typist.correct("well i") is None
    assert "i" in [each.text for each in typist.suggest("well ", 10)]


def test_a_long_text_gives_the_place_in_all_of_it(typist):
    text = "so it goes " * 5000 + "teh"
    assert corrected(typist, text) == text[:-3] + "the"


def test_a_small_vocabulary_corrects_nothing(profiles):
    assert profiles().correct("They thanked the pilto") is None


@pytest.mark.parametrize(
    ("language", "typed", "meant"),
    [
        *(("en", each, each) for each in ("I am going too.", "I am ready too!", "Me too\n")),
        *(("en", each, each) for each in ("love youuu", "oh nooo", "thanksss")),
        *(("en", each, each) for each in ("Hi Jessika", "Hi Cathrine", "ask oluwaseun")),
        ("en", "I willl", "I will"),
        ("en", "See you in Febuary", "See you in February"),
        *(("fr", each, each) for each in ("Il est là.", "Il a dû", "C'est sûr")),
        *(("de", each, each) for each in ("Wo ist der Handyakku", "Wo ist der Schulrucksack")),
        ("de", "Das ist schoen", "Das ist schön"),
        ("de", "Ich haette", "Ich hätte"),
        ("de", "Schönes Wochenede", "Schönes Wochenende"),
        ("de", "Ja, ichbin", "Ja, ich bin"),
    ],
)
def test_what_was_written_on_purpose_is_told_from_a_slip(tmp_path, language, typed, meant):
    with Predictor.open(tmp_path, language=language) as predictor:
        assert corrected(predictor, typed) == meant
