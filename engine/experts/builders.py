"""Building the count-based experts by name. They run in the coordinator, not in workers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from foreword.engine.config.settings import Settings
from foreword.engine.experts import line_ends
from foreword.engine.experts.arpa_model import ArpaModel
from foreword.engine.experts.backoff_table import ORDER
from foreword.engine.experts.cache import Cache
from foreword.engine.experts.kneser_ney import KneserNey
from foreword.protocol.expert import Expert
from foreword.protocol.messages import Ids
from foreword.protocol.spec import Outputs
from foreword.protocol.stream_model import StreamExpert, StreamModel
from foreword.protocol.trees import Tree


class Words(Protocol):
    """What an expert may know of the vocabulary."""

    def __len__(self) -> int: ...

    def widths(self) -> Ids: ...


@dataclass(frozen=True)
class CountingSpec:
    """A count-based expert's entry. Both functions also get what it saved, if anything."""

    build: Callable[[Settings, Words, Any], Expert | StreamModel[Any]]
    outputs: Callable[[Settings, Any], Outputs]
    threaded: bool = False
    """Whether it can score a large batch in another thread."""
    repeats_stream: bool = False
    """Whether it only offers what its stream has said, and so is no use without a stream."""


def as_expert(model: Expert | StreamModel[Any]) -> Expert:
    return model if isinstance(model, Expert) else StreamExpert(model)


def _kneser_ney(settings: Settings, words: Words, _: Tree | None) -> KneserNey:
    uniform = settings.pretokenized or settings.vocabulary is not None
    alone = len(settings.experts) == 1
    restart = settings.pretokenized
    return KneserNey(settings.order, len(words), restart, uniform, alone, settings.unsmoothed)


def _kneser_ney_outputs(settings: Settings, _: Tree | None) -> Outputs:
    orders = range(1, settings.order + 1)
    return Outputs(["main"], [f"{what} {n}" for n in orders for what in ("count", "backoff")])


def _arpa(_: Settings, words: Words, saved: Tree) -> ArpaModel:
    return ArpaModel(saved["cells"], saved["codes"], len(words))


def _arpa_outputs(_: Settings, saved: Tree) -> Outputs:
    return Outputs(["main"], [f"backoff {n}" for n in range(1, saved["cells"][ORDER])])


def _has_line_ends(settings: Settings, saved: Tree | None) -> bool:
    """Pretokenized lines are sentences, not wrapped. A cache of release 0.1 goes on without."""
    return "ends" in saved if saved else not settings.pretokenized


def _cache(settings: Settings, words: Words, saved: Tree | None) -> Cache:
    return Cache(len(words), words.widths if _has_line_ends(settings, saved) else None)


def _cache_outputs(settings: Settings, saved: Tree | None) -> Outputs:
    contexts = ["bigram", "trigram", "fourgram"]
    columns, signals = ["fast", "slow", *contexts], [f"{each} count" for each in contexts]
    if _has_line_ends(settings, saved):
        return Outputs([*columns, "line end"], [*signals, *line_ends.SIGNALS])
    return Outputs(columns, signals)


COUNTING_SPECS = {
    "kn": CountingSpec(_kneser_ney, _kneser_ney_outputs, threaded=True),
    "cache": CountingSpec(_cache, _cache_outputs, repeats_stream=True),
    "arpa": CountingSpec(_arpa, _arpa_outputs),
}
