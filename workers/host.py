"""Building an expert from its recipe, and answering the engine's requests with it."""

from collections import deque
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, Protocol

import numpy as np

from foreword.protocol import trees
from foreword.protocol.errors import ProtocolError, WorkerError
from foreword.protocol.expert import (
    BuiltInExpert,
    Expert,
    ExpertContext,
    Prediction,
    TokenBatch,
    check_scores,
)
from foreword.protocol.messages import (
    Close,
    Copy,
    CountOnly,
    Done,
    Forget,
    Overhear,
    Predict,
    Read,
    Request,
    Save,
    Scores,
    Share,
    Shift,
    TrainBatch,
)
from foreword.protocol.trees import Tree
from foreword.workers import registry
from foreword.workers.neural import settings as neural

Reply = Scores | Prediction | Done | Tree


class Host(Protocol):
    """An expert in this process or behind a socket."""

    replies: deque[Reply]
    """One for each request, in order. The caller takes them away."""

    @property
    def absent(self) -> bool:
        """Say whether its replies will be too late to wait for."""

    def submit(self, request: Request) -> None: ...


class LocalHost:
    """Runs an expert in this process, from the start or from what it saved."""

    absent = False

    def __init__(self, expert: Expert, saved: Tree | None = None) -> None:
        self.expert = expert
        self.replies: deque[Reply] = deque()
        if saved is not None:
            expert.load(saved)

    def submit(self, request: Request) -> None:
        self.replies.append(self._answer(request))

    def _answer(self, request: Request) -> Reply:
        expert = self.expert
        match request:
            case Read(streams, lengths, ids, learn, tags, text, remember):
                return expert.score(TokenBatch(streams, lengths, ids, tags, text, remember), learn)
            case Predict(stream=stream, ids=ids, tags=tags, text=text):
                quick = isinstance(expert, BuiltInExpert) and expert.forecast(stream, ids)
                return quick or expert.predict_after(TokenBatch.of(stream, ids, tags, text))
            case Save():
                return expert.save()
            case CountOnly(stream, ids, tags, text):
                expert.count_only(TokenBatch.of(stream, ids, tags, text))
            case Overhear(streams, lengths, ids, tags, text):
                batch = TokenBatch(streams, lengths, ids, tags, text)
                if isinstance(expert, BuiltInExpert):
                    expert.overhear(batch)
                else:
                    expert.score(batch, learn=True)
            case Share():
                return expert.share() if isinstance(expert, BuiltInExpert) else {}
            case Shift(packed) if isinstance(expert, BuiltInExpert):
                expert.shift(trees.unpack(packed, copy=False))
            case TrainBatch():
                expert.train_batch(request)
            case Forget():
                expert.forget(request)
            case Copy(source, target):
                expert.copy_stream(source, target)
            case Close(stream):
                expert.close_stream(stream)
        return Done()


class CheckedHost(LocalHost):
    """Also checks an expert's scores, so that a mistake in another package gets a clear error."""

    def __init__(self, name: str, recipe: Mapping[str, Any], expert: Expert, saved: Tree | None):
        super().__init__(expert, saved)
        self._name = name
        self._spec, self._outputs = registry.find(recipe["model"]), registry.outputs(recipe)

    def _answer(self, request: Request) -> Reply:
        reply = super()._answer(request)
        if not isinstance(request, Read | Predict):
            return reply
        known = request.known if isinstance(request, Predict) else 0
        try:
            if not isinstance(reply, Scores):
                raise ProtocolError("it must return Scores")
            check_scores(reply, self._spec, self._outputs, len(request.ids), known)
        except ProtocolError as error:
            raise WorkerError(f"the expert '{self._name}' is faulty: {error}") from None
        return Scores(np.asarray(reply.probs, np.float64), np.asarray(reply.signals, np.float32))


def build_expert(recipe: Mapping[str, Any], context: ExpertContext) -> Expert:
    """Import the factory of a recipe's kind of expert, and call it."""
    factory = resolve_name(registry.find(recipe["model"]).factory)
    expert: Expert = factory(registry.settings(recipe), context)
    return expert


def host_expert(recipe: Mapping[str, Any], context: ExpertContext, saved: Tree | None) -> LocalHost:
    """Host a new expert, or a saved one."""
    expert = build_expert(recipe, context)
    if recipe["model"] in neural.MODELS:
        return LocalHost(expert, saved)
    return CheckedHost(context.name, recipe, expert, saved)
