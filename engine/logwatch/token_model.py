"""The engine's count table, as a model of a log's words or of the order of its lines."""

import math

from foreword.engine.config.settings import Settings
from foreword.engine.core.batcher import Keep
from foreword.engine.core.checkpoint import learner_from
from foreword.engine.core.learner import Learner

_SETTINGS = Settings(("kn",), order=3, pretokenized=True, memory=8 * 10**6)


def new_model() -> Learner:
    return learner_from(_SETTINGS, None)


def surprises(model: Learner, stream: str, tokens: list[str]) -> list[float]:
    """Score and learn a stream's next tokens. Return their bits of surprise, spelling included."""
    scored = model.stream(stream).tokens.read(tokens, Keep.ALL).result()
    return list((scored.mixture / -math.log(2)).tolist())


def likeliest(model: Learner, context: list[str], but: str, count: int = 3) -> list[str]:
    """Return the likeliest words after the start of a line, leaving out one."""
    left_out = "", "\n", but
    forecast = model.empty.tokens.predict(
        count + len(left_out), ["\n", *context][-_SETTINGS.order :]
    ).result()
    assert forecast
    words = (forecast.words[each] for each in forecast.ids)
    return [each for each in words if each not in left_out][:count]
