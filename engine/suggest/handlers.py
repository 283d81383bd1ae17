"""Answers the protocol's predictive-text requests, for both the server and the local backend."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from foreword.engine.suggest import words
from foreword.engine.suggest.base_model import BaseModel
from foreword.engine.suggest.history import Memory
from foreword.engine.suggest.profile import Profile
from foreword.engine.suggest.profile_db import ADDED, BLOCKED, FORGOTTEN, ProfileDb
from foreword.engine.suggest.suggester import Asking, Suggester
from foreword.protocol.api import Call, Reply
from foreword.protocol.errors import Refused
from foreword.protocol.lines import Masks

if TYPE_CHECKING:
    from foreword.engine.suggest.pretrained_words import PretrainedWords

LOADED = 32
"""Profiles kept in memory. Another is read from its file again when it is next used."""
LONGEST_FORGOTTEN = 1000
"""The most characters in a word to forget, which may be one that is too long to be offered."""


class ProfileHandlers:
    """Caches profiles and their suggesters by name. Call `share` before the first suggestion."""

    def __init__(self, folder: Path, masks: Masks) -> None:
        self.profile = lru_cache(LOADED)(lambda name: Profile(ProfileDb(folder, name), masks))
        self._suggesters: WeakKeyDictionary[Profile, Suggester] = WeakKeyDictionary()

    def share(self, base: BaseModel, pretrained: "PretrainedWords | None" = None) -> None:
        """Set the models that all later suggestions draw on."""
        self._base, self._pretrained = base, pretrained
        self._suggesters.clear()

    def suggester(self, name: str) -> Suggester:
        profile = self.profile(name)
        if profile not in self._suggesters:
            self._suggesters[profile] = Suggester(self._base, self._pretrained)
        return self._suggesters[profile]

    def suggest(self, call: Call, memory: Memory) -> Asking[Reply]:
        """Answer a `suggest` from the memory of its profile, without reading any file."""
        suggester = self.suggester(call.profile)
        found = yield from suggester.suggest(call.text, memory, call.k, call.phrases, call.repeats)
        return {"suggestions": [vars(each) for each in found]}


def manage(profile: Profile, call: Call, shared_words: Iterable[str]) -> Reply:
    """Answer a `learn` or `profile` request. Only an export reads `shared_words`."""
    if call.op == "learn":
        profile.learn(call.text, call.producer, call.seq, call.verbatim)
    elif call.action == "words":
        return {"words": profile.words()}
    elif call.action == "export":
        return profile.export(shared_words)
    elif call.action == "blocked":
        return {"words": profile.texts()[BLOCKED]}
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
            profile.add(ADDED if call.action == "add" else BLOCKED, call.words)
    return {}


def is_acceptable(action: str, word: str) -> bool:
    """Return whether `word` is valid: offerable if it is added, or else any run with a word."""
    if len(word) > (words.LONGEST if action == "add" else LONGEST_FORGOTTEN):
        return False
    pieces = words.PIECE.findall(word)
    if word.split() != [word] or words.GAP in word:
        return False
    if action != "add":
        return any(map(str.isalnum, word)) or any(map(words.is_word, pieces))
    return words.is_word(word) or (
        all(map(words.is_word, pieces)) and any(map(words.is_unspaced, pieces))
    )


def check_words(action: str, listed: Sequence[str]) -> None:
    bad = [n for n, word in enumerate(listed, 1) if not is_acceptable(action, word)]
    if bad:
        longest = words.LONGEST if action == "add" else LONGEST_FORGOTTEN
        more = f", nor are {len(bad) - 1:,} more" if bad[1:] else ""
        problem = f"item {bad[0]} is not one word of up to {longest:,} characters{more}"
        raise Refused("bad_request", problem)
