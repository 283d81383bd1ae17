"""The server's life: start, recover, serve, and stop without losing anything."""

import gc
import logging
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zmq

from foreword import __version__
from foreword.engine.crew import Crew
from foreword.engine.flags import Flags
from foreword.engine.opening import open_learner, save_learner
from foreword.engine.server.backlog import MAX_BACKLOG, Backlog
from foreword.engine.server.desk import MAX_QUEUED, Desk, Ticket
from foreword.engine.server.events import Events
from foreword.engine.server.gate import Access, Gate
from foreword.engine.server.inlet import Inlet
from foreword.engine.server.keeper import Keeper
from foreword.engine.server.metrics import Metrics
from foreword.engine.server.scheduler import STOPPING, Scheduler
from foreword.engine.server.service import Policy, Service
from foreword.engine.server.typing_desk import TypingDesk
from foreword.engine.storage.directory import Directory
from foreword.protocol.api import DEFAULT_STREAM, Reply
from foreword.protocol.errors import StorageError
from foreword.workers import heap

DRAIN = 20.0
"""Seconds for which a stopping server goes on learning what it has received."""
GRACE = 30.0
"""Seconds more for the snapshot, after which the log has to do."""
_LAST_CALL, _QUIET, _LAST_TEXT = 3.0, 0.25, 64 << 20
_TICK, _IDLE = 0.1, 1.0

log = logging.getLogger("foreword")


@dataclass(frozen=True)
class Options:
    state: Path
    bind: str
    events: str
    text: str | None
    workers: str | None
    metrics: str | None
    by_message: bool
    access: Access
    flags: Flags
    device: str
    policy: Policy
    worker_timeout: float
    snapshot_every: int


class _StopNow(Exception):
    pass


def serve(options: Options, announce: Callable[[dict[str, str]], None]) -> None:
    """Returns after SIGTERM or Ctrl-C."""
    _allow_many_connections()
    with ExitStack() as stack:
        server = Server(options, stack)
        try:
            with server.answering_pings():
                server.recover()
        except _StopNow:
            return
        announce(server.endpoints)
        server.run()


