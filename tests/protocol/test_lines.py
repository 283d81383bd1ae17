import pytest
from hypothesis import given
from hypothesis import strategies as st

from foreword.engine.text.tokenise import RawTokeniser
from foreword.protocol import lines
from foreword.protocol.errors import InputError
from foreword.protocol.lines import MASK, Masks, Unmasker, whole_lines
from tests.support import cuts, pieces


@given(st.text("ab\n", max_size=80), cuts)
def test_text_is_cut_only_at_line_ends_or_at_fixed_places_in_a_long_line(text, places):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "PIECE", 4)
        patch.setattr(lines, "LONGEST_LINE", 6)
        parts = [
            each for block in whole_lines(pieces(text, places)) for each in lines.pieces(block, 6)
        ]
    assert "".join(parts) == text
    for part in parts[:-1]:
        assert len(part) <= (4 if "\n" in part[:-1] else 6)
        assert part.endswith("\n") or len(part) == 6


def test_each_match_is_one_token_and_no_mask_takes_a_line_end():
    text, masked = Masks([r"^\S+ [\d:]+", r"id=[^ ]*", "z*"]).apply(
        "Mon 10:00 got id=4\nTue 9:15 up\n"
    )
    assert RawTokeniser().feed(text).words == [
        f"{MASK} ",
        "got",
        f" {MASK}",
        "\n",
        f"{MASK} ",
        "up",
        "\n",
    ]
    assert masked == ["Mon 10:00", "id=4", "Tue 9:15"]


@given(st.text(f"a1 \n{MASK}"))
def test_masked_text_comes_back(text):
    once = Masks([r"\d+"]).apply(text)
    twice, masked = Masks([r"a.", " $"]).apply(*once)
    assert "1" not in twice
    assert "".join(Unmasker(MASK, masked).restore([MASK, *twice])) == MASK + text


def test_a_bad_mask_is_named():
    with pytest.raises(InputError, match=r"--mask \(: not a regular expression"):
        Masks(["("])
