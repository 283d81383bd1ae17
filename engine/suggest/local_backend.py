"""A state directory opened for suggestions in this process. The shared model is only read."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foreword.engine.core.migrations import migrate
from foreword.engine.experts.ngram_pruning import prune
from foreword.engine.guard import Guard
from foreword.engine.storage.directory import has_starter, holds_state, read_state
from foreword.engine.storage.files import naming
from foreword.engine.suggest.base_model import BaseModel
from foreword.engine.suggest.handlers import ProfileHandlers, manage
from foreword.engine.suggest.personal_model import Asking, Result
from foreword.engine.suggest.starter import stored_languages, write_starter
from foreword.engine.suggest.starters.language import language_codes
from foreword.protocol import api
from foreword.protocol.errors import InputError
from foreword.protocol.lines import Masks
from foreword.workers import heap
from foreword.workers.pretrained.settings import model_name
from foreword.workers.pretrained.weights import locate

if TYPE_CHECKING:
    from foreword.engine.core.learner import Learner

_ENGLISH = "the and you that with have this what"
_ENGLISH_SHARE, _ENOUGH_TO_TELL = 0.025, 50_000
"""Those words make up more than this share of English, even of chat, given so many tokens."""


def prepare(folder: Path, language: str | Iterable[str] | None, starter: bool = True) -> list[str]:
    """Create a state directory unless it has a model or a starter. Return the languages to use."""
    if language is not None and not starter:
        raise InputError("language chooses the starter, so it cannot go with starter=False")
    named = [] if language is None else language_codes(language)
    with naming(folder, "used as a state directory"):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not (has_starter(folder) or holds_state(folder)):
            from filelock import FileLock

            with FileLock(folder / "starter.lock"):
                if not has_starter(folder):
                    write_starter(folder, (named or ["en"]) if starter else [])
    return (named or stored_languages(folder)) if starter else []


def shared_model(folder: Path) -> "Learner | None":
    if not holds_state(folder):
        return None
    stored = read_state(folder)
    if migrate(stored.tree)["settings"].get("vocab_size"):
        raise InputError(f"{folder}: holds a model of token ids, and suggestions need words")
    if not stored.records:  # Or else there is learning to do first.
        stored.tree["vocabulary"]["speller"] = None
        if "kn" in stored.tree["experts"]:
            prune(stored.tree["experts"]["kn"])
    heap.trim()
    # This takes half a second and 60 MB, and so comes once the table has shrunk.
    from foreword.engine.core.checkpoint import open_for_predictions

    learner = open_for_predictions(stored)
    heap.trim()
    return learner


def implied_languages(folder: Path, learner: "Learner | None") -> list[str]:
    """Return English for a state that has made no choice of starter, if its model reads English."""
    if has_starter(folder) or not learner or learner.totals.tokens < _ENOUGH_TO_TELL:
        return []
    counts = learner.engine.word_counts()
    vocabulary = learner.engine.vocabulary
    ids = vocabulary.ids([word for word in _ENGLISH.split() if word in vocabulary])
    return ["en"] if counts[ids].sum() > _ENGLISH_SHARE * counts.sum() else []


class LocalBackend:
    """Answers a `Predictor`'s requests in this process, without a server."""

    def __init__(
        self,
        learner: "Learner | None",
        languages: Sequence[str],
        profiles: Path,
        pretrained: str | None = None,
    ) -> None:
        self.learner = learner
        self.guard = Guard()
        self.profile_handlers = ProfileHandlers(profiles, learner.masks if learner else Masks())
        base, transformer = BaseModel(learner, languages), None
        self._lexicon = base.lexicon
        if pretrained is not None:
            folder = locate(model_name(pretrained), download=True)
            from foreword.engine.suggest.pretrained_words import PretrainedWords

            transformer = PretrainedWords(folder, base.lexicon)
        self.profile_handlers.share(base, transformer)

    def call(self, op: str, **fields: Any) -> api.Reply:
        call = api.check({"v": api.VERSION, "op": op} | fields)
        with self.guard:
            profile = self.profile_handlers.profile(call.profile)
            if op in api.PREDICTING:
                return self.run(self.profile_handlers.predict(call, profile.memory()))
            return manage(profile, call, self._lexicon.keys)

    def run(self, asking: Asking[Result]) -> Result:
        """Run a generator to its result, sending it the forecasts it asks for. Hold `guard`."""
        try:
            context = next(asking)
            while True:
                assert self.learner
                context = asking.send(self.learner.forecast(context).result())
        except StopIteration as stop:
            result: Result = stop.value
            return result

    def close(self) -> None:
        """Do nothing, since nothing is left open between calls."""
