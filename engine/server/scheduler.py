"""Orders the server's work: connections take turns to learn, and predictions go between batches."""

import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial

from foreword.engine.core.learner import Learner
from foreword.engine.core.supervisor import Supervisor
from foreword.engine.core.text_stream import Job
from foreword.engine.server.backlog import Backlog
from foreword.engine.server.handlers import NO_EXPERT, Answer, Handlers
from foreword.engine.server.persistence import Persistence
from foreword.engine.server.request_socket import Ticket
from foreword.engine.server.suggest_handlers import SuggestHandlers
from foreword.protocol.api import PREDICTING, TYPING, Call, Reply
from foreword.protocol.errors import Refused

FAST = (1024, 2)
PACES = (64, 1), (128, 1), (256, 2)
"""Pairs of tokens per batch and batches in flight. A prediction has to wait for all of them.

Neural experts on a CPU go at the last pace unless predictions are being asked for. Smaller batches
are slower, so it goes from one pace to the next for every `_SECONDS_PER_PACE` of being behind.
"""
_SECONDS_PER_PACE = 10.0
_PREDICTION_WINDOW = 1.0
"""Seconds after a prediction for which more are expected."""
PREDICTIONS = 4
_GATHER = 0.02
"""Seconds that a part batch waits to be filled, unless its scores are wanted."""
_SLICE = 0.005
"""Seconds of work after which the sockets are looked at again."""
_RETRY_SECONDS = 1.0

STOPPING = Refused("stopping", "the server is stopping: send this again to the next one")
_STUCK = Refused("unavailable", "a worker keeps failing: see the server's standard error")


def _ignore_reply(_: object) -> None:
    pass


