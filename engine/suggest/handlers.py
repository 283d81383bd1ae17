"""Answers the protocol's predictive-text requests, for both the server and the local backend."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from foreword.engine.suggest import words
from foreword.engine.suggest.base_model import BaseModel
from foreword.engine.suggest.correction import correct
from foreword.engine.suggest.history import Memory
from foreword.engine.suggest.letters import next_letters
from foreword.engine.suggest.personal_model import Ask, Asking
from foreword.engine.suggest.personal_models import PersonalModels
from foreword.engine.suggest.presses import suggest_for_presses
from foreword.engine.suggest.profile import Profile
from foreword.engine.suggest.profile_db import ADDED, BLOCKED, FORGOTTEN, KEPT, PHRASE, ProfileDb
from foreword.engine.suggest.suggestions import suggest
from foreword.protocol.api import Call, Reply, presses
from foreword.protocol.errors import Refused
from foreword.protocol.lines import Masks

if TYPE_CHECKING:
    from foreword.engine.suggest.pretrained_words import PretrainedWords

LOADED = 32
"""Profiles kept in memory. Another is read from its file again when it is next used."""
LONGEST_FORGOTTEN = 1000
"""The most characters in a word to forget, which may be one that is too long to be offered."""
LONGEST_PHRASE = 1000
_KINDS = {"add": ADDED, "block": BLOCKED, "keep": KEPT, "add_phrase": PHRASE}


class ProfileHandlers:
    """Caches profiles and their models by name. Call `share` before the first suggestion."""

    def __init__(self, folder: Path, masks: Masks) -> None:
        self.profile = lru_cache(LOADED)(lambda name: Profile(ProfileDb(folder, name), masks))
        self._models: WeakKeyDictionary[Profile, PersonalModels] = WeakKeyDictionary()

    def share(self, base: BaseModel, pretrained: "PretrainedWords | None" = None) -> None:
        """Set the models that all later suggestions draw on."""
        self._base, self._pretrained = base, pretrained
        self._models.clear()

    def models(self, name: str) -> PersonalModels:
        profile = self.profile(name)
        if profile not in self._models:
            self._models[profile] = PersonalModels(self._base, self._pretrained)
        return self._models[profile]

    def predict(self, call: Call, memory: Memory) -> Asking[Reply]:
        """Answer a `suggest`, `correct` or `letters` from its profile's memory, reading no file."""
        ask: Ask = partial(self.models(call.profile).after, memory)
        if call.op == "letters":
            return {"letters": (yield from next_letters(ask, call.text))}
        if call.op == "correct":
            correction = yield from correct(ask, call.text)
            return {"correction": correction and vars(correction)}
        if call.keys:
            found = yield from suggest_for_presses(
                ask, call.text, presses(call), call.k, call.phrases
            )
        else:
            found = yield from suggest(ask, call.text, call.k, call.phrases, call.repeats)
        return {"suggestions": [vars(each) for each in found]}


def manage(profile: Profile, call: Call, shared_words: Iterable[str]) -> Reply:
    """Answer a `learn` or `profile` request. Only an export reads `shared_words`."""
    if call.op == "learn":
        profile.learn(call.text, call.producer, call.seq, call.verbatim)
    elif call.action == "words":
        return {"words": profile.words()}
    elif call.action == "export":
        return profile.export(shared_words)
    elif call.action in ("blocked", "phrases"):
        return {"words": profile.texts()[BLOCKED if call.action == "blocked" else PHRASE]}
    elif call.action == "remove_phrase":
        profile.remove_phrases(call.words)
    elif call.action == "delete":
        profile.delete()
    elif call.action == "forgotten":
        profile.add(FORGOTTEN, call.words)
    else:
        check_words(call.action, call.words)
        if call.action == "forget":
            return {"words": profile.forget(call.words)}
        if call.action == "unblock":
            profile.unblock(call.words)
        else:
            profile.add(_KINDS[call.action], call.words)
    return {}


def is_acceptable(action: str, word: str) -> bool:
    """Return whether `word` is a run of text with a word in it, or for `add_phrase` an entry."""
    if words.GAP in word:
        return False
    if action == "add_phrase":
        short, _, phrase = word.partition("\t")
        is_line = 0 < len(phrase) <= LONGEST_PHRASE and phrase.splitlines() == [phrase.strip()]
        return is_line and "\t" not in phrase and (not short or words.is_word(short))
    if len(word) > (words.LONGEST if action == "add" else LONGEST_FORGOTTEN):
        return False
    has_word = any(map(str.isalnum, word)) or any(map(words.is_word, words.PIECE.findall(word)))
    return has_word and word.split() == [word]


def check_words(action: str, listed: Sequence[str]) -> None:
    bad = [n for n, word in enumerate(listed, 1) if not is_acceptable(action, word)]
    if bad and action == "add_phrase":
        problem = f"a phrase is one line of 1 to {LONGEST_PHRASE:,} characters without a tab"
        raise Refused("bad_request", f"{problem}, and its abbreviation is one word")
    if bad:
        longest = words.LONGEST if action == "add" else LONGEST_FORGOTTEN
        more = f", nor are {len(bad) - 1:,} more" if bad[1:] else ""
        problem = f"item {bad[0]} is not one word of up to {longest:,} characters{more}"
        hint = (
            ": add_phrase stores several" if action == "add" and " " in listed[bad[0] - 1] else ""
        )
        raise Refused("bad_request", problem + hint)
