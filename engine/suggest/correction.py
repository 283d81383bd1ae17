"""Autocorrect: weighs a finished word against what a slip may have made it from."""

import numpy as np
import regex
from rapidfuzz.distance import OSA

from foreword.engine.suggest import respelling, words
from foreword.engine.suggest.folding import plain
from foreword.engine.suggest.passwords import without_secrets
from foreword.engine.suggest.personal_model import Ask, Asking, PersonalModel
from foreword.engine.suggest.phrases import own_expansion
from foreword.engine.suggest.ranking import Suggestion, written
from foreword.engine.suggest.respelling import frequency
from foreword.engine.suggest.slips import CHANCES, VOWELS
from foreword.engine.suggest.starters.dictionary import SURELY
from foreword.engine.suggest.words import Cursor

SURE = 0.33
"""The least probability of a correction. It must also be likelier than the word as typed."""
WEIGHTS = {"unknown": 0.5, "name": 200.0, "opening": 2.5, "typed once": 5.0}
"""Factors on the chance that a word was meant as it is. A wrong correction costs more than none."""
_SHORTEST_NAME = 7  # Letters in the shortest word that is corrected though it looks like a name.
_WELL_KNOWN = 5e-6, 2e-5
"""The least frequency of what a word with a capital may become, by one edit and by more."""
_JUDGED, _FOREIGN = 6, 2
"""If so many of so many last words are unknown, and at least half, the language is another."""
_LEAST_FOR_WORD = 1e-7  # Added to the chance of a known word, which may suit an unknown topic.
_CLIPPED = 1e-4  # The chance that a word is cut short on purpose, as tomor is.
_LABEL = 100  # Characters before a word in which a label may show it to be a secret.
_RARE = 3e-7  # Below this frequency a word counts as unknown for that.
_BEFORE_MARK = 3  # The most readings that are weighed again if a mark follows.
_MARK_ANYWHERE = 0.005  # Added to the chance of a mark, since a sentence may be broken off.
_PLAIN_WORD = rf"(?:{words.LETTER}\p{{M}}*|(?<=\w)[{words.APOSTROPHES}](?=\p{{L}}))++"
_is_plain_word = regex.compile(_PLAIN_WORD, regex.V1).fullmatch
_repeated = regex.compile(r"(.)\1{2,}").search
_ends_open = regex.compile(
    r"(?r)(?:\A|[\s\u200b])[\p{Ps}\p{Quotation_Mark}¿¡*_]*|\p{L}[,;!?]"
).match
"""Whether a word after this text stands by itself, and is not part of an address or of code."""
_after_word = regex.compile(r"""(?r)[.,;:!?…)\]"”»]{0,3}[\s\u200b]?""").match
_last_word = regex.compile(r"(?r)(?<![^\s(])\p{L}+ ").match

Readings = dict[tuple[str, Cursor], float]
"""Chances, by the keys that were meant and the cursor whose prefix they replace."""


def correct(ask: Ask, text: str) -> Asking[Suggestion | None]:
    """Return what should replace the word that ends a text, before any last space or mark."""
    ending = _after_word(text)
    cursor = Cursor.after(text[: ending.start() if ending else None])
    typed, span = words.key(cursor.prefix), cursor.span
    if not (typed and _ends_open(cursor.before)):
        return None
    personal = yield from ask(cursor.before)
    if phrase := own_expansion(personal, cursor):
        return None if typed in personal.memory.kept else Suggestion(phrase, 1.0, *span)
    if not _may_be_slip(personal, cursor, typed):
        return None
    if typed.partition("'")[0] == "i" and personal.spellings.within_sentence(typed)[0] == "I":
        fixed = personal.written(typed, cursor)
        return Suggestion(fixed, 1.0, *span) if cursor.prefix[0] == "i" else None

    kept = _as_typed(personal, typed) * _weight_of_case(personal, cursor)
    others = respelling.other_words(personal, typed, kept)
    found = {(personal.key(number), cursor): chance for number, chance in others.items()}
    if personal.number(typed) is None or kept < _RARE:
        pairs = respelling.two_words(personal, typed, finished=True)
        found |= {(keys, cursor): chance for keys, chance in pairs.items()}
    found |= yield from _with_word_before(ask, personal, cursor)
    if ending and ending[0].strip(" \u200b"):
        kept, found = _before_mark(personal, typed, kept, found)
    total = kept + sum(found.values())
    (keys, replaced), chance = max(found.items(), key=lambda e: e[1], default=(("", cursor), 0))
    if chance <= max(SURE * total, kept) or any(map(personal.memory.hides, keys.split())):
        return None
    if replaced is not cursor:
        personal = yield from ask(replaced.before)
    if _changes_name(personal, cursor, keys):
        return None
    return Suggestion(written(personal, keys, replaced), chance / total, *replaced.span)


