"""Ranks the words that may complete a prefix, given the next word's distribution."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foreword.engine.suggest import words
from foreword.engine.suggest.lexicon import TYPO, UNMARKED, Numbers
from foreword.engine.suggest.personal_model import PersonalModel
from foreword.engine.suggest.words import Cursor
from foreword.protocol.messages import Probs

AS_TYPED = 0.01
"""The weight of a word that has been typed in full, since taking it would save nothing."""
MISSED_SPACE = 10 * TYPO
_UNKNOWN_LETTER = 0.1
"""The chance that an unknown word has each letter that was typed."""
_LIKELY = 5e-4  # With no prefix, words above this probability are tried before all the rest.
_RAREST_FIRST = 2e-6  # The least probability of a word after which a space may have been missed.
_CORRECTED = 0.6  # The share of a misspelling's weight that goes to the word that was meant.
_SPARE = 8
"""Extra candidates to rank, since some of the best may be blocked or forgotten."""


@dataclass(frozen=True)
class Suggestion:
    """A word or phrase to offer, and the span of the typed text that it replaces."""

    text: str
    """The whole word or phrase."""
    probability: float
    start: int
    end: int
    """The suggestion replaces `[start:end]` of the text that was given to `suggest`."""


def best(
    personal: PersonalModel,
    cursor: Cursor,
    k: int,
    passed: set[str],
    stem: str | None = None,
    slips: bool = True,
) -> dict[str, Suggestion]:
    """Return by key the best `k` words not in `passed`, and starting with `stem` if it is given."""
    typed = words.key(cursor.prefix)

    def allowed(key: str) -> bool:
        return key not in passed and not personal.memory.hides(key, cursor.before)

    if not (typed or stem):  # Most words need no look, unless too few are likely.
        likely = np.flatnonzero(personal.probs > _LIKELY)
        likely = likely[[words.is_word(personal.key(each)) for each in likely.tolist()]]
        if len(ranked := _top(personal, cursor, likely, personal.probs[likely], k, allowed)) == k:
            return _suggestions(ranked, 1, cursor)
    numbers, fits = personal.match(cursor.prefix)
    if not slips or (stem and stem == typed):
        numbers, fits = numbers[fits >= UNMARKED], fits[fits >= UNMARKED]
    if stem:
        kept = [personal.key(each).startswith(stem) for each in numbers.tolist()]
        numbers, fits = numbers[kept], fits[kept]
    weights = personal.probs[numbers] * fits
    whole = personal.number(typed) if typed else None
    if whole is not None and personal.written(typed, cursor) == cursor.prefix:
        weights[numbers == whole] *= AS_TYPED
    if typed:
        _put_words_before_their_typos(personal, numbers, fits, weights, k)
    ranked = _top(personal, cursor, numbers, weights, k, allowed)
    # With no prefix, a comma or the line's end may come too, and those keep their shares.
    total = weights.sum() + personal.unknown * _UNKNOWN_LETTER ** len(typed) if typed else 1
    if stem is None and not (fits >= UNMARKED).any():
        pairs = {key: pair for key, pair in _two_words(personal, cursor).items() if allowed(key)}
        total += sum(weight for weight, _ in pairs.values())
        ranked = dict(sorted((ranked | pairs).items(), key=lambda item: -item[1][0])[:k])
    return _suggestions(ranked, total, cursor)


def _suggestions(
    ranked: dict[str, tuple[float, str]], total: float, cursor: Cursor
) -> dict[str, Suggestion]:
    start, end = len(cursor.before), len(cursor.before) + len(cursor.prefix)
    return {
        key: Suggestion(text, float(weight / total), start, end)
        for key, (weight, text) in ranked.items()
    }


def _heaviest(numbers: Numbers, weights: Probs, count: int) -> list[int]:
    """Return the indices of the `count` largest weights, largest first."""
    top = np.argpartition(-weights, count - 1)[:count] if count < len(weights) else None
    top = np.arange(len(weights)) if top is None else top
    return list(top[np.lexsort((numbers[top], -weights[top]))].tolist())


def _top(
    personal: PersonalModel,
    cursor: Cursor,
    numbers: Numbers,
    weights: Probs,
    k: int,
    allowed: Callable[[str], bool],
) -> dict[str, tuple[float, str]]:
    """Return by key the weight and text of the best `k` allowed words that differ in writing."""
    wanted = k + _SPARE
    while True:
        found, texts = dict[str, tuple[float, str]](), set[str]()
        for each in _heaviest(numbers, weights, wanted):
            if len(found) == k or not weights[each]:
                return found
            key = personal.key(numbers[each])
            if allowed(key) and words.key(text := personal.written(key, cursor)) not in texts:
                found[key] = weights[each], text
                texts.add(words.key(text))
        if len(found) == k or wanted >= len(weights):
            return found
        wanted *= 4


def _put_words_before_their_typos(
    personal: PersonalModel, numbers: Numbers, fits: Probs, weights: Probs, k: int
) -> None:
    """Move most of the weight of a misspelling that was typed once to the word that was meant."""
    for each in _heaviest(numbers, weights, k):
        if (meant := personal.correction(numbers[each])) is not None:
            places = (numbers == meant) & (fits == 1)
            if places.any():
                weights[places] += _CORRECTED * weights[each]
                weights[each] *= 1 - _CORRECTED


def _two_words(personal: PersonalModel, cursor: Cursor) -> dict[str, tuple[float, str]]:
    """Return readings of the prefix as a word and the start of the next, with the space missed."""
    found, prefix = dict[str, tuple[float, str]](), cursor.prefix
    for cut in range(1, min(len(prefix), 32) - 1):
        first = personal.number(words.key(prefix[:cut]))
        if first is None or personal.probs[first] < _RAREST_FIRST:
            continue
        numbers, fits = personal.match(prefix[cut:], typos=False)
        weights = personal.probs[numbers] * fits * (fits >= UNMARKED)
        for each in _heaviest(numbers, weights, 1):
            key, rest = personal.key(numbers[each]), Cursor(cursor.before, prefix[cut:])
            if weight := MISSED_SPACE * personal.probs[first] * weights[each]:
                text = f"{prefix[:cut]} {personal.written(key, rest)}"
                found[words.key(text)] = weight, text
    return found