def _allow_many_connections() -> None:
    """The usual limit of 1,024 open files would be used up by as many clients."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Server:
    def __init__(self, options: Options, stack: ExitStack) -> None:
        self._options, self._stack, self._signals, self._began = options, stack, 0, time.monotonic()
        for number in signal.SIGINT, signal.SIGTERM:
            stack.callback(signal.signal, number, signal.signal(number, self._signalled))
        self._directory = stack.enter_context(Directory(options.state))
        self._gate = gate = Gate(options.access, stack)
        self.endpoints = gate.endpoints
        self._desk, self._backlog = Desk(gate, options.bind), Backlog()
        self._events = Events(gate, options.events)
        self._inlet = (
            Inlet(gate, options.text, options.by_message, self._backlog) if options.text else None
        )
        door = (
            gate.listen("workers", zmq.ROUTER, options.workers, sndhwm=0)
            if options.workers
            else None
        )
        self._crew = stack.enter_context(
            closing(Crew(options.device, options.worker_timeout, door))
        )
        self._metrics = None
        if options.metrics is not None:
            self._metrics = stack.enter_context(closing(Metrics(options.metrics)))
            self.endpoints["metrics"] = self._metrics.endpoint
        self._early: list[Ticket] = []
        self._stopping, self._trim_at = False, 0.0

    def _signalled(self, *_: object) -> None:
        self._signals += 1

    def recover(self) -> None:
        options, directory = self._options, self._directory
        stored = directory.recover()
        settings = options.flags.settings(
            stored.tree["settings"] if stored else None, options.state
        )
        records = stored.reach if stored else None
        self._learner = learner = open_learner(
            settings, stored, self._crew, self._check_signals, options.flags
        )
        snapshot = stored.number if stored else 0
        if learner.totals.records != records:
            save_learner(learner, directory)
            snapshot = learner.totals.records
        self._backlog.restore(directory.read_spool(learner.totals.piped))
        learner.predict(DEFAULT_STREAM, "", (), lambda _: None)  # This loads its kernels.
        learner.engine.drain()
        keeper = Keeper(directory, learner, snapshot, options.snapshot_every)
        self._keeper = self._stack.enter_context(closing(keeper))
        self._service = Service(learner, keeper, self._events, options.policy)
        typing = TypingDesk(learner, options.state, lambda: self._gate.grants)
        self._typing = self._stack.enter_context(closing(typing))
        self._scheduler = Scheduler(
            learner, self._crew, self._service, keeper, self._backlog, typing
        )
        if self._crew.device_reason:
            log.info(f"no GPU is used: {self._crew.device_reason}")
        if lost := sum(stream.withheld for stream in learner.streams.values()):
            log.warning(f"unfinished lines whose ends a mask held back, and are lost: {lost:,}")
        if self._metrics:
            self._metrics.stats = self._stats
        gc.freeze()  # Or each full collection would pause for all of the libraries' objects.

    def _check_signals(self) -> None:
        if self._signals:
            raise _StopNow

    @contextmanager
    def answering_pings(self) -> Iterator[None]:
        """Lends the request socket to a thread, so that clients wait through a slow start."""
        over = threading.Event()

        def answer() -> None:
            while not over.wait(0.02):
                self._admit()
                if sum(ticket.size for ticket in self._early) < MAX_QUEUED:
                    self._early += self._desk.tickets()

        (thread := threading.Thread(target=answer)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def _admit(self) -> None:
        self._gate.attend(self._inlet.note_departures if self._inlet else lambda: None)

    def run(self) -> None:
        self._gate.text_welcome = True
        self._admit()
        while self._early:
            self._dispatch(self._early.pop(0))
        self._until(lambda: self._signals > 0)
        self._stop()

    def _until(self, finished: Callable[[], bool], seconds: float = math.inf) -> bool:
        """Serve. False if time ran out, or a second signal came."""
        deadline, pause = time.monotonic() + seconds, 0.0
        while not finished():
            if self._signals > 1 or time.monotonic() > deadline:
                return False
            self._listen(math.ceil(1000 * min(pause, _TICK / 20 if self._desk.unread else _TICK)))
            engine = self._learner.engine
            engine.pump()
            pause = self._scheduler.work()
            # The experts in this process have answered already, and that may make room.
            if engine.pump():
                pause = 0
            self._keeper.attend()
            self._rest()
        return True

    def _rest(self) -> None:
        now = time.monotonic()
        if not (self._scheduler.idle and self._keeper.idle) or self._service.predicting:
            self._trim_at = now + _IDLE
        elif now > self._trim_at:
            heap.trim()
            self._trim_at = math.inf

    def _listen(self, timeout_ms: int) -> None:
        desk, inlet, backlog = self._desk, self._inlet, self._backlog
        wanted: list[Any] = [
            self._gate.socket,
            self._events.socket,
            self._keeper.bell,
            self._typing.bell,
            *self._crew.sockets,
        ]
        wanted += [desk.socket] * (self._scheduler.queued < MAX_QUEUED)
        if inlet:
            wanted += [inlet.monitor.socket] + [inlet.socket] * (backlog.size < MAX_BACKLOG)
        ready = dict(zmq.zmq_poll([(each, zmq.POLLIN) for each in wanted], timeout_ms))
        if self._gate.socket in ready:
            self._admit()
        if self._events.socket in ready:
            self._events.attend()
        if inlet:
            inlet.read()
        if desk.socket in ready:
            for ticket in desk.tickets():
                self._dispatch(ticket)
                if self._scheduler.queued >= MAX_QUEUED:
                    break
        desk.retry()

    def _dispatch(self, ticket: Ticket) -> None:
        ticket = self._metrics.timed(ticket) if self._metrics else ticket
        if ticket.call.op == "stats":
            ticket.answer(self._stats())
        elif self._stopping and ticket.call.op != "predict":
            ticket.answer(STOPPING)
        else:
            self._scheduler.add(ticket)

    def _stop(self) -> None:
        log.info("stopping; a second signal skips the snapshot")
        self._stopping, scheduler, keeper = True, self._scheduler, self._keeper
        self._close_inlet()
        with suppress(StorageError):
            self._spool()  # First, in case whoever sent the signal does not wait.
        self._until(lambda: scheduler.idle and not self._typing.queued, DRAIN)
        scheduler.winding_up = True
        scheduler.refuse_waiting(STOPPING)
        deadline = time.monotonic() + GRACE
        if self._until(lambda: scheduler.between_jobs and keeper.idle, GRACE):
            self._learner.engine.flush()
            if keeper.snapshot != self._learner.totals.records:
                keeper.take_snapshot(lambda _: None)  # It reports a failure by itself.
            self._until(
                lambda: keeper.idle and not self._learner.engine.in_flight,
                deadline - time.monotonic(),
            )
        self._directory.sync()
        keeper.attend()
        left = f"{self._backlog.size:,} characters from the text socket"
        try:
            self._spool()
        except StorageError as error:
            raise StorageError(f"{error}; up to {left} are lost") from None
        if self._backlog.texts:
            log.info(f"{left} are kept for the next start")

    def _close_inlet(self) -> None:
        """Take in what is on its way, since its senders will not send it again."""
        inlet, self._inlet, deadline = self._inlet, None, time.monotonic() + _LAST_CALL
        if inlet:
            heard = time.monotonic()
            while time.monotonic() < min(deadline, heard + _QUIET):
                self._gate.attend(inlet.note_departures)
                if inlet.read(_LAST_TEXT):
                    heard = time.monotonic()
                else:
                    time.sleep(0.002)
            inlet.finish()

    def _spool(self) -> None:
        self._directory.sync()
        masks = self._options.policy.masks
        texts = self._backlog.masked(masks)
        self._directory.write_spool(self._learner.totals.piped, texts, bool(masks))

    def _stats(self) -> Reply:
        learner, settings = self._learner, self._learner.engine.settings
        return {
            "release": __version__,
            "uptime": time.monotonic() - self._began,
            "endpoints": self.endpoints,
            "settings": {
                "experts": settings.experts,
                "order": settings.order,
                "recipes": settings.recipes,
                "seed": settings.seed,
                "pretokenized": settings.pretokenized,
                "closed_vocabulary": settings.vocabulary is not None,
                "memory": settings.memory or None,
                "half_life": settings.half_life or None,
                "arpa": settings.arpa,
            },
            "device": learner.engine.device,
            "device_reason": self._crew.device_reason or None,
            "tokens": learner.totals.tokens,
            "bytes": learner.totals.bytes,
            "vocabulary": len(learner.engine.vocabulary) - 1,
            "ngrams": len(learner.engine.table or ()),
            "streams": len(learner.streams),
            "records": learner.totals.records,
            "snapshot": self._keeper.snapshot,
            "waiting": self._scheduler.queued + self._backlog.size,
            "disk_error": self._keeper.failure or None,
            "text_errors": self._backlog.problems,
            "dropped_replies": self._desk.dropped,
            "workers": self._crew.status(),
            "since_start": self._service.tally.figures(),
        }
