"""Works out one user's models, which depend only on the text, the profile and the base model."""

from collections import OrderedDict
from typing import TYPE_CHECKING

from foreword.engine.suggest.base_model import BaseModel
from foreword.engine.suggest.columns import Columns
from foreword.engine.suggest.document import Document
from foreword.engine.suggest.history import Memory
from foreword.engine.suggest.personal_model import Asking, PersonalModel
from foreword.engine.suggest.user_text import ProfileCounts, UserText
from foreword.engine.suggest.words import Cursor
from foreword.protocol.api import SUGGEST_CONTEXT

if TYPE_CHECKING:
    from foreword.engine.suggest.pretrained_words import PretrainedWords

_CACHED_MODELS = 8


class PersonalModels:
    """Mixes one profile's personal models, and caches the recent ones."""

    def __init__(self, base: BaseModel, pretrained: "PretrainedWords | None" = None) -> None:
        self._base, self._pretrained = base, pretrained
        self._profile_counts: ProfileCounts | None = None
        self._personal_models: OrderedDict[str, PersonalModel] = OrderedDict()
        self._document: Document | None = None
        self._stamp: object = None

    def after(self, memory: Memory, before: str) -> Asking[PersonalModel]:
        """Return the personal model after `before`, cached so that typing a word only filters."""
        before, stamp = before[-SUGGEST_CONTEXT:], (memory, memory.place, self._base.tokens)
        if self._stamp != stamp:
            self._personal_models.clear()
            self._stamp = stamp
        if before not in self._personal_models:
            _, self._personal_models[before] = yield from self.mix(memory, before)
            if len(self._personal_models) > _CACHED_MODELS:
                self._personal_models.popitem(last=False)
        self._personal_models.move_to_end(before)
        return self._personal_models[before]

    def mix(self, memory: Memory, before: str) -> Asking[tuple[Columns, PersonalModel]]:
        """Work out the columns after `before`, and their mixture."""
        base, document = self._base, self._document
        if not (document and document.suits(memory)):
            document = self._document = Document(memory)
        cleaned, typed = document.read(before)
        written = memory.latest_text + cleaned
        context = base.context(written)
        forecast = (yield context) if context else None
        base.update()
        counts = self._profile_counts = ProfileCounts.of(memory, base.lexicon, self._profile_counts)
        text = UserText.of(counts, document, written, typed, base.lexicon)
        prediction, sources = base.prediction(forecast, text)
        columns = Columns(sources, text, len(base.lexicon))
        model = PersonalModel(base, prediction, columns, document, before)
        if self._pretrained and not Cursor.after(before).prefix:  # Not after the hyphen of a word.
            model.add_pretrained(self._pretrained, columns)
        return columns, model
