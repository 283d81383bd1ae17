"""What is offered."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foreword import Client, ForewordError, InputError, Predictor
from foreword.engine.suggest.lexicon import STRAY, TYPO, Lexicon
from tests.engine.suggest.conftest import TEXT
from tests.support import needs_trigram
from tools.support.server import ENVIRONMENT, Server


def texts(predictor, text, k=3, **options):
    return [each.text for each in predictor.suggest(text, k, **options)]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("see you tomo", "tomorrow"),
        ("see you tomrro", "tomorrow"),
        ("see you otmorr", "tomorrow"),
        ("See you. Tomo", "Tomorrow"),
        ("SEE YOU TOMO", "TOMORROW"),
        ("OUT OF ", "THE"),
        ("th", "the"),
        ("Fine. Thank ", "you"),
        ("so i", "I"),
        ("so i'l", "I'll"),
        ("off to londo", "London"),
        ("I dont", "don't"),
        ("I don\u2019", "don\u2019t"),
        ("it\u2019s what I don", "don\u2019t"),
        ("a half-finishe", "half-finished"),
    ],
)
@needs_trigram
def test_the_first_minute(typist, text, first):
    assert texts(typist, text)[0] == first


@pytest.mark.parametrize(
    ("line", "text", "first"),
    [
        ("Zorblat is here", "I saw zor", "Zorblat"),
        ("Tomorrow is fine", "see you tomo", "tomorrow"),
        ("my zPhone rang", "My zp", "zPhone"),
        ("the crêpière", "a crepi", "crêpière"),
        ("the crêpière", "a cre\u0302p", "crêpière"),
        ("a state-of-the-art net", "so state-o", "state-of-the-art"),
        ("good night 👩‍💻", "good night ", "👩‍💻"),
        ("это хорошо", "Хор", "Хорошо"),
        ("यह किताब है", "कि", "किताब"),
        ("私は猫です", "私は", "猫"),
    ],
)
def test_a_word_is_offered_after_one_use(typist, line, text, first):
    typist.learn(line)
    assert texts(typist, text)[0] == first


@pytest.mark.parametrize(
    ("text", "word"), [("", "The"), ("Ok. ", "The"), ("ok. ", "the"), ("Ok, ", "the")]
)
def test_a_sentence_starts_with_a_capital_if_the_last_did(typist, text, word):
    assert word in texts(typist, text, 20)


def test_the_text_in_hand_counts_but_is_not_learnt(typist):
    assert texts(typist, "A quibbit met a qu", 1) == ["quibbit"]
    assert "quibbit" not in texts(typist, "a quibb")
    assert typist.words() == []


def test_a_phrase_comes_on_request_where_the_model_is_sure(typist):
    for ending in "report", "invoice", "slides":
        typist.learn(f"Please find attached the {ending}.")
    assert "Please find attached the" in texts(typist, "Ple", phrases=True)
    assert " " not in "".join(texts(typist, "Ple") + texts(typist, "a wo", phrases=True))


def test_a_word_that_was_passed_over_can_be_left_out(typist):
    earlier = {*texts(typist, "and "), *texts(typist, "and t", repeats=False)}
    assert earlier & {*texts(typist, "and th")}
    assert len({*texts(typist, "and th", repeats=False)} - earlier) == 3


def test_the_shared_model_gives_context_and_case_but_no_markers_or_secrets(profiles):
    predictor = profiles()
    assert [texts(predictor, text, 1) for text in ("We met ", "we MET al", "I will see you ")] == [
        ["Alice"],
        ["Alice"],
        ["later"],
    ]
    everything = texts(predictor, "See you later! ", 1000)
    assert sorted(map(str.lower, everything)) == sorted(
        {*re.findall("[a-z]+", TEXT.lower())} - {"unk"}
    )


def test_a_server_suggests_what_it_has_been_fed(tmp_path):
    with Server(tmp_path, "--experts", "kn") as server, ExitStack() as stack:
        predictor = stack.enter_context(Predictor.connect(server.endpoints["bind"]))
        assert texts(predictor, "a pl") == []
        stack.enter_context(Client(server.endpoints["bind"])).feed("a plover\n", scores=True)
        assert texts(predictor, "a pl") == ["plover"]


@given(
    st.lists(st.sampled_from([*"aIeé'’- .\n😀猫1ß", "the", "e\u0301"])).map("".join), st.booleans()
)
def test_any_text_gets_sound_suggestions(english, text, long):
    text = "word " * 2000 * long + text
    with Predictor.open(english, starter=False) as predictor:
        found = predictor.suggest("Straße, the thé e-the " + text, 5, phrases=True)
    probabilities = [each.probability for each in found]
    assert probabilities == sorted(probabilities, reverse=True)
    assert all(0 < each <= 1 for each in probabilities)
    assert len({each.text.casefold() for each in found}) == len(found) <= 5
    for each in found:
        assert 22 <= each.start <= each.end == 22 + len(text)
        assert " " not in text[each.start - 22 :]


@given(
    st.lists(st.text("abc", min_size=1, max_size=6), unique=True),
    st.text("abc", min_size=3, max_size=5),
)
def test_matches_are_the_prefixes_within_one_slip(keys, typed):
    cuts = [(typed[:i], typed[i:]) for i in range(len(typed))]
    meant = {a + letter + rest for a, b in cuts for letter in ("", *"abc") for rest in (b, b[1:])}
    likely = {a + b[1::-1] + b[2:] for a, b in cuts}
    likely |= {a + letter + b for a, b in cuts for letter in "abc"}
    lexicon = Lexicon()
    lexicon.add(keys[:2]), lexicon.add(keys)
    assert dict(zip(*lexicon.match(typed), strict=True)) == {
        i: 1 if key.startswith(typed) else TYPO if key.startswith(tuple(likely)) else STRAY
        for i, key in enumerate(keys)
        if key.startswith(tuple(meant | likely))
    }


def test_threads_share_one(profiles):
    predictor, names = profiles(), [f"zed{a}{b}" for a in "abcd" for b in "wxyz"]

    def use(name):
        predictor.learn(f"We met {name}")
        return texts(predictor, f"We met {name}", 1)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, names)) == [[name] for name in names]


def test_bad_arguments_are_named(profiles):
    predictor = profiles()
    for call, cause in [
        (lambda: predictor.suggest("a", 0), "'k' must be"),
        (lambda: predictor.suggest(b"a"), "expected a string"),
        (lambda: predictor.learn("\ud83d"), "not valid Unicode"),
        (lambda: predictor.learn("a " * 200_000), "at most 200,000"),
        (lambda: predictor.add_words(["one", "two words"]), "item 2 is not one word"),
        (lambda: Predictor.open(profiles.folder, profile=""), "'profile' must be"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
    assert predictor.words() == ["one"]
    predictor.close()
    with pytest.raises(ForewordError, match="closed"):
        predictor.suggest("")


def test_it_is_silent_and_starts_no_process(built):
    program = """if True:
        import sys
        def refuse(event, args):
            assert event not in ("subprocess.Popen", "os.fork", "os.posix_spawn", "socket.bind")
        sys.addaudithook(refuse)
        from foreword import Predictor
        with Predictor.open(sys.argv[1], profile="silent") as p:
            p.learn("We met Bob")
            assert p.suggest("We met B")[0].text == "Bob"
    """
    done = subprocess.run(
        [sys.executable, "-c", program, built], capture_output=True, env=ENVIRONMENT
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
