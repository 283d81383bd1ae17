"""Predictive-text requests in a server. Each waits for the engine as a prediction does."""

from collections import deque
from functools import partial
from pathlib import Path

from foreword.engine.learner import Learner
from foreword.engine.mixer import Forecast
from foreword.engine.server.service import Answer
from foreword.engine.suggesting.common import Common
from foreword.engine.suggesting.starter import read_starter
from foreword.engine.suggesting.suggester import Asking
from foreword.engine.suggesting.typists import Typists
from foreword.protocol.api import Call, Reply
from foreword.protocol.errors import Refused, StorageError


class TypingDesk:
    """Takes one request at a time, so that a profile does not change under a suggestion."""

    def __init__(self, learner: Learner, state: Path) -> None:
        self._learner, self._state = learner, state
        self._typists: Typists | None = None
        self._numbering = learner.engine.vocabulary.words
        self._woken: deque[tuple[Asking[Reply], Answer, Forecast | None]] = deque()
        self.busy = False

    def start(self, call: Call, answer: Answer) -> None:
        self.busy = True
        self._go_on(self._steps(call), answer, None)

    def attend(self) -> None:
        while self._woken:
            self._go_on(*self._woken.popleft())

    def _steps(self, call: Call) -> Asking[Reply]:
        """If words are evicted meanwhile, it starts again with a new lexicon."""
        vocabulary = self._learner.engine.vocabulary
        while True:
            # A server that no typist uses needs no lexicon.
            if not self._typists or self._numbering is not vocabulary.words:
                common = Common(self._learner, read_starter(self._state))
                self._typists, self._numbering = Typists(common, self._state), vocabulary.words
            steps, forecast = self._typists.answer(call), None
            try:
                while self._numbering is vocabulary.words:
                    forecast = yield steps.send(forecast)
            except StopIteration as stop:
                reply: Reply = stop.value
                return reply

    def _go_on(self, steps: Asking[Reply], answer: Answer, forecast: Forecast | None) -> None:
        result: Reply | Refused
        try:
            context = steps.send(forecast)
            return self._learner.forecast(context, partial(self._wake, steps, answer))
        except StopIteration as stop:
            result = stop.value
        except Refused as error:
            result = error
        except StorageError as error:
            result = Refused("storage", str(error))
        self.busy = False
        answer(result)

    def _wake(self, steps: Asking[Reply], answer: Answer, forecast: Forecast | None) -> None:
        self._woken.append((steps, answer, forecast))
