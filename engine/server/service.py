"""A server's main loop: recover, serve, and stop without losing anything."""

import gc
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Protocol

from foreword import __version__
from foreword.engine.config.loader import Flags
from foreword.engine.config.settings import Settings
from foreword.engine.core.checkpoint import open_learner, save_learner
from foreword.engine.core.supervisor import Supervisor
from foreword.engine.logwatch.counters import Counters
from foreword.engine.server.alerts import Alerts
from foreword.engine.server.backlog import Backlog
from foreword.engine.server.draft_handlers import DraftHandlers
from foreword.engine.server.events import Events
from foreword.engine.server.handlers import Handlers
from foreword.engine.server.open_streams import Policy
from foreword.engine.server.persistence import Persistence
from foreword.engine.server.profile_access import Grants
from foreword.engine.server.publisher import Publisher
from foreword.engine.server.request_socket import MAX_QUEUED, Ticket
from foreword.engine.server.scheduler import STOPPING, Scheduler
from foreword.engine.server.suggest_handlers import SuggestHandlers
from foreword.engine.storage.directory import Directory, Stored
from foreword.protocol.api import Reply
from foreword.protocol.errors import Refused
from foreword.workers import heap

DRAIN = 20.0
"""Seconds for which a stopping server goes on learning what it has received."""
GRACE = 30.0
"""Seconds more for the snapshot, after which the next start replays the log instead."""
_IDLE = 1.0

log = logging.getLogger("foreword")


class Port(Protocol):
    """Where a server's work comes from: a `Front` of its own, or its link to a cluster's."""

    signals: int
    backlog: Backlog
    counters: Counters

    @property
    def events(self) -> Publisher: ...
    @property
    def alerts(self) -> Publisher | None: ...
    @property
    def grants(self) -> Grants: ...
    def wait(self, others: Sequence[Any], seconds: float, room: int) -> list[Ticket]: ...
    def stats(self) -> Reply: ...


class StopNow(Exception):
    """A signal arrived during recovery."""


def watch_log(alerts: Alerts, stored: Stored, waiting: Callable[[], None]) -> None:
    """Have the watchers read whatever of the log they have not."""
    for number, record in enumerate(stored.records, stored.number + 1):
        waiting()
        alerts.take(record, number, recovering=True)
    alerts.save()


