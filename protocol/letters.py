"""Which characters make up a word of raw text. The tokeniser and experts that spell share this."""

import regex

LONGEST_WORD = 32
"""Characters in a word of raw text. A longer run is cut into pieces."""
_UNSPACED = "".join(
    rf"\p{{{script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
)
LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}\u30fc]]"
"""A letter or digit of a script that puts spaces between words."""
starts_word = regex.compile(LETTER, regex.V1).match
