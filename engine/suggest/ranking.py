"""Ranks the words that may complete a prefix, given the next word's distribution."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foreword.engine.suggest import respelling, words
from foreword.engine.suggest.lexicon import SHORTEST_TYPO, UNMARKED, Numbers, Weights
from foreword.engine.suggest.personal_model import PersonalModel
from foreword.engine.suggest.words import Cursor

AS_TYPED = 0.01
"""Scales the claim of a word that has been typed in full to a place, since it saves nothing."""
_LIKELY = 5e-4  # With no prefix, words above this probability are tried before all the rest.
_DOUBTFUL = 5e-6  # A prefix that is less likely than this may be a whole word with several slips.
_OTHER_CASE = 0.2, 0.08
"""The weight of a name for a prefix in lower case, and of a common word for one with a capital."""
_SPARE = 8
"""Extra candidates to rank, since some of the best may be blocked or forgotten."""

Ranked = dict[str, tuple[float, str]]
"""Weights and texts, by key."""


@dataclass(frozen=True)
class Suggestion:
    """A word or phrase to offer, and the span of the typed text that it replaces."""

    text: str
    """The whole word or phrase."""
    probability: float
    start: int
    end: int
    """The suggestion replaces `[start:end]` of the text that was given to `suggest`."""


Found = dict[str, Suggestion]
"""Suggestions, by the key of the whole word that each would leave before the cursor."""


def best(
    personal: PersonalModel,
    cursor: Cursor,
    k: int,
    passed: set[str],
    stem: str | None = None,
    slips: bool = True,
) -> Found:
    """Return by key the best `k` words not in `passed`, and starting with `stem` if it is given."""
    typed = words.key(cursor.prefix)

    def allowed(key: str) -> bool:
        return key not in passed and not personal.memory.hides(key, cursor.before)

    if not (typed or stem):  # Most words need no look, unless too few are likely.
        likely = personal.likelier_than(_LIKELY)
        if len(ranked := _top(personal, cursor, likely, np.ones(len(likely)), k, allowed)) == k:
            return _suggestions(ranked, 1, cursor, k)
    numbers, fits = personal.match(cursor.prefix)
    if not slips or (stem and stem == typed):
        numbers, fits = numbers[fits >= UNMARKED], fits[fits >= UNMARKED]
    if stem:
        kept = [personal.key(each).startswith(stem) for each in numbers.tolist()]
        numbers, fits = numbers[kept], fits[kept]
    is_exact, fits = fits >= UNMARKED, fits * _by_case(personal, cursor, numbers, fits)
    ranked = _top(personal, cursor, numbers, fits, k, allowed)
    if not typed:  # A comma or the line's end may come too, and those keep their shares.
        return _suggestions(ranked, 1, cursor, k)
    weights, unknown = personal.probs[numbers] * fits, personal.unknown_start(typed)
    total, exact = float(weights.sum()) + unknown, float(weights[is_exact].sum())
    if stem is None and exact < _DOUBTFUL and len(typed) >= SHORTEST_TYPO:
        others = respelling.other_words(personal, typed, total / 100)
        more = {personal.key(number): chance for number, chance in others.items()}
        for keys, chance in (more | respelling.two_words(personal, typed, False)).items():
            gain = chance - ranked.get(keys, (0, ""))[0]
            if gain > 0 and chance > total / 100 and allowed(keys):
                ranked[keys], total = (chance, written(personal, keys, cursor)), total + gain
    return _suggestions(ranked, total, cursor, k)


def _by_case(
    personal: PersonalModel, cursor: Cursor, numbers: Numbers, fits: Weights
) -> Weights | float:
    """Return how well words suit a prefix's first letter, where its case is the typist's choice."""
    style, language = personal.spellings.style, personal.base.language(personal.prediction)
    first = cursor.prefix[:1]
    if style.starts_sentence or style.shouting or first.lower() == first.upper():
        return 1.0
    if not (language and language[1].has_capitals and (first.isupper() or style.uses_capitals)):
        return 1.0
    capitals = personal.base.capitalised(numbers)
    for each in _heaviest(numbers, personal.probs[numbers] * fits, _SPARE):
        capitals[each] = personal.spellings.within_sentence(personal.key(numbers[each]))[
            0
        ].isupper()
    return np.where(capitals == first.isupper(), 1, _OTHER_CASE[first.isupper()])


def best_of(
    personal: PersonalModel, cursor: Cursor, numbers: Numbers, fits: Weights, k: int, total: float
) -> Found:
    """Return the best `k` of some words that fit the input so well. All readings weigh `total`."""
    hidden = personal.memory.hides
    ranked = _top(personal, cursor, numbers, fits, k, lambda key: not hidden(key, cursor.before))
    return _suggestions(ranked, total, cursor, k)


def written(personal: PersonalModel, keys: str, cursor: Cursor) -> str:
    """Return one word, or two with a space between, as the user would write them at the cursor."""
    first, *rest = keys.split(" ")
    if not rest:
        return personal.written(first, cursor)
    second = Cursor(cursor.before, cursor.prefix[len(first) :].strip())
    text = personal.written(first, Cursor(cursor.before, cursor.prefix[: len(first)]))
    return f"{text} {personal.written(rest[0], second)}"


def _suggestions(ranked: Ranked, total: float, cursor: Cursor, k: int) -> Found:
    return {
        key: Suggestion(text, min(float(weight / total), 1), *cursor.span)
        for key, (weight, text) in sorted(ranked.items(), key=lambda item: -item[1][0])[:k]
    }


def _heaviest(numbers: Numbers, weights: Weights, count: int) -> list[int]:
    """Return the indices of the `count` largest weights, largest first."""
    top = np.argpartition(-weights, count - 1)[:count] if count < len(weights) else None
    top = np.arange(len(weights)) if top is None else top
    return list(top[np.lexsort((numbers[top], -weights[top]))].tolist())


def _top(
    personal: PersonalModel,
    cursor: Cursor,
    numbers: Numbers,
    fits: Weights,
    k: int,
    allowed: Callable[[str], bool],
) -> Ranked:
    """Return the best `k` allowed words that differ in writing."""
    weights = _without_own_slips(personal, numbers, fits, k)
    claims, typed = weights.copy(), words.key(cursor.prefix)
    whole = personal.number(typed) if typed else None
    if whole is not None and personal.written(typed, cursor) == cursor.prefix:
        claims[numbers == whole] *= AS_TYPED
    wanted = k + _SPARE
    while True:
        found, texts = Ranked(), set[str]()
        for each in _heaviest(numbers, claims, wanted):
            if len(found) == k or not claims[each]:
                return found
            key = personal.key(numbers[each])
            if allowed(key) and words.key(text := personal.written(key, cursor)) not in texts:
                found[key] = weights[each], text
                texts.add(words.key(text))
        if len(found) == k or wanted >= len(weights):
            return found
        wanted *= 4


def _without_own_slips(personal: PersonalModel, numbers: Numbers, fits: Weights, k: int) -> Weights:
    """Return words' weights, with those of the user's earlier slips moved to what was meant."""
    weights: Weights = personal.probs[numbers] * fits
    for each in _heaviest(numbers, weights, min(k, _SPARE)):
        if slip := respelling.meant_by_own(personal, int(numbers[each])):
            meant, chance = slip
            weights[numbers == meant] += chance * weights[each]
            weights[each] *= 1 - chance
    return weights
