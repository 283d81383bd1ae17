"""What the demo page is told: suggestions, corrections, surprises and the profile's lists."""

import math
import time
from pathlib import Path
from typing import Any

from foreword.engine.config.loader import Flags
from foreword.engine.core.checkpoint import open_learner
from foreword.engine.storage.log import Record
from foreword.engine.suggest.local_backend import (
    LocalBackend,
    implied_languages,
    prepare,
    shared_model,
)
from foreword.engine.suggest.passwords import without_secrets
from foreword.engine.suggest.predictor import Predictor
from foreword.engine.suggest.ranking import Suggestion
from foreword.engine.suggest.words import PIECE, Cursor, is_word, key

LONGEST = 2000
"""Characters in the page's line."""
SHOWN, LETTERS, LISTED = 5, 8, 60
"""How many suggestions, next letters and learnt words the page shows."""
_FEW_WORDS = 8
"""The most words whose surprise a reply with suggestions waits for."""
_SLICE = 0.1
"""Seconds that one request for surprises may hold up the others."""
_CACHED_SURPRISES = 2 * LONGEST


class Demo:
    """Answers the page, one request at a time.

    A state with no shared model gets a temporary one that learns each line.
    """

    def __init__(
        self, folder: Path, profile: str, language: str | None, pretrained: str | None
    ) -> None:
        languages = prepare(folder, language)
        stored = shared_model(folder)
        languages = languages or implied_languages(folder, stored)
        self._scratch_model = None if stored else open_learner(Flags({}).settings(), None)
        self._backend = LocalBackend(stored or self._scratch_model, languages, folder, pretrained)
        self._predictor = Predictor(self._backend, profile, False)
        self._profile = profile
        self._bits: dict[str, float | None] = {}
        """Each word's surprise, by the line up to that word's end."""
        self.typed("")
        if self._scratch_model:
            self._teach("\n")  # This loads its kernels.

    def typed(self, text: str) -> dict[str, Any]:
        """Return the suggestions after `text`, their weights, and the surprises that come cheap."""
        surprise = self._surprise(text, _SLICE if len(self._unscored(text)) <= _FEW_WORDS else 0)
        backend, handlers = self._backend, self._backend.profile_handlers
        with backend.guard:
            models, profile = handlers.models(self._profile), handlers.profile(self._profile)
            personal = backend.run(models.after(profile.memory(), Cursor.after(text).before))
            weights = {"sources": personal.weights, "experts": personal.prediction.experts}
        letters = {"letters": [*self._predictor.next_letters(text).items()][:LETTERS]}
        found = self._predictor.suggest(text, SHOWN, phrases=True)
        return _for_page(found, text) | letters | surprise | weights

    def pressed(self, body: str) -> dict[str, Any]:
        """Suggest for a line of keys, each of several letters, and then the text before them."""
        keys, _, text = body.partition("\n")
        return _for_page(self._predictor.suggest(text, SHOWN, keys=keys.split()), text)

    def correct(self, text: str) -> dict[str, Any]:
        # Not through the Predictor: a line may be entered before the page has made the correction.
        found = self._backend.call("correct", profile=self._profile, text=text)["correction"]
        if found:
            found |= {
                "before": text[: found["start"]],
                "typed": text[found["start"] : found["end"]],
            }
        return {"correction": found}

    def undo(self, typed: str) -> dict[str, Any]:
        self._predictor.undo_correction(typed)
        return {}

    def phrases(self, body: str) -> dict[str, Any]:
        """Store any phrase, given after a line with its abbreviation, and list them all."""
        if body:
            abbreviation, _, phrase = body.partition("\n")
            self._predictor.add_phrase(phrase, abbreviation)
        return {"phrases": self._predictor.phrases()}

    def remove_phrase(self, phrase: str) -> dict[str, Any]:
        self._predictor.remove_phrase(phrase)
        return self.phrases("")

    def surprise(self, text: str) -> dict[str, Any]:
        """Score some more of the words of `text`. Ask again until none is `unscored`."""
        return self._surprise(text, _SLICE)

    def finished(self, text: str) -> dict[str, Any]:
        """Learn a finished line, and return its surprise from before it was learnt."""
        self._surprise(text + " ", math.inf)
        result = self.typed(text + " ")
        self._predictor.learn(text)
        self._teach(without_secrets(text) + "\n")
        return result

    def learnt(self, part: str) -> dict[str, Any]:
        """Return the commonest learnt words that contain `part`, and how many do."""
        found = [word for word in self._predictor.words() if key(part) in key(word)]
        return {"words": found[:LISTED], "count": len(found)}

    def forget(self, word: str) -> dict[str, Any]:
        self._bits.clear()
        return {"erased": self._predictor.forget(word)}

    def _unscored(self, text: str) -> list[tuple[int, int]]:
        return [span for span in _finished_words(text) if text[: span[1]] not in self._bits]

    def _surprise(self, text: str, seconds: float) -> dict[str, Any]:
        """Score words for so many seconds, and return the scored start of `text` and the rest."""
        if len(self._bits) > _CACHED_SURPRISES:
            self._bits.clear()
        backend, handlers = self._backend, self._backend.profile_handlers
        with backend.guard:
            models = handlers.models(self._profile)
            memory = handlers.profile(self._profile).memory()
            deadline = time.monotonic() + seconds
            # From left to right, so that the model can carry on from the word before.
            for start, end in self._unscored(text) if seconds else ():
                personal = backend.run(models.after(memory, text[:start]))
                number = personal.number(key(text[start:end]))
                chance = 0 if number is None else float(personal.probs[number])
                self._bits[text[:end]] = -math.log2(chance) if chance else None
                if time.monotonic() > deadline:
                    break
        words, done, spans = [], 0, _finished_words(text)
        for start, end in spans:
            if text[:end] not in self._bits:
                break
            bits = self._bits[text[:end]]
            words.append({"gap": text[done:start], "word": text[start:end], "bits": bits})
            done = end
        return {"words": words, "rest": text[done:], "unscored": len(spans) - len(words)}

    def _teach(self, text: str) -> None:
        self._bits.clear()
        if self._scratch_model:
            with self._backend.guard:
                self._scratch_model.run(self._scratch_model.take(Record("demo", text)))
                self._scratch_model.engine.drain()


def _for_page(found: list[Suggestion], text: str) -> dict[str, Any]:
    """Give each suggestion the text before it, since the page counts offsets in other units."""
    return {
        "suggestions": [
            {"text": each.text, "probability": each.probability, "before": text[: each.start]}
            for each in found
        ]
    }


def _finished_words(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each word before the one that is being typed."""
    return [each.span() for each in PIECE.finditer(Cursor.after(text).before) if is_word(each[0])]
