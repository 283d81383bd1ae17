import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foreword.engine.text import tokenise
from foreword.engine.text.reader import Source
from foreword.engine.text.tokenise import LONGEST_FIELD, RawTokeniser, SplitTokeniser
from foreword.protocol.letters import LONGEST_WORD
from tests.support import CORPORA, cuts, needs_corpora, pieces

AWKWARD = [
    *"a 7'’.-\n\t\r\0é中ー🇩\u0301\u200d\u00a0👩",
    "  ",
    "x" * 31,
    "y" * 32,
    " " * 32,
    "=" * 33,
]
lines = st.one_of(st.text(), st.lists(st.sampled_from(AWKWARD), max_size=40).map("".join)).map(
    lambda text: text + "\n"
)


@settings(max_examples=1000)
@given(lines)
def test_raw_text_comes_back_from_its_tokens(text):
    words = RawTokeniser().feed(text).words
    assert "".join(RawTokeniser().show(words)) == text
    assert all(0 < len(word) <= LONGEST_WORD + 2 for word in words)


@pytest.mark.parametrize("kind", [RawTokeniser, SplitTokeniser])
@settings(max_examples=300)
@given(text=lines, places=cuts, singly=st.booleans())
def test_tokens_do_not_depend_on_the_pieces(kind, text, places, singly):
    tokeniser = kind()
    parts = [tokeniser.feed(piece) for piece in (text if singly else pieces(text, places))]
    assert [word for part in parts for word in part.words] == kind().feed(text).words
    assert sum(part.size for part in parts) == len(text.encode())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("I won't be 3rd", ["I", "won't", "be", "3rd"]),
        ('won’t, "so" (I)...', ["won’t", ", ", '"', "so", '" ', "(", "I", ")", "..."]),
        ("'tis dogs' x-ray", ["'", "tis", "dogs", "' ", "x", "-", "ray"]),
        ("    a  b ", ["    ", "a", "  ", "b", " "]),
        (
            "Größe привет हिन्दी می\u200cروم 한국어",
            ["Größe", "привет", "हिन्दी", "می\u200cروم", "한국어"],
        ),
        ("私はABCが好き", ["私", "は", "ABC", "が", "好", "き"]),
        ("น้ำดี", ["น้", "ำ", "ดี"]),
        ("ok 👩🏽\u200d💻🇩🇪", ["ok", " 👩🏽\u200d💻", "🇩🇪"]),
    ],
)
def test_raw_tokens(text, words):
    assert RawTokeniser().feed(text + "\n").words == [*words, "\n"]


def test_pretokenized_splits_on_whitespace_only():
    words = SplitTokeniser().feed(" a,b\t<unk>  <s> </s>\0\n\n").words
    assert words == ["a,b", "<unk>", "<s>", "</s>\0", "\n", "\n"]


@pytest.mark.parametrize("step", [1000, LONGEST_FIELD, 10**6])
def test_a_field_past_the_limit_is_cut_and_not_held(step):
    text, tokeniser = "a " + "b" * (2 * LONGEST_FIELD + 5) + "\n", SplitTokeniser()
    words = [w for i in range(0, len(text), step) for w in tokeniser.feed(text[i : i + step]).words]
    assert list(map(len, words)) == [1, LONGEST_FIELD, LONGEST_FIELD, 5, 1]


@needs_corpora
@pytest.mark.parametrize(
    "name", ["books/book1", *(f"languages/{x}.txt" for x in ("hi", "ja", "ru"))]
)
def test_real_text_comes_back(name):
    text, tokeniser = "".join(Source(str(CORPORA / f"{name}.xz"))), RawTokeniser()
    assert "".join(tokeniser.show(tokeniser.feed(text).words)) == text


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"a b .,'!-\n\t\r\x1c9Zé’字\u0301", "a b", "x" * 31, "--"])))
def test_the_ascii_shortcut_changes_no_token(parts):
    text = "".join(parts)
    assert tokenise._cut(text) == tokenise._TOKEN.findall(text)