def _before_mark(
    personal: PersonalModel, typed: str, kept: float, found: Readings
) -> tuple[float, Readings]:
    """Weigh each reading by the chance of a mark after it: few sentences end in "going to"."""

    def marked(keys: str) -> float:
        following = personal.base.following(personal.prediction, *keys.split())
        return float(following[0]) + _MARK_ANYWHERE

    likely = sorted(found, key=lambda each: -found[each])[:_BEFORE_MARK]
    likely = [each for each in likely if found[each] > kept * _MARK_ANYWHERE]
    weighed = {each: found[each] * marked(each[0]) for each in likely}
    return kept * (marked(typed) if likely else 1), weighed


def _is_drawn_out(personal: PersonalModel, typed: str) -> bool:
    """Return whether a letter is repeated on purpose, as in nooo or stoppp, but not willl."""
    if not (run := _repeated(typed)):
        return False
    doubled = typed[: run.start()] + 2 * run[1] + typed[run.end() :]
    return len(run[0]) > 3 or run[1] in VOWELS or respelling.attested(personal, doubled) < SURELY


def _may_be_slip(personal: PersonalModel, cursor: Cursor, typed: str) -> bool:
    """Rule out acronyms, code, the user's own words, rare words and other languages."""
    word, text, number = cursor.prefix, personal.text, personal.number(typed)
    if not (personal.base.is_large and _is_plain_word(word)) or _is_drawn_out(personal, typed):
        return False
    if word[1:] != word[1:].lower() and not (personal.spellings.style.shouting and word.isupper()):
        return False
    if respelling.is_own(personal, typed):
        return False
    if not without_secrets(cursor.before[-_LABEL:] + word).endswith(word):
        return False
    if number is None or number >= personal.base_size:
        stem = typed.removesuffix("'s")
        if respelling.attested(personal, typed) == SURELY or (
            stem != typed and personal.number(stem)
        ):
            return False
        if number is not None and not respelling.meant_by_own(personal, number):
            return False
    line = personal.text.history[-2 * _JUDGED :]
    line = line[np.flatnonzero(np.append(0, line) == 0)[-1] :]
    last = [key for key in map(text.key, line.tolist()) if key.isalpha()][-_JUDGED:]
    rare = [key for key in last if frequency(personal, key) < _RARE]
    unknown = sum(personal.spellings.within_sentence(key).islower() for key in rare)
    return unknown < _FOREIGN or 2 * unknown < len(last)


def _as_typed(personal: PersonalModel, typed: str) -> float:
    """Return the weighted chance that a word was meant as it is."""
    number = personal.number(typed)
    is_listed = number is not None and number < personal.base_size
    listed = float(personal.probs[number]) if is_listed else 0
    if is_listed and respelling.attested(personal, typed) == SURELY:
        return listed + _LEAST_FOR_WORD
    new = personal.unknown * personal.base.unknown_words.of_whole(typed)
    new *= WEIGHTS["unknown" if number is None or is_listed else "typed once"]
    new += respelling.as_compound(personal, typed)
    return listed + new + _CLIPPED * personal.chance_of_start(typed)


def _weight_of_case(personal: PersonalModel, cursor: Cursor) -> float:
    style = personal.spellings.style
    if not cursor.prefix[0].isupper() or style.shouting:
        return 1
    return WEIGHTS["opening" if style.starts_sentence or _capitalises_nouns(personal) else "name"]


