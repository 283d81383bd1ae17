"""Suggestions besides single words: stored phrases, abbreviations, emoji and a sentence's rest."""

from collections.abc import Iterator
from dataclasses import replace

import regex

from foreword.engine.suggest import sentences, words
from foreword.engine.suggest.personal_model import Ask, Asking, PersonalModel
from foreword.engine.suggest.ranking import Suggestion, best
from foreword.engine.suggest.words import PIECE, Cursor

SURE, LONGEST_PHRASE = 0.5, 6
"""A phrase goes on while the next word is more likely than this, up to so many words."""
_STORED, _ALL_STORED = 3e-3, 0.05
"""The chance that one stored phrase begins at a word, and the most that all have together."""
_LEAST_SHOWN = 0.02  # The least probability at which a stored phrase takes a word's place.
_EARLIER_WORD = 0.02  # The rough chance of each finished word of a phrase, if that is not meant.
_READ = 300  # Characters before the cursor in which a phrase or a sentence may have begun.
_OWN_ABBREVIATION, _COMMON_ABBREVIATION = 0.95, 0.5
_EMOJI = 0.05
"""The chance that an emoji is wanted for a word that names it."""
_SAID_AGAIN = 0.2  # The chance that a sentence is one that the user has written before.
_LETTER = 0.3  # The rough chance of each letter of a new sentence.
_ENDS_ANEW = 0.4  # Added to a sentence's uses, for its beginning as before and ending otherwise.
_LEAST_FOR_SENTENCE = 0.35
_starts_plainly = regex.compile(r"[\p{Ll}\p{M}'\u2019-]++(?![\w@/]|[.:][\w/])").match


def like_typed(phrase: str, typed: str) -> str:
    """Give a phrase the capital that was typed, unless it starts like iPhone or an address."""
    is_plain = typed[:1].isupper() and _starts_plainly(phrase)
    return phrase[0].upper() + phrase[1:] if is_plain else phrase


def _is_allowed(personal: PersonalModel, text: str) -> bool:
    return not personal.memory.hides(words.key(text))


def own_expansion(personal: PersonalModel, cursor: Cursor) -> str | None:
    """Return the user's phrase for the prefix. An abbreviation with capitals needs them typed."""
    short, phrase = personal.memory.phrase_book.abbreviations.get(
        words.key(cursor.prefix), ("", "")
    )
    if phrase and short in (short.lower(), cursor.prefix) and _is_allowed(personal, phrase):
        return like_typed(phrase, cursor.prefix) if short.islower() else phrase
    return None


def expansions(personal: PersonalModel, cursor: Cursor) -> Iterator[Suggestion]:
    """Yield what the prefix stands for, if it is an abbreviation, the user's or a common one."""
    key, known = words.key(cursor.prefix), personal.base.conventions(personal.prediction)
    phrase = next((each.shortcuts[key] for each in known if key in each.shortcuts), None)
    if own := own_expansion(personal, cursor):
        yield Suggestion(own, _OWN_ABBREVIATION, *cursor.span)
    elif phrase and _is_allowed(personal, phrase):
        chance = _COMMON_ABBREVIATION * _finished(personal, cursor)
        yield Suggestion(like_typed(phrase, cursor.prefix), chance, *cursor.span)


def _finished(personal: PersonalModel, cursor: Cursor) -> float:
    """Return the chance that the prefix is a whole word, rather than the start of a longer one."""
    number, key = personal.number(words.key(cursor.prefix)), words.key(cursor.prefix)
    whole = personal.unknown_start(key) + (0 if number is None else float(personal.probs[number]))
    return min(whole / personal.chance_of_start(cursor.prefix), 1)