class Scheduler:
    """Queues requests, and gives the engine one job at a time from each source in turn."""

    def __init__(
        self,
        learner: Learner,
        supervisor: Supervisor,
        handlers: Handlers,
        persistence: Persistence,
        backlog: Backlog,
        suggest_handlers: SuggestHandlers,
    ) -> None:
        self._engine, self._supervisor, self._handlers = learner.engine, supervisor, handlers
        self._persistence, self._backlog = persistence, backlog
        self._suggest_handlers = suggest_handlers
        self._queues: OrderedDict[bytes, deque[Ticket]] = OrderedDict()
        self._predictions: deque[Ticket] = deque()
        self._job: tuple[Job, Answer] | None = None
        self._snapshots: list[Answer] = []
        self._sources: deque[Callable[[], tuple[Job, Answer] | None]] = deque(
            [self._request_job, self._text_socket_job, self._idle_stream_job]
        )
        self._full_until = self._last_prediction = self._begun = 0.0
        self._last_idle = time.monotonic()
        """When there was last nothing to learn."""
        self._writers: list[bytes] = []
        """The connections that have text in the batch that is being gathered."""
        self._urgent = False
        neural = self._engine.settings.recipes
        self._paces = PACES if neural and self._engine.device == "cpu" else (FAST,)
        self._queued = 0
        self.requests = 0
        """How many requests are waiting their turn to learn or score."""
        self.winding_up = False
        """Once set, the current job is finished and no other is started."""

    @property
    def queued(self) -> int:
        """Return the total size in bytes of the requests that are waiting."""
        return self._queued + self._suggest_handlers.queued

    @property
    def between_jobs(self) -> bool:
        return self._job is None

    @property
    def idle(self) -> bool:
        text = self._backlog.texts and not self._persistence.failure
        return not (self._job or self._queues or text or self._snapshots)

    def add(self, ticket: Ticket) -> None:
        if self._supervisor.stuck:
            return ticket.answer(_STUCK)
        if ticket.call.op in ("predict", *PREDICTING) and self._engine.all_experts_absent:
            return ticket.answer(NO_EXPERT)
        if ticket.call.op in TYPING:
            self._last_prediction = time.monotonic()
            return self._suggest_handlers.add(ticket)
        self._queued += ticket.size
        if ticket.call.op == "predict":
            self._predictions.append(ticket)
        else:
            self._queues.setdefault(ticket.peer, deque()).append(ticket)
            self.requests += 1

    def add_source(self, source: Callable[[], Job | None]) -> None:
        """Give turns to another source of jobs, which is asked again if the disk refuses one."""

        def next_job() -> tuple[Job, Answer] | None:
            job = source() if time.monotonic() >= self._full_until else None
            return (job, self._wait_for_room) if job else None

        self._sources.append(next_job)

    def refuse_waiting(self, error: Refused) -> None:
        for queue in self._queues.values():
            for ticket in queue:
                self._queued -= ticket.size
                ticket.answer(error)
        self._queues.clear()
        self.requests = 0

    def work(self) -> float:
        """Give the engine what it has room for. Return the seconds until the next call is due."""
        engine, now = self._engine, time.monotonic()
        if self._queues and self._supervisor.stuck:
            self.refuse_waiting(_STUCK)
        while self._predictions and self._handlers.predicting < PREDICTIONS:
            ticket = self._predictions.popleft()
            self._last_prediction = now
            self._queued -= ticket.size
            if ticket.peer in self._writers:
                engine.flush()
            self._handlers.predict(ticket.call, ticket.answer)
        self._suggest_handlers.attend(now + _SLICE)
        pause = self._learn(time.monotonic())
        return 0 if self._suggest_handlers.ready else pause

    def _learn(self, now: float) -> float:
        engine = self._engine
        if self.idle:
            self._last_idle = now
        predicting = now < self._last_prediction + _PREDICTION_WINDOW
        pace = int((now - self._last_idle) / _SECONDS_PER_PACE) if predicting else -1
        engine.batch, batches = self._paces[min(pace, len(self._paces) - 1)]
        while True:
            if engine.full and engine.in_flight < batches:
                engine.flush()
            if not engine.gathering:
                self._writers = self._writers[-1:] if self._job else []
                self._begun = now
            has_room = not engine.full and engine.in_flight <= batches and self._supervisor.has_room
            if not (has_room and self._step()):
                break
            if time.monotonic() > now + _SLICE:
                return 0
        if engine.in_flight or not engine.gathering:
            return math.inf
        if self._urgent or now >= self._begun + _GATHER:
            self._urgent = False
            engine.flush()
        return max(self._begun + _GATHER - now, 0)

    def _step(self) -> bool:
        self._job = self._job or self._next_job()
        if not self._job:
            return False
        job, answer = self._job
        try:
            next(job)
        except StopIteration:
            self._job = None
        except Refused as error:
            self._job = None
            answer(error)
        return True

    def _next_job(self) -> tuple[Job, Answer] | None:
        if self.winding_up:
            return None
        snapshot_requested = self._snapshots and not self._persistence.snapshotting
        if self._persistence.snapshot_due or snapshot_requested:
            answers, self._snapshots = self._snapshots, []
            self._persistence.take_snapshot(partial(_answer_all, answers))
        if self._persistence.copying:
            return None
        for _ in range(len(self._sources)):
            self._sources.rotate()
            if job := self._sources[0]():
                return job
        return None

    def _request_job(self) -> tuple[Job, Answer] | None:
        if not self._queues:
            return None
        peer, queue = self._queues.popitem(last=False)
        ticket = queue.popleft()
        self._queued -= ticket.size
        self.requests -= 1
        if queue:
            self._queues[peer] = queue
        if ticket.call.op == "snapshot":
            self._snapshots.append(ticket.answer)
            return iter(()), ticket.answer
        self._writers.append(peer)
        self._urgent |= ticket.call.op == "score" or ticket.call.scores
        handlers = self._handlers
        start = {"score": handlers.score, "fork": handlers.fork}.get(ticket.call.op) or (
            handlers.drop if ticket.call.cursor else handlers.write
        )
        return start(ticket.call, ticket.answer), ticket.answer

    def _text_socket_job(self) -> tuple[Job, Answer] | None:
        if not self._backlog.texts or time.monotonic() < self._full_until:
            return None

        def job() -> Job:
            name, text = self._backlog.first(self._handlers.open_streams)
            steps = self._handlers.write(Call("feed", name, text), _ignore_reply, piped=True)
            next(steps, None)
            self._backlog.pop()  # Only now is it in the log.
            yield
            yield from steps

        return job(), self._wait_for_room

    def _idle_stream_job(self) -> tuple[Job, Answer] | None:
        name = self._handlers.open_streams.idle()
        if not name or time.monotonic() < self._full_until:
            return None
        return self._handlers.write(Call("close", name), _ignore_reply), self._wait_for_room

    def _wait_for_room(self, _: object) -> None:
        self._full_until = time.monotonic() + _RETRY_SECONDS


def _answer_all(answers: list[Answer], result: Reply | Refused) -> None:
    for answer in answers:
        answer(result)
