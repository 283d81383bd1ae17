from hypothesis import given, settings
from hypothesis import strategies as st

from foreword.protocol.lines import MASK, Masks
from foreword.protocol.masking import OpenLine, mask_piece
from tests.support import cuts, pieces

PATTERNS = [
    *[r"ab=\S+", r"^\S+", r"^\S+ \S+", r"a.*b", r"b$", r"\b\d{2}\b", r"\d+(?= a)", r"\d+(?! a)"],
    *[r"(?<=a=)\S+", r"ab1|a", r"a|ab1", r"(?i)AB", r"(a)=\1", r"a*", r"\S+=\S+", r"1\B", r"a.*?1"],
    *[r"(?x) a b # comment", r"(?<!a)b+", r"=\K\d+", r"(?:ab)+", r"\s+$", r"a(?=.*1)", r"[^=]{3}"],
    *[r"=\b\w+", r"a(?!$)", r"[$1\b]+", r"(?<=\ba)b", r".+?(?<=a)"],
]


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from(PATTERNS), min_size=1, max_size=3),
    st.text(f"aab1= \n{MASK}", max_size=24),
    cuts,
    st.booleans(),
)
def test_the_result_does_not_depend_on_the_pieces(patterns, text, places, singly):
    masks, line, whole = Masks(patterns), OpenLine(), ""
    for piece in text if singly else pieces(text, places):
        part, originals, line = mask_piece(masks, line, piece)
        assert len(originals) == part.count(MASK)
        whole += part
    assert whole + mask_piece(masks, line, "", last=True).text == masks.apply(text)[0]


def test_only_what_might_match_is_held():
    text, _, line = mask_piece(Masks([r"key=\S+"]), OpenLine(), "a key=1 b ke")
    assert (text, line.held) == (f"a {MASK} b ", ("ke",))


def test_a_line_that_stays_undecided_is_masked_to_its_end():
    masks = Masks([r"key=\S+"])
    first = mask_piece(masks, OpenLine(), "a key=123456", room=8)
    second = mask_piece(masks, first.line, "789 b")
    third = mask_piece(masks, second.line, " c\nd key=1\n")
    assert [first.text, second.text, third.text] == ["a ", "", f"{MASK}\nd {MASK}\n"]