def stored(personal: PersonalModel, cursor: Cursor) -> Iterator[Suggestion]:
    """Yield the stored phrases that the last few words may be the start of."""
    if not len(book := personal.memory.phrase_book.stored):
        return
    text, (start, end) = cursor.before + cursor.prefix, cursor.span
    prior = min(_STORED, _ALL_STORED / len(book))
    begins = [each.start() for each in PIECE.finditer(text, max(end - _READ, 0))]
    for place, begin in enumerate(begins):
        typed = text[begin:]
        found = [each for each in book.starting(typed) if each != typed]
        if not found or (len(typed) < 2 and not words.is_unspaced(typed)):
            continue
        earlier = sum(each < start for each in begins[place:])
        other = _EARLIER_WORD**earlier * personal.chance_of_start(cursor.prefix)
        if (chance := prior / (prior * len(found) + other)) < _LEAST_SHOWN:
            continue
        for phrase in (like_typed(each, typed) for each in found if _is_allowed(personal, each)):
            # The words that are typed stay, unless the phrase has them with other capitals.
            at = start if begin < start and phrase.startswith(text[begin:start]) else begin
            if rest := phrase[at - begin :]:
                yield Suggestion(rest, chance, at, end)


def emoji(personal: PersonalModel, cursor: Cursor, after_space: bool) -> Iterator[Suggestion]:
    """Yield the emoji for the word in hand, or with `after_space` for the one before the cursor."""
    names = [words.key(cursor.prefix)]
    if not cursor.prefix:
        last = personal.prediction.last_keys
        if not (after_space or words.is_unspaced(cursor.before[-1:])):
            return
        names = ["".join(last[-length:]) for length in (5, 4, 3, 2) if words.is_unspaced(last[-1])]
        names += last[-1:]
    known = personal.base.conventions(personal.prediction)
    picture = next((e.emoji[name] for name in names for e in known if name in e.emoji), None)
    if picture and _is_allowed(personal, picture) and not any(map(personal.memory.hides, names)):
        chance = _EMOJI * (_finished(personal, cursor) if cursor.prefix else 1)
        yield Suggestion(picture, chance, *cursor.span)


def rest_of_sentence(personal: PersonalModel, cursor: Cursor) -> Suggestion | None:
    """Return the rest of a sentence that the user has written before and seems to have begun."""
    typed = sentences.split((cursor.before[-_READ:] + cursor.prefix).lstrip())[-1]
    book = personal.memory.phrase_book.sentences
    found = book.starting(typed) if len(typed) >= max(len(cursor.prefix), 1) else {}
    found = {each: uses for each, uses in found.items() if len(each) > len(typed)}
    if not found:
        return None
    sentence = max(found, key=found.__getitem__)
    letter = _LETTER**3 if words.is_unspaced(typed) else _LETTER
    new = (1 - _SAID_AGAIN) / _SAID_AGAIN * len(book) * letter ** len(typed)
    chance = found[sentence] / (sum(found.values()) + _ENDS_ANEW + new)
    rest = sentence[len(typed) - len(cursor.prefix) :]
    several = sum(map(words.is_word, PIECE.findall(rest))) > 1
    if chance < _LEAST_FOR_SENTENCE or not several or not _is_allowed(personal, sentence):
        return None
    return Suggestion(like_typed(rest, cursor.prefix), chance, *cursor.span)


def likely_words(ask: Ask, text: str, first: Suggestion) -> Asking[Suggestion | None]:
    """Return a suggestion with the words that are likely to follow it, if any are."""
    phrase, used = first, [*PIECE.findall(words.key(text[: first.start][-8:] + first.text))][-2:]
    for _ in range(LONGEST_PHRASE - 1):
        space = "" if words.is_unspaced(used[-1]) else " "
        after = Cursor(text[: first.start] + phrase.text + space, "")
        personal = yield from ask(after.before)
        key, word = next(iter(best(personal, after, 1, set()).items()), ("", None))
        if not word or word.probability <= SURE or used[-2:] == [key, key]:
            break
        used.append(key)
        longer = phrase.text + space + word.text
        phrase = replace(first, text=longer, probability=phrase.probability * word.probability)
    return None if phrase is first else phrase
