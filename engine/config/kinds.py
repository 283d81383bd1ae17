"""The count-based kinds of expert, whose settings follow from the model's. It loads no numpy."""

from dataclasses import dataclass

from foreword.protocol.spec import ExpertSpec, Outputs

COPY_MATCHES = 1, 2, 3, 5, 8
"""The `copies` expert has a column for the places that match by at least so many ids."""


@dataclass(frozen=True)
class TableSettings:
    """The settings of the count table, `kn`."""

    order: int = 5
    restart: bool = False
    """Whether each line is a sentence, with no context from the line before."""
    uniform: bool = False
    """Whether the lowest order backs off evenly to all ids, as in KenLM. Otherwise `UNKNOWN` gets
    the Good-Turing estimate, which is far closer where new words keep coming."""
    alone: bool = False
    """Whether it is the only expert, so that no mixer reads its signals."""
    unsmoothed: bool = False
    """Whether it also gives each order's plain counts, which are reported as `counts`. With them
    the mixer can trust a phrase fully where the text repeats itself."""


@dataclass(frozen=True)
class CacheSettings:
    """The settings of the caches of each stream's recent tokens."""

    line_ends: bool = False
    """Whether it also predicts where a wrapped line ends."""


@dataclass(frozen=True)
class ArpaSettings:
    """The settings of a fixed n-gram model."""

    order: int = 1


def _table_outputs(settings: TableSettings) -> Outputs:
    orders = range(1, settings.order + 1)
    signals = [f"{what} {n}" for n in orders for what in ("count", "backoff")]
    lent = {"counts": [f"order {n}" for n in orders[1:]]}
    return Outputs(["main"], signals, lent if settings.unsmoothed else {})


def _cache_outputs(settings: CacheSettings) -> Outputs:
    contexts = ["bigram", "trigram", "fourgram"]
    columns, signals = ["fast", "slow", *contexts], [f"{each} count" for each in contexts]
    if settings.line_ends:
        return Outputs([*columns, "line end"], [*signals, "end at this column", "end at this gap"])
    return Outputs(columns, signals)


def _copies_outputs(_: object) -> Outputs:
    columns = [f"match {n}" for n in COPY_MATCHES]
    signals = [f"{column} {what}" for column in columns for what in ("count", "top")]
    more = "alike top", "likeness", "longest", "longest's age", "longest alike", "any"
    return Outputs([*columns, "longest", "alike", "even"], [*signals, *more])


SPECS = {
    "kn": ExpertSpec(
        factory="foreword.engine.experts.kneser_ney:KneserNey",
        settings=TableSettings,
        outputs=_table_outputs,
        place="thread",
    ),
    "cache": ExpertSpec(
        factory="foreword.engine.experts.cache:Cache",
        settings=CacheSettings,
        outputs=_cache_outputs,
        place="thread",
    ),
    "copies": ExpertSpec(
        factory="foreword.engine.experts.copies:Copies",
        settings=dict,
        outputs=_copies_outputs,
        place="coordinator",
    ),
    "arpa": ExpertSpec(
        factory="foreword.engine.experts.arpa_model:ArpaModel",
        settings=ArpaSettings,
        outputs=lambda each: Outputs(["main"], [f"backoff {n}" for n in range(1, each.order)]),
        place="coordinator",
    ),
}
PART = ExpertSpec(
    factory="foreword.engine.core.parts:Part",
    settings=dict,
    outputs=lambda _: Outputs(["main"]),
    place="coordinator",
)
"""The spec of a whole model that has been merged into another."""
