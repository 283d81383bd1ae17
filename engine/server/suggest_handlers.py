"""Predictive-text requests in a server: in order for each profile, and side by side for many.

All that touches a profile's file is done in a thread. Only the ranking of suggestions is done in
the request loop, where it waits for the engine as a prediction does.
"""

import logging
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from foreword.engine.core.forecast import Forecast
from foreword.engine.core.learner import Learner
from foreword.engine.server.background import Background
from foreword.engine.server.profile_access import Grants, check_access
from foreword.engine.server.request_socket import MAX_QUEUED, Ticket
from foreword.engine.suggest.base_model import BaseModel
from foreword.engine.suggest.handlers import ProfileHandlers, manage
from foreword.engine.suggest.history import Memory
from foreword.engine.suggest.personal_model import Asking
from foreword.engine.suggest.profile import Profile
from foreword.engine.suggest.starter import stored_languages
from foreword.engine.suggest.starters import language
from foreword.protocol.api import PREDICTING, Call, Reply
from foreword.protocol.errors import Refused, StorageError

THREADS = 64
"""Profiles whose files can be in use at once, or be waited for."""
STALLED = 1.0
"""Seconds after which a profile's waiting requests are turned away, if others need the room."""

_BUSY = Refused("unavailable", "this profile is busy, and too many requests are waiting: try again")

log = logging.getLogger("foreword")


@dataclass
class _Lane:
    """One profile's queue of requests. The first is being answered."""

    name: str
    tickets: deque[Ticket] = field(default_factory=deque)
    since: float = 0.0


class SuggestHandlers:
    """Queues predictive-text requests by profile, and answers them."""

    def __init__(self, learner: Learner, state: Path, grants: Callable[[], Grants]) -> None:
        self._learner, self._state, self._grants = learner, state, grants
        self._profile_handlers = ProfileHandlers(state, learner.masks)
        self._numbering: list[str] | None = None
        self._background = Background(THREADS, "foreword profiles")
        self.bell, self.close = self._background.bell, self._background.close
        self._lanes: dict[str, _Lane] = {}
        self._due: deque[_Lane] = deque()
        """Lanes whose first request is yet to be started."""
        self._loaded: deque[tuple[_Lane, Memory]] = deque()
        """Lanes whose suggestion is ready to be ranked. That is done for one at a time."""
        self._woken: deque[tuple[_Lane, Asking[Reply], Forecast | None]] = deque()
        self._ranking = False
        self.queued = 0
        """The size of the requests that have not been answered."""

    @property
    def ready(self) -> bool:
        """Return whether `attend` has something to do at once."""
        return bool(self._due or self._woken or (self._loaded and not self._ranking))

    def add(self, ticket: Ticket) -> None:
        if self._learner.engine.settings.vocab_size:
            return ticket.answer(Refused("bad_request", "predictive text needs a model of words"))
        name = ticket.call.profile
        if name not in self._lanes:
            self._lanes[name] = _Lane(name)
            self._due.append(self._lanes[name])
        self._lanes[name].tickets.append(ticket)
        self.queued += ticket.size

    def attend(self, deadline: float) -> None:
        """Do what can be done without waiting, until about `deadline`."""
        self._background.attend()
        while self.ready:
            if self._woken:
                self._rank(*self._woken.popleft())
            elif self._loaded and not self._ranking:
                lane, memory = self._loaded.popleft()
                self._ranking = True
                self._rank(lane, self._suggestions(lane.tickets[0].call, memory), None)
            else:
                self._start(self._due.popleft())
            if time.monotonic() > deadline:
                break
        if self.queued > MAX_QUEUED // 2:
            self._refuse_stalled()

    def _refuse_stalled(self) -> None:
        for lane in self._lanes.values():
            while len(lane.tickets) > 1 and 0 < lane.since < time.monotonic() - STALLED:
                self._answer(lane.tickets.pop(), _BUSY)

    def _start(self, lane: _Lane) -> None:
        ticket = lane.tickets[0]
        profile = self._profile_handlers.profile(lane.name)
        lane.since = time.monotonic()
        # Most keystrokes find the profile as it was, and need no thread.
        if ticket.call.op in PREDICTING and (memory := profile.memory_if_current()):
            try:
                check_access(self._grants(), ticket.key, ticket.call, profile.database)
            except (Refused, StorageError) as error:
                return self._finish(lane, _refusal(error))
            self._loaded.append((lane, memory))
        else:
            done = partial(self._file_work_done, lane)
            shared = self._shared_words()
            self._background.start(done, _file_work, self._grants(), ticket, profile, shared)

    def _shared_words(self) -> Iterator[str]:
        """Yield the words of the starter and the model. Any thread may go through them."""
        for code in stored_languages(self._state):
            yield from language.load(code).keys
        yield from map(str.strip, self._learner.engine.vocabulary.words.copy())

    def _file_work_done(self, lane: _Lane, future: Future[Memory | Reply]) -> None:
        try:
            result = future.result()
        except Exception as error:
            return self._finish(lane, _refusal(error))
        if isinstance(result, Memory):
            self._loaded.append((lane, result))
        else:
            self._finish(lane, result)

    def _suggestions(self, call: Call, memory: Memory) -> Asking[Reply]:
        """Compute suggestions, starting again with a new lexicon if words are evicted."""
        vocabulary = self._learner.engine.vocabulary
        while True:
            if self._numbering is not vocabulary.words:  # Build the lexicon only when needed.
                self._profile_handlers.share(
                    BaseModel(self._learner, stored_languages(self._state))
                )
                self._numbering = vocabulary.words
            steps, forecast = self._profile_handlers.predict(call, memory), None
            try:
                while self._numbering is vocabulary.words:
                    forecast = yield steps.send(forecast)
            except StopIteration as stop:
                reply: Reply = stop.value
                return reply

    def _rank(self, lane: _Lane, steps: Asking[Reply], forecast: Forecast | None) -> None:
        result: Reply | Refused
        try:
            context = steps.send(forecast)
        except StopIteration as stop:
            result = stop.value
        except Exception as error:
            result = _refusal(error)
        else:
            return self._learner.forecast(context).then(
                lambda f: self._woken.append((lane, steps, f))
            )
        self._ranking = False
        self._finish(lane, result)

    def _finish(self, lane: _Lane, result: Reply | Refused) -> None:
        self._answer(lane.tickets.popleft(), result)
        lane.since = 0.0
        if lane.tickets:
            self._due.append(lane)
        else:
            del self._lanes[lane.name]

    def _answer(self, ticket: Ticket, result: Reply | Refused) -> None:
        self.queued -= ticket.size
        ticket.answer(result)


def _refusal(error: Exception) -> Refused:
    """Turn a profile's failure into a refusal. The model is untouched, so the server goes on."""
    if isinstance(error, Refused):
        return error
    if isinstance(error, StorageError):
        return Refused("storage", str(error))
    if isinstance(error, MemoryError):
        return Refused("storage", "this profile does not fit in memory")
    place = traceback.extract_tb(error.__traceback__)[-1]  # Its message might quote the text.
    problem = f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}"
    log.warning(f"a request for a profile failed: {problem}")
    return Refused("storage", f"this profile cannot be used: {problem}")


def _file_work(
    grants: Grants, ticket: Ticket, profile: Profile, shared_words: Iterable[str]
) -> Memory | Reply:
    """Return what a suggestion needs of the profile, or the reply to any other request."""
    check_access(grants, ticket.key, ticket.call, profile.database)
    return (
        profile.memory()
        if ticket.call.op in PREDICTING
        else manage(profile, ticket.call, shared_words)
    )
