"""Stored phrases, abbreviations, the rest of a sentence, emoji and numbers."""

import pytest

from foreword import InputError


def results(predictor, text, k=3, **options):
    return [text[: each.start] + each.text for each in predictor.suggest(text, k, **options)]


@pytest.mark.parametrize("typed", ["New", "New ", "new y", "New Yo"])
def test_a_stored_phrase_is_offered_from_any_point(typist, typed):
    typist.add_phrase("New York Public Library")
    assert "at the New York Public Library" in results(typist, "at the " + typed)


def test_an_abbreviation_is_replaced_until_its_phrase_is_removed(profiles):
    predictor = profiles()
    predictor.add_phrase("be right there", "brt")
    predictor.add_phrase("Kind regards")
    assert profiles().phrases() == [("be right there", "brt"), ("Kind regards", None)]
    assert results(predictor, "ok brt")[0] == "ok be right there"
    assert predictor.correct("Brt ").text == "Be right there"
    assert profiles("other").correct("brt") is None
    predictor.remove_phrase("brt")
    assert (predictor.correct("brt"), predictor.phrases()) == (None, [("Kind regards", None)])


def test_an_abbreviation_has_only_its_latest_phrase(typist):
    typist.add_phrase("1 Old Road", "addr")
    typist.add_phrase("2 New Road", "addr")
    assert typist.correct("addr").text == "2 New Road"


def test_a_common_abbreviation_is_offered_but_never_forced(typist):
    assert "on my way" in results(typist, "omw")
    assert sum(each.probability for each in typist.suggest("omw", 10)) <= 1.001
    assert typist.correct("omw") is None


@pytest.mark.parametrize(
    ("phrase", "short"),
    [("", None), ("a\nb", None), ("a\tb", None), ("x" * 1001, ""), ("a", "b c")],
)
def test_a_bad_phrase_is_refused(profiles, phrase, short):
    with pytest.raises(InputError, match="a phrase is one line"):
        profiles().add_phrase(phrase, short)


def test_phrases_and_kept_words_are_exported(profiles, tmp_path):
    profiles().add_phrase("on my way", "omw")
    profiles().undo_correction("freind")
    profiles().export_profile(tmp_path / "first")
    (other := profiles("other")).import_profile(tmp_path / "first")
    other.export_profile(tmp_path / "second")
    assert other.phrases() == [("on my way", "omw")]
    assert '"freind"' in (tmp_path / "second").read_text()


def test_forgetting_a_word_takes_it_out_of_phrases_and_sentences(english, typist):
    typist.add_phrase("Dinner with Quorblat tonight", "dwq")
    typist.learn("Please ask Quorblat about the keys.")
    typist.forget("Quorblat")
    for text in "dwq", "Dinner wi", "Please as":
        assert "Quorblat" not in str(results(typist, text, phrases=True))
    assert not any(b"Quorblat" in each.read_bytes() for each in english.glob("profiles/*"))


def test_the_rest_of_an_earlier_sentence_is_offered_with_phrases(typist):
    sentence = "Please find the quarterly figures attached, and call me with any questions."
    typist.learn(f"Hello. {sentence} Bye.")
    assert f"Hi. {sentence}" in results(typist, "Hi. Please fi", phrases=True)
    assert results(typist, "Hi. Please fi")[0] == "Hi. Please find"


def test_a_common_word_has_its_emoji(typist):
    assert "I love 🍕" in results(typist, "I love pizza")
    assert "I love pizza 🍕" in results(typist, "I love pizza ", 10, phrases=True)


@pytest.mark.parametrize("number", ["911", "10:30am", "2026", "$12.50", "3/4/2026", "1,000", "75%"])
def test_an_ordinary_number_is_no_secret(typist, number):
    typist.learn(f"it is {number} then")
    assert any(each.endswith(number.lstrip("$").rstrip("%")) for each in typist.words())


@pytest.mark.parametrize(
    "line", ["it is 4821", "my CVV is 911", "the door code is 2026", "call 555 019 911"]
)
def test_a_number_that_may_be_a_code_is_still_one(typist, line):
    typist.learn(line)
    assert line.split()[-1] not in typist.words()


def test_an_undone_abbreviation_is_only_offered_until_it_is_stored_again(typist):
    typist.add_phrase("be right there", "brt")
    typist.undo_correction("brt")
    assert (typist.correct("brt"), results(typist, "brt")[0]) == (None, "be right there")
    typist.add_phrase("be right there", "brt")
    assert typist.correct("brt").text == "be right there"


def test_an_abbreviation_keeps_to_its_capitals_and_to_blocked_words(typist):
    for phrase, short in ("United States", "US"), ("jo@example.org", "eml"), ("the loo", "wc"):
        typist.add_phrase(phrase, short)
    typist.block("loo")
    found = map(typist.correct, ["come with us", "in the US", "Eml", "wc"])
    assert [each and each.text for each in found] == [None, "United States", "jo@example.org", None]


def test_the_rest_of_a_sentence_goes_on_past_a_title(typist):
    typist.learn(line := "I would like to see Dr. Patel on Monday.")
    assert line in results(typist, "I would like ", phrases=True)
