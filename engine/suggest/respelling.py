"""What may have been meant by a word as it was typed: another word, or two without their space."""

import numpy as np

from foreword.engine.suggest.folding import plain
from foreword.engine.suggest.lexicon import UNMARKED
from foreword.engine.suggest.personal_model import PersonalModel
from foreword.engine.suggest.slips import CHANCES, Slips, slips_of
from foreword.engine.suggest.unknown_words import END
from foreword.protocol.messages import Floats

_WEIGHED = 6  # The most words, of those within two edits, whose slips are worked out.
_BY_EDITS = np.array([1e-1, 2e-3, 1e-5])
"""The rough chance of a slip by its number of edits, to choose those words by."""
_SHORTEST_WITH_TWO = 5  # Letters in the shortest word that may have two slips of any kind.
_LONGEST = 32
_SPLITS = 2  # The most places at which a missed space is weighed.
_RAREST_PART = 2e-6  # The least frequency of each of two words that are run together.
_NEW_WORD = 0.3
"""The weight of a learnt word's being meant as it was spelt, against its being a slip."""


def slips_for(personal: PersonalModel) -> Slips:
    language = personal.base.language(personal.prediction)
    return slips_of(language[1].code if language else None)


def other_words(
    personal: PersonalModel, typed: str, least: float, probs: Floats | None = None
) -> dict[int, float]:
    """Return by number the chance that a word was meant and `typed`, a key, came out instead.

    Those whose chance cannot reach `least` may be left out. `probs` replaces the mixture.
    """
    probs, slips = personal.probs if probs is None else probs, slips_for(personal)
    rarest = least / _BY_EDITS[0]
    numbers, edits = personal.search(lambda each, own: each.near(typed, probs[own], rarest))
    hopes = probs[numbers] * _BY_EDITS[edits] * ((edits < 2) | (len(typed) >= _SHORTEST_WITH_TWO))
    best = np.argsort(-hopes, kind="stable")[: _WEIGHED + 1]
    sounds_alike = dict.fromkeys(numbers[best[hopes[best] > least / 100]].tolist(), False)
    language = personal.base.language(personal.prediction)
    if language and personal.base.starter and len(typed) > 2:
        alike = personal.base.starter.sounding_like(language[0], typed)
        sounds_alike |= dict.fromkeys(alike[np.argsort(-probs[alike])[:3]].tolist(), True)
    for key in slips.confused.get(typed, ()):
        if (number := personal.number(key)) is not None and number < len(probs):
            sounds_alike[number] = False
    return {
        number: float(probs[number]) * slips.chance(typed, key, by_sound)
        for number, by_sound in sounds_alike.items()
        if (key := personal.key(number)) != typed and key[0].isalpha()
    }


def two_words(personal: PersonalModel, typed: str, finished: bool) -> dict[str, float]:
    """Return the chances of two keys, with the space that was missed. The second may go on."""
    prior, lexicon, hopes = personal.prediction.prior, personal.base.lexicon, {}
    for cut in range(1, min(len(typed), _LONGEST) - 1):
        first = personal.number(typed[:cut])
        if first is None or personal.probs[first] < _RAREST_PART:
            continue
        if finished:
            seconds = np.array([lexicon.numbers.get(typed[cut:], len(prior))])
        else:
            seconds, fits = lexicon.match(typed[cut:], typos=False)
            seconds = seconds[fits >= UNMARKED]
        seconds = seconds[seconds < len(prior)]
        if len(seconds := seconds[prior[seconds] > _RAREST_PART]):
            hopes[cut] = personal.probs[first] * prior[seconds].max(), first, seconds
    found = {}
    for cut in sorted(hopes, key=lambda cut: -hopes[cut][0])[:_SPLITS]:
        _, first, seconds = hopes[cut]
        following = personal.base.following(personal.prediction, typed[:cut])
        chances = following.take(seconds, mode="clip") * (seconds < len(following))
        second = lexicon.keys[seconds[chances.argmax()]]
        chance = float(personal.probs[first] * chances.max())
        found[f"{typed[:cut]} {second}"] = CHANCES["omit space"] * chance
    return found


def is_own(personal: PersonalModel, key: str) -> bool:
    """Return whether the user has added a word, or has undone its correction."""
    memory = personal.memory
    return key in memory.kept or memory.lexicon.numbers.get(key, -1) in memory.added


def is_valid(personal: PersonalModel, key: str) -> bool:
    """Return whether a starter's dictionary has a word that it does not offer."""
    starter = personal.base.starter
    return bool(starter and any(each.has_unlisted(key) for each in starter.languages))


def meant_by_own(personal: PersonalModel, number: int) -> tuple[int, float] | None:
    """Return the word that one of the user's own is probably a slip for, and the chance of that.

    It must have been typed once, in lower case, and among words that are known, as those of
    another language are not.
    """
    if number >= personal.base_size and number not in personal.meant:
        personal.meant[number] = _meant(personal, number - personal.base_size)
    return personal.meant.get(number)


def _meant(personal: PersonalModel, own: int) -> tuple[int, float] | None:
    text, key = personal.text, personal.text.key(own)
    if text.counts[own] != 1 or not (personal.base.is_large and plain(key).isalpha()):
        return None
    if is_own(personal, key) or is_valid(personal, key):
        return None
    if not personal.spellings.within_sentence(key).islower():
        return None
    for place in np.flatnonzero(text.history == own).tolist():
        around = text.history[max(place - 3, 0) : place + 4].tolist()
        if any(n != own and text.shared[n] < 0 and text.key(n).isalpha() for n in around):
            return None
    new = _NEW_WORD * personal.base.unknown_words.chance(key + END)
    others = other_words(personal, key, new, personal.prediction.prior)
    meant = max(others, key=others.__getitem__, default=None)
    if meant is None or others[meant] < new:
        return None
    return meant, others[meant] / (others[meant] + new)
