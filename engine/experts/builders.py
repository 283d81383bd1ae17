"""Building the count-based experts by name. They run in the coordinator, not in workers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from foreword.engine.config.settings import Settings
from foreword.engine.experts.arpa_model import ArpaModel
from foreword.engine.experts.backoff_table import ORDER
from foreword.engine.experts.cache import Cache
from foreword.engine.experts.kneser_ney import KneserNey
from foreword.protocol.spec import Outputs
from foreword.protocol.stream_model import StreamModel
from foreword.protocol.trees import Tree


@dataclass(frozen=True)
class CountingSpec:
    """A count-based expert's entry. Both functions also get what it saved, if anything."""

    build: Callable[[Settings, int, Any], StreamModel[Any]]
    """Takes the number of known ids."""
    outputs: Callable[[Settings, Any], Outputs]
    threaded: bool = False
    """Whether it can score a large batch in another thread."""
    repeats_stream: bool = False
    """Whether it only offers what its stream has said, and so is no use without a stream."""


def _kneser_ney(settings: Settings, known: int, _: Tree | None) -> KneserNey:
    uniform = settings.pretokenized or settings.vocabulary is not None
    alone = len(settings.experts) == 1
    restart = settings.pretokenized
    return KneserNey(settings.order, known, restart, uniform, alone, settings.unsmoothed)


def _kneser_ney_outputs(settings: Settings, _: Tree | None) -> Outputs:
    orders = range(1, settings.order + 1)
    return Outputs(["main"], [f"{what} {n}" for n in orders for what in ("count", "backoff")])


def _arpa(_: Settings, known: int, saved: Tree) -> ArpaModel:
    return ArpaModel(saved["cells"], saved["codes"], known)


def _arpa_outputs(_: Settings, saved: Tree) -> Outputs:
    return Outputs(["main"], [f"backoff {n}" for n in range(1, saved["cells"][ORDER])])


_CONTEXTS = ["bigram", "trigram", "fourgram"]
_CACHE_OUTPUTS = Outputs(["fast", "slow", *_CONTEXTS], [f"{each} count" for each in _CONTEXTS])

COUNTING_SPECS = {
    "kn": CountingSpec(_kneser_ney, _kneser_ney_outputs, threaded=True),
    "cache": CountingSpec(
        lambda _, known, __: Cache(known), lambda *_: _CACHE_OUTPUTS, repeats_stream=True
    ),
    "arpa": CountingSpec(_arpa, _arpa_outputs),
}
