"""The next character's distribution, and words for uncertain key presses."""

import math
import string

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foreword import InputError, Predictor


def likeliest(predictor, text):
    return next(iter(predictor.next_letters(text)))


def bits(predictor, text):
    chances = (predictor.next_letters(text[:at])[each] for at, each in enumerate(text))
    return -sum(map(math.log2, chances)) / len(text)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.text("athe zqI'’.,-@/\n9é你😀\u200b", max_size=12) | st.text(max_size=5))
def test_it_is_a_distribution_in_which_all_of_ascii_can_be_typed(typist, text):
    letters = typist.next_letters(text)
    assert sum(letters.values()) == pytest.approx(1)
    assert {*map(len, letters)} == {1}
    assert min(letters[each] for each in string.printable[:95] + "\n") > 0
    assert [*letters.values()] == sorted(letters.values(), reverse=True)


@pytest.mark.parametrize(
    ("text", "letter"),
    [("Thank y", "o"), ("I don", "'"), ("I want to", " "), ("See you on ", "M"), ("Well,", " ")],
)
def test_letters_apostrophes_spaces_and_capitals_are_foreseen(typist, text, letter):
    assert letter in [*typist.next_letters(text)][: 6 if letter.isupper() else 1]


def test_a_question_ends_with_its_mark(typist):
    asked, said = map(typist.next_letters, ("What time is it now", "It is late now"))
    assert asked["?"] > asked["."]
    assert said["."] > said["?"]


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        *(("I saw it (", "t"), ('He said "', "t"), ('He said "yes', '"'), ("(see above", ")")),
        *(("It costs $", "5"), ("It is 3.", "5"), ("at 10:", "3"), ("Ask Mr.", " ")),
    ],
)
def test_quotes_brackets_and_numbers_can_be_typed_with_ease(typist, text, letter):
    assert typist.next_letters(text)[letter] > 0.04


@pytest.mark.parametrize("line", ["ကျေးဇူးတင်ပါတယ်", "ฉันหิวน้ำ"])
def test_a_script_without_spaces_can_be_written_and_is_learnt(typist, line):
    assert all(typist.next_letters(line[:at])[line[at]] for at in range(1, len(line)))
    for _ in range(3):
        typist.learn(line)
    assert bits(typist, line) < 1


def test_a_word_that_nothing_knows_is_still_spelt_like_one(typist):
    letters = typist.next_letters("the zorvatin")
    assert letters["g"] > 20 * letters["q"]


def test_everyday_text_takes_few_bits_and_fewer_once_it_is_learnt(typist):
    line = "Can you bring the blue folder to Marzipan Street?"
    cold = bits(typist, line)
    typist.learn(line)
    assert bits(typist, line) < cold / 2 < 1.5


def test_a_forgotten_word_is_not_spelt_out(typist):
    typist.learn("ask Zorvath about it")
    assert typist.next_letters("ask Zorvat")["h"] > 0.9
    typist.forget("Zorvath")
    assert typist.next_letters("ask Zorvat")["h"] < 0.1


def test_letters_and_key_presses_come_from_the_shared_model_too(profiles):
    predictor = profiles()
    assert likeliest(predictor, "They thanked the well-paid pil") == "o"
    assert sum(predictor.next_letters("qqz").values()) == pytest.approx(1)
    assert predictor.suggest("We met ", keys=["abc", {"l": 2, "k": 1}])[0].text == "Alice"


def test_keys_may_stand_for_several_letters(typist):
    (found,) = typist.suggest("See you to", 1, keys=["mno", "mno", "pqrs"])
    assert (found.text, found.start, found.end) == ("tomorrow", 8, 10)
    assert typist.suggest("I ", 1, keys=["def", "mno", "mno", "tuv"])[0].text == "don't"


def test_key_presses_give_abbreviations_phrases_and_mended_words(typist):
    typist.add_phrase("be right there", "brt")
    typist.add_phrase("New York")
    for text, keys, meant in [
        ("ok ", ["abc", "pqrs", "tuv"], "be right there"),
        ("I love ", [*"new"], "New York"),
        ("I am ", [*"tir", {"w": 0.9, "q": 0.1}, "d"], "tired"),
    ]:
        found = {each.text: each for each in typist.suggest(text, keys=keys)}[meant]
        assert (found.start, found.end, found.probability > 0.1) == (len(text), len(text), True)


def test_pinyin_comes_from_a_keypad_heeds_an_apostrophe_and_finds_own_words(tmp_path):
    with Predictor.open(tmp_path, language="zh") as predictor:
        assert predictor.suggest("", keys=["mno", "ghi", "ghi", "abc", "mno"])[0].text == "你好"
        predictor.learn("请叫张伟明来")
        predictor.add_phrase("王梓萱")
        for typed, meant in ("xi'an", "西安"), ("zhangweiming", "张伟明"), ("wangzixu", "王梓萱"):
            assert predictor.suggest(typed)[0].text == meant
        predictor.forget("张伟明")
        assert "张伟明" not in [each.text for each in predictor.suggest("zhangweiming")]


def test_the_weights_of_a_key_press_decide(typist):
    def first(weights):
        return typist.suggest("It is too ", 1, keys=[weights, "a", "r"])[0].text

    assert [first({"f": a, "h": b}) for a, b in ((100, 1), (1, 100))] == ["far", "hard"]


@pytest.mark.parametrize(
    "keys", [[""], [{"ab": 1}], [{"a": -1}], [{"a": 0}], [{"a": math.nan}], [3], ["a"] * 33, 7]
)
def test_bad_key_presses_are_refused(profiles, keys):
    with pytest.raises(InputError, match=r"keys|weights"):
        profiles().suggest("so ", keys=keys)
