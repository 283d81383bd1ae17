"""The server's main loop: start, recover, serve, and stop without losing anything."""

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
from foreword.engine.config.budget import default_memory
from foreword.engine.config.loader import Flags
from foreword.engine.config.settings import BYTES
from foreword.engine.core.checkpoint import open_learner, save_learner, settings_for
from foreword.engine.core.migrations import migrate_spool
from foreword.engine.core.supervisor import Supervisor
from foreword.engine.server.access import Access, AccessControl
from foreword.engine.server.alerts import Alerts
from foreword.engine.server.backlog import MAX_BACKLOG, Backlog
from foreword.engine.server.events import Events
from foreword.engine.server.handlers import Handlers, Policy
from foreword.engine.server.machine import available_memory
from foreword.engine.server.metrics import Metrics
from foreword.engine.server.persistence import Persistence
from foreword.engine.server.request_socket import MAX_QUEUED, RequestSocket, Ticket
from foreword.engine.server.scheduler import STOPPING, Scheduler
from foreword.engine.server.suggest_handlers import SuggestHandlers
from foreword.engine.server.text_socket import TextSocket
from foreword.engine.storage.directory import Directory
from foreword.protocol.api import Reply
from foreword.protocol.errors import InputError, Refused, StorageError
from foreword.workers import heap

DRAIN = 20.0
"""Seconds for which a stopping server goes on learning what it has received."""
GRACE = 30.0
"""Seconds more for the snapshot, after which the next start replays the log instead."""
_CLOSING_SECONDS, _CLOSING_SILENCE, _CLOSING_BACKLOG = 3.0, 0.25, 64 << 20
_TICK, _IDLE = 0.1, 1.0

log = logging.getLogger("foreword")


@dataclass(frozen=True)
class Options:
    """The settings of `foreword serve`."""

    state: Path
    bind: str
    events: str
    alerts: str | None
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
    """A signal arrived during recovery."""


