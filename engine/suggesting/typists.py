"""The protocol's predictive-text requests, as a server and an embedded `Predictor` answer them."""

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

from foreword.engine.suggesting import words
from foreword.engine.suggesting.common import Common
from foreword.engine.suggesting.journal import Journal
from foreword.engine.suggesting.profile import Profile
from foreword.engine.suggesting.suggester import Asking, Suggester
from foreword.engine.tokenise import LONGEST_WORD
from foreword.protocol.api import Call, Reply
from foreword.protocol.errors import Refused

LOADED = 32
"""Profiles kept in memory. Another is read from its file again when it is next used."""


class Typists:
    def __init__(self, common: Common, folder: Path) -> None:
        self._common, self._folder = common, folder
        self._loaded: OrderedDict[str, Suggester] = OrderedDict()

    def suggester(self, name: str) -> Suggester:
        found = self._loaded.pop(name, None)
        self._loaded[name] = found or Suggester(self._common, Profile(Journal(self._folder, name)))
        if len(self._loaded) > LOADED:
            self._loaded.popitem(last=False)
        return self._loaded[name]

    def answer(self, call: Call) -> Asking[Reply]:
        suggester = self.suggester(call.profile)
        profile = suggester.profile
        if call.op == "suggest":
            found = yield from suggester.suggest(call.text, call.k, call.phrases, call.repeats)
            return {"suggestions": [vars(each) for each in found]}
        if call.op == "learn":
            profile.learn(call.text)
        elif call.action == "words":
            return {"words": profile.words()}
        elif call.action == "export":
            return profile.export()
        elif call.action == "delete":
            profile.delete()
            del self._loaded[call.profile]
        elif call.action == "forgotten":
            profile.keep_forgotten(call.words)
        else:
            check_words(call.words)
            changes = {"add": profile.add, "forget": profile.forget, "block": profile.block}
            changes.get(call.action, profile.unblock)(call.words)
        return {}


def check_words(listed: Sequence[str]) -> None:
    for number, word in enumerate(listed, 1):
        if not words.is_word(word):
            raise Refused(
                "bad_request", f"item {number} is not one word of up to {LONGEST_WORD} characters"
            )
