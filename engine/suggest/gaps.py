"""What comes between two words: spaces and punctuation, character by character."""

from collections import Counter, defaultdict
from functools import lru_cache

import regex

from foreword.engine.suggest import words
from foreword.engine.suggest.personal_model import PersonalModel
from foreword.engine.suggest.sentences import ends_sentence
from foreword.engine.suggest.starters.marks import GAPS, kind_of

WORD, NUMBER = "", "0"
"""Stand among the next characters for any word's start, and for any digit."""
USUAL_MARK = 0.15  # The chance that a mark follows a word, where it is not worked out.
_USUAL_GAPS = {" ": 200, ", ": 10, ". ": 6, ".\n": 8, "?\n": 2, "? ": 1, "!\n": 1, "\n": 2}
"""For a language without a sample text."""
_RARE_GAPS = ": ", "; ", " (", ") ", ' "', '" ', " - ", "...", "... ", ".  ", "?  ", "\n\n", "/"
_GAPS_READ = 3000  # The latest characters of the user's text, which show their own punctuation.
_USUAL_GAPS_WORTH = 60  # So many of the user's own.
_CLOSERS = {
    "(": ")",
    "[": "]",
    "{": "}",
    "“": "”",
    "„": "“",
    "«": "»",
    "¿": "?",
    "¡": "!",
    '"': '"',
}
_CLOSES = 0.12  # The chance that a word is the last within its quotes or brackets.
_LINE = 300  # Characters in which those may have been opened.
_last_gap = regex.compile(r"(?r)\W{0,8}").match
_opens = regex.compile(r"""(?r)[\p{Ps}¿¡«]|(?<![\w.,!?…])["'“\u2018]""").match
_before_digits = regex.compile(r"(?r)(?<![\w.,])(?:\p{Sc}|[-+~<>])").match


def next_in_gap(personal: PersonalModel, text: str, marked: float) -> dict[str, float]:
    """Return weights for what comes next, where a text ends in a word or in what follows one.

    `marked` is the model's chance of a mark after that word.
    """
    begun = ending[0] if (ending := _last_gap(text)) else ""
    gaps = usual_gaps(personal, USUAL_MARK if begun else marked)
    if begun and _opens(text):
        is_spaced = any(begun[-1] + " " in gap for gap in gaps) and begun[-1] == "«"  # In French.
        return {WORD: 1, " ": 9 if is_spaced else 0.01}
    if not begun and words.Cursor(text, "").last_cluster():
        gaps = {gap: chance for gap, chance in gaps.items() if gap != " "} | {"": 1 - marked}
    elif (len(begun) == len(text) and not text.strip()) or begun.endswith("\n"):
        gaps = {begun + opener: chance for opener, chance in _openers(gaps).items()}
    elif begun == "." and _is_title(personal, text[:-1]):
        gaps = {gap: chance * (1 if gap == ". " else 0.03) for gap, chance in gaps.items()}
    # A gap that is new as a whole goes by its end.
    while begun and not any(gap.startswith(begun) for gap in gaps):
        begun = begun[1:]
    nexts = defaultdict[str, float](float)
    for gap, chance in gaps.items():
        if gap.startswith(begun):
            nexts[gap[len(begun) : len(begun) + 1]] += chance
    if ending and ending[0]:
        nexts[WORD] += 1e-4
        nexts[" "] += 1e-5
    total = sum(nexts.values())
    if before := _before_digits(text):
        nexts[NUMBER] = total * (0.05 if before[0] in "-<>" else 20)
    elif (closer := _awaited(text)) and not text[-1].isspace():
        nexts[closer] += total * (1 if ends_sentence(text[-1]) else _CLOSES)
    return nexts


def _openers(gaps: dict[str, float]) -> dict[str, float]:
    """Return the distribution of what stands before a line's first word."""
    found = defaultdict(float, {"": 0.98, "\n": 0.015, '"': 0.003, "(": 0.002})
    lines = sum(chance for gap, chance in gaps.items() if "\n" in gap)
    for gap, chance in gaps.items():
        if "\n" in gap and (opener := gap.rpartition("\n")[2].strip()):
            found[opener] += chance / lines
    return found


def _is_title(personal: PersonalModel, text: str) -> bool:
    key = words.key(words.Cursor.after(text).prefix)
    return any(key in each.titles for each in personal.base.conventions(personal.prediction))


def _awaited(text: str) -> str | None:
    """Return the mark that would close the line's last open quote or bracket."""
    waiting = list[str]()
    for each in text[-_LINE:].rpartition("\n")[2]:
        if waiting and each == waiting[-1]:
            waiting.pop()
        elif each in _CLOSERS:
            waiting.append(_CLOSERS[each])
    return waiting[-1] if waiting else None


@lru_cache(8)
def _own_gaps(text: str) -> Counter[str]:
    return Counter(GAPS.findall(text))


def usual_gaps(personal: PersonalModel, marked: float) -> dict[str, float]:
    """Return the distribution of what stands before the next word, given the chance of a mark."""
    row, language = personal.base.language(personal.prediction) or (0, None)
    marks, starter = language.marks if language else None, personal.base.starter
    usual = marks.gaps if marks else _USUAL_GAPS
    worth = _USUAL_GAPS_WORTH / sum(usual.values())
    gaps = defaultdict(float, dict.fromkeys(_RARE_GAPS, 0.03))
    written = personal.text.written[-_GAPS_READ:]
    for counts, each in (
        (usual, worth),
        (_own_gaps(written[: written.rfind("\n") + 1] or written), 1),
    ):
        for gap, count in counts.items():
            gaps[gap] += each * count
    del gaps[" " if " " in gaps else ": "]
    if marks and starter:
        keys = personal.prediction.last_keys
        last = max((at for at, key in enumerate(keys) if key[0].isalnum()), default=0)
        first = max(
            (at + 1 for at, key in enumerate(keys[:last]) if ends_sentence(key) or key == ","),
            default=0,
        )
        factors = marks.kind_factors(*(starter.id_of(row, keys[at]) for at in (first, last)))
        for gap in gaps:
            gaps[gap] *= float(factors[kind_of(gap)])
    scale = marked / sum(gaps.values())
    return {gap: scale * weight for gap, weight in gaps.items()} | {" ": 1 - marked}
