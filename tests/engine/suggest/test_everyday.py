"""Lists that a person would accept, in English and in the languages that have a sample text."""

import pytest

from foreword import Predictor


def offered(predictor, text, k=3, **options):
    return [each.text for each in predictor.suggest(text, k, **options)]


@pytest.mark.parametrize(
    ("text", "repeat"),
    [
        ("I need to go to the ", "to"),
        ("Do you want a ", "you"),
        ("Can you ca", "can"),
        ("Will you wa", "will"),
        ("We think that we ", "we"),
    ],
)
def test_a_word_just_typed_does_not_come_back_where_it_cannot_go(typist, text, repeat):
    assert offered(typist, text)[0].lower() != repeat


def test_a_word_comes_back_where_it_belongs(typist):
    assert offered(typist, "as soon ")[0] == "as"
    assert offered(typist, "The flurble broke, so I fixed the fl")[0] == "flurble"


def test_the_words_before_a_comma_still_count(typist):
    assert offered(typist, "Yes, ")[0] == "I"
    after = [
        {each.text: each.probability for each in typist.suggest(text, 100)}["but"]
        for text in ("I'm sorry, ", "Hello, ")
    ]
    assert after[0] > 1.5 * after[1]
    assert "two" not in offered(typist, "Count one, two, ")


def test_an_abbreviations_dot_ends_no_sentence_and_a_title_wants_a_name(typist):
    assert all(each.islower() for each in offered(typist, "It takes approx. "))
    assert not {"The", "And", "the"} & {*offered(typist, "I saw Dr. ")}


def test_acronyms_are_no_shouting(typist):
    assert offered(typist, "Watch BBC TV ")[0].islower()
    assert offered(typist, "Oh COME ON ")[0].isupper()


def test_a_finished_word_has_its_share_of_the_probability(typist):
    found = {each.text: each.probability for each in typist.suggest("I love you", 10)}
    assert found["you"] > 0.5 > found["your"]
    assert sum(found.values()) <= 1.001


@pytest.mark.parametrize("word", ["EU:n", "km/h", "Ke$ha", "a+b"])
def test_a_word_with_a_symbol_in_it_is_learnt_and_added_whole(typist, word):
    typist.learn(f"so {word} then")
    typist.add_words(["zy" + word])
    assert offered(typist, f"so {word[:-1]}")[0] == word
    assert offered(typist, f"so zy{word[:-1]}")[0] == "zy" + word


def test_a_zero_width_space_ends_a_word(typist):
    assert offered(typist, "see you\u200btomo")[0] == "tomorrow"


def test_a_burmese_syllable_is_finished(typist):
    typist.learn("ကျေးဇူးတင်ပါတယ်")
    assert offered(typist, "ကျ")[0] == "ကျေး"


SUGGESTED = {
    "de": {"Guten M": "Morgen", "Vielen ": "Dank", "Ich möchte einen kaf": "Kaffee"},
    "fr": {"j'": "j'ai", "Merci b": "beaucoup", "Je vais à pari": "Paris", "cest": "c'est"}
    | {"Vive l'ita": "l'Italie", "L'afriq": "L'Afrique"},
    "es": {"Buenos ": "días", "Muchas ": "gracias", "Vivo en madr": "Madrid", "¿C": "Cómo"},
    "it": {"Grazie m": "mille", "c'": "c'è", "Vado a mila": "Milano"},
    "ru": {"Доброе ": "утро", "Большое ": "спасибо", "Я живу в м": "Москве"},
    "zh": {"对不": "起", "nihao": "你好", "我想去beij": "北京", "woxiangchifan": "我想吃饭"},
    "ja": {"こんに": "ちは", "すみ": "ません", "よろしく": "お願いします"},
}
CORRECTED = {
    "de": {"Ich weiß nciht": "nicht", "vieleicht": "vielleicht", "Danke fur": "für"},
    "fr": {"Je suis tres": "très", "bonjoyr": "bonjour", "aujourdhui": "aujourd'hui"},
    "es": {"hasta manana": "mañana", "muchas grasias": "gracias"},
    "it": {"non lo so piu": "più", "grazei": "grazie"},
    "ru": {"спосибо": "спасибо", "превет": "привет"},
}
WRONG = {
    "de": {"Ich habe ": "ich", "Wir sehen uns am 12. ": "Ich"},
    "fr": {"j'ave": "j'avec", "j'ha": "j'hais", "C'est l'hon": "l'honte", "a-t-": "a-t-mais"},
    "zh": {"谢谢": "谢谢谢", "你好，": "的"},
}


@pytest.mark.parametrize(
    "code",
    [code if code in WRONG else pytest.param(code, marks=pytest.mark.slow) for code in SUGGESTED],
)
def test_a_language_has_context_capitals_and_corrections(tmp_path, code):
    with Predictor.open(tmp_path, language=code) as predictor:
        assert {text: offered(predictor, text)[0] for text in SUGGESTED[code]} == SUGGESTED[code]
        slips = CORRECTED.get(code, {})
        assert {text: predictor.correct(text).text for text in slips} == slips
        for text, word in WRONG.get(code, {}).items():
            assert word not in offered(predictor, text, phrases=True)