def serve(options: Options, announce: Callable[[dict[str, str]], None]) -> None:
    """Run a server until SIGTERM or Ctrl-C. Once it is ready, pass its endpoints to `announce`."""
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
    """Raise the limit on open files, as 1,024 clients would use up the usual one."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Server:
    """Owns the sockets, the learner and the state directory, and runs the request loop."""

    def __init__(self, options: Options, stack: ExitStack) -> None:
        self._options, self._stack = options, stack
        self._signals = 0
        self._began = time.monotonic()
        for number in signal.SIGINT, signal.SIGTERM:
            stack.callback(signal.signal, number, signal.signal(number, self._signalled))
        self._directory = stack.enter_context(Directory(options.state))
        self._access_control = access_control = AccessControl(options.access, stack)
        self.endpoints = access_control.endpoints
        self._request_socket = RequestSocket(access_control, options.bind)
        self._backlog = Backlog()
        self._events = Events(access_control, options.events)
        self._alerts = None
        if options.alerts is not None:
            alerts = Alerts(access_control, options.alerts, options.state)
            self._alerts = stack.enter_context(closing(alerts))
        self._text_socket = (
            TextSocket(access_control, options.text, options.by_message, self._backlog)
            if options.text
            else None
        )
        worker_socket = None
        if options.workers:
            worker_socket = access_control.listen("workers", zmq.ROUTER, options.workers, sndhwm=0)
        supervisor = Supervisor(options.device, options.worker_timeout, worker_socket)
        self._supervisor = stack.enter_context(closing(supervisor))
        self._metrics = None
        if options.metrics is not None:
            self._metrics = stack.enter_context(
                closing(Metrics(options.metrics, self._alerts.counters if self._alerts else None))
            )
            self.endpoints["metrics"] = self._metrics.endpoint
        self._early_tickets: list[Ticket] = []
        self._stopping, self._trim_at = False, 0.0

    def _signalled(self, *_: object) -> None:
        self._signals += 1

    def recover(self) -> None:
        options, directory = self._options, self._directory
        stored = directory.recover()
        flags = options.flags
        if not (stored or "memory" in flags.config):
            flags = flags.defaulting(memory=default_memory(available_memory()))
        settings = settings_for(flags, stored, options.state)
        if settings.vocab_size and (
            self._alerts or (options.text and settings.vocab_size != BYTES)
        ):
            flag = "--alerts" if self._alerts else "--text"
            raise InputError(f"{flag} is for text, and this model reads token ids")
        records = stored.reach if stored else None
        if self._alerts and stored:
            for number, record in enumerate(stored.records, stored.number + 1):
                self._check_signals()
                self._alerts.take(record, number, recovering=True)
            self._alerts.save()
        self._learner = learner = open_learner(
            settings, stored, self._supervisor, self._check_signals, flags
        )
        snapshot = stored.number if stored else 0
        if learner.totals.records != records:
            save_learner(learner, directory)
            snapshot = learner.totals.records
        if spool := directory.read_spool():
            self._backlog.restore(migrate_spool(spool), learner.totals.piped)
        for context in (), learner.engine.alphabet.words[1:2]:  # This loads the kernels.
            learner.empty.tokens.predict(1, context).result()
        if not settings.vocab_size:
            learner.engine.vocabulary.encode(["\0 "], learn=False)  # This readies the speller.
        persistence = Persistence(directory, learner, snapshot, options.snapshot_every)
        self._persistence = self._stack.enter_context(closing(persistence))
        if self._alerts:
            self._alerts.warm_up()
            persistence.before_snapshot = self._alerts.save
        self._handlers = Handlers(learner, persistence, self._events, self._alerts, options.policy)
        suggest = SuggestHandlers(learner, options.state, lambda: self._access_control.grants)
        self._suggest_handlers = self._stack.enter_context(closing(suggest))
        self._scheduler = Scheduler(
            learner, self._supervisor, self._handlers, persistence, self._backlog, suggest
        )
        if self._supervisor.device_reason:
            log.info(f"no GPU is used: {self._supervisor.device_reason}")
        if not (settings.memory or "memory" in flags.given):
            log.info("this state has no limit on its memory: --memory SIZE gives it one")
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
        """Answer pings from a thread, so that clients wait through a slow start."""
        over = threading.Event()

        def answer() -> None:
            while not over.wait(0.02):
                self._admit()
                if sum(ticket.size for ticket in self._early_tickets) < MAX_QUEUED:
                    self._early_tickets += self._request_socket.tickets()

        (thread := threading.Thread(target=answer)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def _admit(self) -> None:
        before_each = self._text_socket.note_departures if self._text_socket else lambda: None
        self._access_control.attend(before_each)

    def run(self) -> None:
        self._access_control.text_welcome = True
        self._admit()
        while self._early_tickets:
            self._dispatch(self._early_tickets.pop(0))
        self._serve_until(lambda: self._signals > 0)
        self._stop()

    def _serve_until(self, finished: Callable[[], bool], seconds: float = math.inf) -> bool:
        """Serve until `finished()`. Return False if time ran out or a second signal came."""
        deadline, pause = time.monotonic() + seconds, 0.0
        while not finished():
            if self._signals > 1 or time.monotonic() > deadline:
                return False
            tick = _TICK / 20 if self._request_socket.unread else _TICK
            self._poll_sockets(math.ceil(1000 * min(pause, tick)))
            engine = self._learner.engine
            engine.pump()
            pause = self._scheduler.work()
            # The experts in this process have answered already, and that may make room.
            if engine.pump():
                pause = 0
            self._persistence.attend(self._scheduler.requests)
            if self._alerts:
                self._alerts.attend()
            self._trim_heap_if_idle()
        return True

    def _trim_heap_if_idle(self) -> None:
        now = time.monotonic()
        if not (self._scheduler.idle and self._persistence.idle) or self._handlers.predicting:
            self._trim_at = now + _IDLE
        elif now > self._trim_at:
            heap.trim()
            self._trim_at = math.inf

    def _poll_sockets(self, timeout_ms: int) -> None:
        request_socket, text_socket = self._request_socket, self._text_socket
        wanted: list[Any] = [
            self._access_control.socket,
            self._events.socket,
            self._persistence.bell,
            self._suggest_handlers.bell,
            *self._supervisor.sockets,
        ]
        if self._scheduler.queued < MAX_QUEUED:
            wanted.append(request_socket.socket)
        if text_socket:
            wanted.append(text_socket.monitor.socket)
            if self._backlog.size < MAX_BACKLOG:
                wanted.append(text_socket.socket)
        ready = dict(zmq.zmq_poll([(each, zmq.POLLIN) for each in wanted], timeout_ms))
        if self._access_control.socket in ready:
            self._admit()
        if self._events.socket in ready:
            self._events.attend()
        if text_socket:
            text_socket.read()
        if request_socket.socket in ready:
            for ticket in request_socket.tickets():
                self._dispatch(ticket)
                if self._scheduler.queued >= MAX_QUEUED:
                    break
        request_socket.retry()

    def _dispatch(self, ticket: Ticket) -> None:
        ticket = self._metrics.timed(ticket) if self._metrics else ticket
        if ticket.call.op == "stats":
            ticket.answer(self._stats())
        elif ticket.call.op == "alerts":
            none = Refused("bad_request", "this server was started without --alerts")
            ticket.answer(self._alerts.recent(ticket.call.seq) if self._alerts else none)
        elif self._stopping and ticket.call.op != "predict":
            ticket.answer(STOPPING)
        else:
            self._scheduler.add(ticket)

    def _stop(self) -> None:
        log.info("stopping; a second signal skips the snapshot")
        self._stopping = True
        scheduler, persistence = self._scheduler, self._persistence
        self._close_text_socket()
        with suppress(StorageError):
            self._spool()  # First, in case whoever sent the signal does not wait.
        self._serve_until(lambda: scheduler.idle and not self._suggest_handlers.queued, DRAIN)
        scheduler.winding_up = True
        scheduler.refuse_waiting(STOPPING)
        deadline = time.monotonic() + GRACE
        if self._serve_until(lambda: scheduler.between_jobs and persistence.idle, GRACE):
            self._learner.engine.flush()
            if persistence.snapshot != self._learner.totals.records:
                persistence.take_snapshot(lambda _: None)  # It reports a failure by itself.
            self._serve_until(
                lambda: persistence.idle and not self._learner.engine.in_flight,
                deadline - time.monotonic(),
            )
        self._directory.sync()
        persistence.attend()
        left = f"{self._backlog.size:,} characters from the text socket"
        try:
            self._spool()
        except StorageError as error:
            raise StorageError(f"{error}; up to {left} are lost") from None
        if self._backlog.texts:
            log.info(f"{left} are kept for the next start")

    def _close_text_socket(self) -> None:
        """Read the text still in transit, which will not be sent again, and close the socket."""
        text_socket, self._text_socket = self._text_socket, None
        deadline = time.monotonic() + _CLOSING_SECONDS
        if text_socket:
            heard = time.monotonic()
            while time.monotonic() < min(deadline, heard + _CLOSING_SILENCE):
                self._access_control.attend(text_socket.note_departures)
                if text_socket.read(_CLOSING_BACKLOG):
                    heard = time.monotonic()
                else:
                    time.sleep(0.002)
            text_socket.finish()

    def _spool(self) -> None:
        self._directory.sync()
        masks = self._learner.masks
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
                "vocab_size": settings.vocab_size,
                "tokenizer": settings.tokenizer,
                "preset": settings.preset,
                "masks": len(learner.masks.patterns),
            },
            "device": learner.engine.device,
            "device_reason": self._supervisor.device_reason or None,
            "tokens": learner.totals.tokens,
            "bytes": learner.totals.bytes,
            "vocabulary": settings.vocab_size or len(learner.engine.alphabet) - 1,
            "ngrams": len(learner.engine.experts.table or ()),
            "streams": len(learner.streams),
            "records": learner.totals.records,
            "snapshot": self._persistence.snapshot,
            "waiting": self._scheduler.queued + self._backlog.size,
            "disk_error": self._persistence.failure or None,
            "text_errors": self._backlog.problems,
            "dropped_replies": self._request_socket.dropped,
            "workers": self._supervisor.status(),
            "since_start": self._handlers.totals.figures(),
        }