class Service:
    """Owns a learner and its directory, and answers the requests that come through a port.

    `state` is where profiles and alerts are kept.
    """

    def __init__(
        self,
        port: Port,
        directory: Directory,
        state: Path,
        supervisor: Supervisor,
        stack: ExitStack,
    ) -> None:
        self._port, self._directory, self._state = port, directory, state
        self._supervisor, self._stack = stack.enter_context(closing(supervisor)), stack
        self._alerts = None
        if port.alerts:
            self._alerts = stack.enter_context(closing(Alerts(port.alerts, state, port.counters)))
        self._stopping, self._trim_at = False, 0.0
        self._bells: list[Any] = [*supervisor.sockets]
        """What to wait for, besides the port."""

    def recover(
        self,
        stored: Stored | None,
        settings: Settings,
        flags: Flags | None,
        policy: Policy,
        snapshot_every: int,
    ) -> None:
        port, directory, alerts = self._port, self._directory, self._alerts
        if alerts and stored:
            watch_log(alerts, stored, self._check_signals)
        self.learner = learner = open_learner(
            settings, stored, self._supervisor, self._check_signals, flags
        )
        snapshot = stored.number if stored else 0
        if learner.totals.records != (stored.reach if stored else None):
            save_learner(learner, directory)
            snapshot = learner.totals.records
        for context in (), learner.engine.alphabet.words[1:2]:  # This loads the kernels.
            learner.empty.tokens.predict(1, context).result()
        if not settings.vocab_size:
            learner.engine.vocabulary.encode(["\0 "], learn=False)  # This readies the speller.
        persistence = Persistence(directory, learner, snapshot, snapshot_every)
        self.persistence = self._stack.enter_context(closing(persistence))
        if alerts:
            alerts.warm_up()
            persistence.before_snapshot = alerts.save
        self.handlers = Handlers(learner, persistence, Events(port.events), alerts, policy)
        suggest = SuggestHandlers(learner, self._state, lambda: port.grants)
        self._suggest_handlers = self._stack.enter_context(closing(suggest))
        self.scheduler = Scheduler(
            learner, self._supervisor, self.handlers, persistence, port.backlog, suggest
        )
        self._drafts = self._stack.enter_context(closing(DraftHandlers(settings, self._state)))
        self._bells += persistence.bell, suggest.bell, self._drafts.bell
        if self._supervisor.device_reason:
            log.info(f"no GPU is used: {self._supervisor.device_reason}")
        if lost := sum(s.withheld for name, s in learner.streams.items() if self.owns(name)):
            log.warning(f"unfinished lines whose ends a mask held back, and are lost: {lost:,}")
        gc.freeze()  # Or each full collection would pause for all of the libraries' objects.

    def owns(self, stream: str) -> bool:
        """Say whether a stream's text is sent to this server."""
        return True

    def _check_signals(self) -> None:
        if self._port.signals:
            raise StopNow

    def serve_until(self, finished: Callable[[], bool], seconds: float = math.inf) -> bool:
        """Serve until `finished()`. Return False if time ran out or a second signal came."""
        deadline, pause, engine = time.monotonic() + seconds, 0.0, self.learner.engine
        while not finished():
            if self._port.signals > 1 or time.monotonic() > deadline:
                return False
            room = MAX_QUEUED - self.scheduler.queued - self._drafts.queued
            for ticket in self._port.wait(self._bells, pause, room):
                self._dispatch(ticket)
            self._drafts.attend()
            engine.pump()
            pause = self._work()
            # The experts in this process have answered already, and that may make room.
            if engine.pump():
                pause = 0
            self.persistence.attend(self.scheduler.requests)
            if self._alerts:
                self._alerts.attend()
            self._trim_heap_if_idle()
        return True

    def _work(self) -> float:
        """Do what is due, and return the seconds until more is."""
        return self.scheduler.work()

    def _trim_heap_if_idle(self) -> None:
        now = time.monotonic()
        if not (self.scheduler.idle and self.persistence.idle) or self.handlers.predicting:
            self._trim_at = now + _IDLE
        elif now > self._trim_at:
            heap.trim()
            self._trim_at = math.inf

    def _dispatch(self, ticket: Ticket) -> None:
        if ticket.call.op == "stats":
            ticket.answer(self.stats())
        elif ticket.call.op == "alerts":
            none = Refused("bad_request", "this server was started without --alerts")
            ticket.answer(self._alerts.recent(ticket.call.seq) if self._alerts else none)
        elif self._stopping and ticket.call.op != "predict":
            ticket.answer(STOPPING)
        elif ticket.call.op == "draft":
            self._drafts.add(ticket)
        else:
            self.scheduler.add(ticket)

    def drain(self, seconds: float = DRAIN) -> None:
        """Take no more requests, and answer those that wait for up to so many seconds."""
        self._stopping, scheduler = True, self.scheduler
        others = self._suggest_handlers, self._drafts
        self.serve_until(lambda: scheduler.idle and not any(e.queued for e in others), seconds)
        scheduler.refuse_waiting(STOPPING)

    def finish(self) -> None:
        """Start no more jobs, write a last snapshot, and acknowledge all that is on disk."""
        scheduler, persistence, learner = self.scheduler, self.persistence, self.learner
        scheduler.winding_up = True
        deadline = time.monotonic() + GRACE
        if self.serve_until(lambda: scheduler.between_jobs and persistence.idle, GRACE):
            learner.engine.flush()
            if persistence.snapshot != learner.totals.records:
                persistence.take_snapshot(lambda _: None)  # It reports a failure by itself.
            self.serve_until(
                lambda: persistence.idle and not learner.engine.in_flight,
                deadline - time.monotonic(),
            )
        self._directory.sync()
        persistence.attend()

    def stats(self) -> Reply:
        learner, settings = self.learner, self.learner.engine.settings
        return {
            "release": __version__,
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
            "snapshot": self.persistence.snapshot,
            "waiting": self.scheduler.queued + self._port.backlog.size,
            "disk_error": self.persistence.failure or None,
            "workers": self._supervisor.status(),
            "since_start": self.handlers.totals.figures(),
        } | self._port.stats()
