"""What may have been meant by a word as it was typed: another word, or two without their space."""

import numpy as np

from foreword.engine.suggest.folding import plain
from foreword.engine.suggest.lexicon import UNMARKED
from foreword.engine.suggest.personal_model import PersonalModel
from foreword.engine.suggest.slips import CHANCES, Slips, slips_of
from foreword.engine.suggest.starters.dictionary import SURELY
from foreword.engine.suggest.starters.english import are_variants
from foreword.protocol.messages import Floats

_WEIGHED = 7  # The most words, of those within two edits, whose slips are worked out.
_BY_EDITS = np.array([1e-1, 2e-3, 1e-5])
"""The rough chance of a slip by its number of edits, to choose those words by."""
_SHORTEST_WITH_TWO = 5  # Letters in the shortest word that may have two slips of any kind.
_LONGEST = 32
_SPLITS = 2  # The most places at which a missed space is weighed.
_RAREST_PART = 2e-6  # The least frequency of each of two words that are run together.
_INTO_WORD = 5.0
"""How much likelier a slip is where it makes another word, since the fingers know that one."""
_SLIPS_AMONG_USES = 0.02, 0.1
"""The most of a word's uses that are slips for one other, and for one that it is confused with."""
_TOO_COMMON = 10.0
"""A spelling that is so many times commoner than a slip would make it is probably meant."""
_COMPOUND = 2.0
"""The chance of a new compound, over the product of its parts' frequencies."""
_SHORTEST_PART, _GRAMMATICAL = 3, 6e-4  # Shorter or commoner words are no parts of one.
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
    seen, rarest = attested(personal, typed), least / _BY_EDITS[0]
    numbers, edits = personal.search(lambda each, own: each.near(typed, probs[own], rarest))
    may_have_two = seen < SURELY and len(typed) >= _SHORTEST_WITH_TWO
    hopes = probs[numbers] * _BY_EDITS[edits] * ((edits < 2) | may_have_two)
    best = np.argsort(-hopes, kind="stable")[:_WEIGHED]
    sounds_alike = dict.fromkeys(numbers[best[hopes[best] > least / 100]].tolist(), False)
    language = personal.base.language(personal.prediction)
    if language and personal.base.starter and seen < SURELY and len(typed) > 2:
        alike = personal.base.starter.sounding_like(language[0], typed)
        sounds_alike |= dict.fromkeys(alike[np.argsort(-probs[alike])[:3]].tolist(), True)
    confused, accented = slips.confused.get(typed, []), slips.with_accents(typed)
    for key in [*confused, accented]:
        if (number := personal.number(key)) is not None and number < len(probs):
            sounds_alike[number] = False
    found = {}
    for number, by_sound in sounds_alike.items():
        if (key := personal.key(number)) == typed or not key[0].isalpha():
            continue
        chance, usual = slips.chance(typed, key, by_sound), frequency(personal, key) or _RAREST_PART
        only_marks = plain(key) == plain(typed) or key == accented
        if seen == SURELY:
            ratio = frequency(personal, typed) / usual
            if not (only_marks or key in confused):
                chance *= _INTO_WORD * (not (_inflects(typed, key) or are_variants(typed, key)))
            if not (only_marks and ratio < chance):  # Or else it is nearly always one, as cant.
                chance = min(chance, _SLIPS_AMONG_USES[key in confused] * ratio)
        elif seen > _TOO_COMMON * chance * usual and (key == plain(typed) or not only_marks):
            chance *= _TOO_COMMON * chance * usual / seen
        found[number] = float(probs[number]) * chance
    return found


def _inflects(one: str, other: str) -> bool:
    """Return whether two words may be forms of one, which a short context cannot choose between."""
    shorter, longer = sorted((one, other), key=len)
    return len(shorter) > 3 and longer[:-1] in (shorter, shorter[:-1])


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


def as_compound(personal: PersonalModel, typed: str) -> float:
    """Return the chance of a word as two known ones, in a language that joins them freely."""
    known = personal.base.conventions(personal.prediction)
    if not (known and known[0].links and len(typed) <= _LONGEST):
        return 0

    def content(key: str) -> float:
        return share if (share := frequency(personal, key)) < _GRAMMATICAL else 0

    chance = 0.0
    for cut in range(_SHORTEST_PART, len(typed) - _SHORTEST_PART + 1):
        first, last = typed[:cut], typed[cut:]
        if share := content(last):
            is_noun = personal.spellings.within_sentence(last).istitle()
            if is_noun or not known[0].capitalises_nouns:
                stems = (first.removesuffix(link) for link in known[0].links)
                chance += share * max(map(content, [*stems, first + "e", first + "en"]))
    return _COMPOUND * chance


def is_own(personal: PersonalModel, key: str) -> bool:
    """Return whether the user has added a word, or has undone its correction."""
    memory = personal.memory
    return key in memory.kept or memory.lexicon.numbers.get(key, -1) in memory.added


def attested(personal: PersonalModel, key: str) -> float:
    """Return how common a spelling is in the starter's languages, or `SURELY` if it is a word."""
    starter = personal.base.starter
    dictionaries = (each.dictionary for each in (starter.languages if starter else ()))
    return max((each.frequency(key) for each in dictionaries if each), default=0.0)


def frequency(personal: PersonalModel, key: str) -> float:
    number = personal.base.lexicon.numbers.get(key, personal.base_size)
    return float(personal.prediction.prior[number]) if number < personal.base_size else 0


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
    if is_own(personal, key) or attested(personal, key) == SURELY:
        return None
    if not personal.spellings.within_sentence(key).islower():
        return None
    for place in np.flatnonzero(text.history == own).tolist():
        around = text.history[max(place - 3, 0) : place + 4].tolist()
        if any(n != own and text.shared[n] < 0 and text.key(n).isalpha() for n in around):
            return None
    new = _NEW_WORD * personal.base.unknown_words.of_whole(key)
    others = other_words(personal, key, new, personal.prediction.prior)
    meant = max(others, key=others.__getitem__, default=None)
    if meant is None or others[meant] < new:
        return None
    return meant, others[meant] / (others[meant] + new)