def _capitalises_nouns(personal: PersonalModel) -> bool:
    return any(e.capitalises_nouns for e in personal.base.conventions(personal.prediction)[:1])


def _changes_name(personal: PersonalModel, cursor: Cursor, keys: str) -> bool:
    """Return whether a word may be a name that only looks like a slip."""
    word = cursor.prefix
    if personal.spellings.style.shouting:
        return False
    if _respells_name(personal, word, keys):
        return True
    if not word[0].isupper():
        return False
    weight = _weight_of_case(personal, cursor)
    if plain(words.key(word)) == plain(keys) and weight < WEIGHTS["name"]:
        return False
    is_listed = personal.number(words.key(word)) is not None
    if is_listed and personal.spellings.within_sentence(words.key(word))[0].isupper():
        return True
    if _capitalises_nouns(personal):
        return False
    first, is_far = keys.split()[0], OSA.distance(words.key(word), keys) > 1
    if frequency(personal, first) < _WELL_KNOWN[is_far] or (is_far and len(word) < _SHORTEST_NAME):
        return True
    if weight == WEIGHTS["name"] and cursor.before.split()[-1][0].isupper() and is_far:
        return True
    to_name = personal.spellings.within_sentence(first)[0].isupper() and first.split("'")[0] != "i"
    return (to_name or weight == WEIGHTS["name"]) and (is_listed or len(word) < _SHORTEST_NAME)


def _respells_name(personal: PersonalModel, word: str, keys: str) -> bool:
    """Return whether a word would become a person's name, which has many right spellings.

    In lower case, one slip in such a name is still mended.
    """
    known = personal.base.conventions(personal.prediction)
    spelt = personal.spellings.within_sentence(keys.split()[0])
    if not (spelt.istitle() and spelt.isalpha() and len(spelt) > 1):
        return False
    if _capitalises_nouns(personal) or any(keys in each.common_names for each in known):
        return False
    if (number := personal.number(keys)) is not None and number >= personal.base_size:
        return False  # That is how this user spells it.
    return OSA.distance(plain(words.key(word)), plain(keys)) > word.islower()


def _with_word_before(ask: Ask, personal: PersonalModel, cursor: Cursor) -> Asking[Readings]:
    """Return the readings in which the space before the word is stray, or one letter early or late.

    Their chances are relative to that of the word before, as the others' are.
    """
    if not (last := _last_word(cursor.before)) or not (last[0][1:] + cursor.prefix).islower():
        return {}
    first, second = words.key(last[0][:-1]), words.key(cursor.prefix)
    letters = first + second
    cuts = {len(letters): "add space"}
    if len(second) == 1 or respelling.attested(personal, second) != SURELY:
        cuts = {len(first) - 1: "swap", len(first) + 1: "swap"} | cuts
    readings = {
        (letters[:cut], letters[cut:]): CHANCES[slip]
        for cut, slip in cuts.items()
        if cut and all(frequency(personal, e) > _RARE for e in (letters[:cut], letters[cut:]) if e)
    }
    # Most pairs are too common beside any other reading to be worth another mixture.
    as_is = frequency(personal, first) * _as_typed(personal, second)
    readings = {
        (a, b): slip
        for (a, b), slip in readings.items()
        if 100 * slip * frequency(personal, a) * (100 * frequency(personal, b) if b else 1) > as_is
    }
    if not readings or respelling.is_own(personal, first):
        return {}
    both = Cursor(cursor.before[: last.start()], last[0] + cursor.prefix)
    earlier = yield from ask(both.before)
    found, given = {}, _as_typed(earlier, first)
    for (a, b), slip in readings.items():
        chance = float(earlier.probs[earlier.base.lexicon.numbers[a]])
        if b:
            following = earlier.base.following(earlier.prediction, a)
            chance *= float(following.take(earlier.base.lexicon.numbers[b], mode="clip"))
        found[f"{a} {b}".strip(), both] = slip * chance / given
    return found
