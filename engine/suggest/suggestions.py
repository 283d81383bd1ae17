"""Puts together the list that `suggest` returns, from words, their parts and phrases."""

from dataclasses import replace

from foreword.engine.suggest import phrases, unspaced, words
from foreword.engine.suggest.folding import plain
from foreword.engine.suggest.passwords import is_secret
from foreword.engine.suggest.personal_model import Ask, Asking, PersonalModel
from foreword.engine.suggest.ranking import Found, Suggestion, best
from foreword.engine.suggest.respelling import frequency
from foreword.engine.suggest.unspaced import scaled
from foreword.engine.suggest.words import APOSTROPHES, HYPHENS, Cursor

COMPOUND = 0.7
"""After a hyphen or the like: the share of the words that are known whole, if any is."""
_ELIDED_BEFORE = tuple("aeiouyh")
"""After an apostrophe these letters may start a word, as in l'école. Others start an ending."""
_GRAMMATICAL = 5e-4  # Commoner words follow a hyphen only if their language lists them.
_SPARE = 20  # Extra words to rank after an elided form or a hyphen, since some cannot follow it.


def suggest(ask: Ask, text: str, k: int, longer: bool, repeats: bool) -> Asking[list[Suggestion]]:
    """Return the best `k`. With `longer`, one may be a phrase that the user has not stored."""
    cursor, passed = Cursor.after(text), set[str]()
    for length in range(0 if repeats else min(len(cursor.prefix), 64)):
        earlier = Cursor(cursor.before, cursor.prefix[:length])
        passed |= (yield from _words(ask, earlier, k, passed)).keys()
    found = [*(yield from _words(ask, cursor, k, passed)).values()]
    personal = yield from ask(cursor.before)
    expanded = [*phrases.expansions(personal, cursor)]
    found = [scaled(each, 1 - sum(one.probability for one in expanded)) for each in found]
    placed = best_first(text, [*expanded, *phrases.stored(personal, cursor)])
    if k == 1 and found and placed and found[0].probability > placed[0].probability:
        placed = []
    placed = placed[: max(k - 1, 1)]
    if longer:
        phrase = phrases.rest_of_sentence(personal, cursor)
        if found and not phrase:
            phrase = yield from phrases.likely_words(ask, text, found[0])
        placed += [phrase] if phrase else []
    # Phrases are sure of their places, since each saves many keys.
    others = best_first(text, [*found, *phrases.emoji(personal, cursor, longer)])
    return best_first(text, _distinct(text, [*placed, *others])[:k])


def _distinct(text: str, found: list[Suggestion]) -> list[Suggestion]:
    """Keep the first of those that would leave the same text, case aside, at their best chance."""
    first, kept = min((each.start for each in found), default=0), dict[str, Suggestion]()
    for each in found:
        same = kept.setdefault(key := words.key(text[first : each.start] + each.text), each)
        if each.probability > same.probability:
            kept[key] = replace(same, probability=each.probability)
    return [*kept.values()]


def best_first(text: str, found: list[Suggestion]) -> list[Suggestion]:
    """Return suggestions in order, without those that would leave the same text."""
    return _distinct(text, sorted(found, key=lambda each: -each.probability))


def _words(ask: Ask, cursor: Cursor, k: int, passed: set[str]) -> Asking[Found]:
    personal = yield from ask(cursor.before)
    part, cluster = cursor.last_part(), cursor.last_cluster()
    if is_secret(cursor.prefix):  # It is not corrected, and not repeated.
        return best(personal, cursor, k, passed, words.key(cursor.prefix))
    if part != cursor:
        found = yield from _compounds(ask, cursor, part, k, passed)
    elif cluster:
        found = yield from unspaced.with_marks(ask, cursor, cluster, k, passed)
    elif cursor.prefix:
        found = best(personal, cursor, k, passed)
    else:
        found = unspaced.next_words(personal, cursor, k, passed)
    found = unspaced.with_pinyin(personal, cursor, found, k, passed)
    return dict(sorted(found.items(), key=lambda item: -item[1].probability)[:k])


def _compounds(ask: Ask, cursor: Cursor, part: Cursor, k: int, passed: set[str]) -> Asking[Found]:
    """Complete a word such as well-paid or l'école: whole, or as its last part alone.

    Either way, what was typed before that part stays.
    """
    head = part.before[len(cursor.before) :]
    personal = yield from ask(cursor.before)
    is_elided, starter = head[-1] in APOSTROPHES, personal.base.starter
    if is_elided and not plain(words.key(part.prefix)).startswith(_ELIDED_BEFORE):
        return best(personal, cursor, k, passed, words.key(head))
    wholes = best(personal, cursor, k, passed, words.key(head), slips=False)
    share = COMPOUND if wholes else 0.0
    found = {key: scaled(each, share) for key, each in wholes.items()}
    personal = yield from ask(part.before)
    for last, each in best(personal, part, k + len(passed) + _SPARE, set(), "").items():
        key = words.key(head + each.text)
        if is_elided and not plain(last).startswith(_ELIDED_BEFORE):
            continue
        if is_elided and starter and not starter.may_follow(words.key(head[:-1]), last):
            continue
        if head[-1] in HYPHENS and not (part.prefix or _suits_hyphen(personal, last)):
            continue
        if head[-1] in APOSTROPHES + HYPHENS:
            if not words.is_word(key) or is_secret(key):
                continue
            each = replace(each, text=head + each.text, start=len(cursor.before))
        if key not in passed and not personal.memory.hides(key):
            known = found.get(key) or scaled(each, 0)
            probability = known.probability + (1 - share) * each.probability
            found[key] = replace(known, probability=probability)
    return found


def _suits_hyphen(personal: PersonalModel, key: str) -> bool:
    known = personal.base.conventions(personal.prediction)
    listed = any(key in each.after_hyphen for each in known)
    return listed or not known or frequency(personal, key) < _GRAMMATICAL
