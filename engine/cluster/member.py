"""One server of a cluster: a `Service` that also shares its text and its weights."""

import os
import socket
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgpack

from foreword import __version__
from foreword.engine.cluster.averaging import Averaging, Exchange
from foreword.engine.cluster.hearing import Fetch, Hearing
from foreword.engine.cluster.messages import UNLIMITED, Joined, Plan, Ready, Stopped
from foreword.engine.cluster.outbox import MAX_OUTBOX, Outbox
from foreword.engine.cluster.placement import server_of
from foreword.engine.cluster.uplink import Uplink
from foreword.engine.core.checkpoint import settings_of
from foreword.engine.core.supervisor import Supervisor
from foreword.engine.server.background import Background
from foreword.engine.server.service import Service, StopNow
from foreword.engine.storage import servers
from foreword.engine.storage.directory import Directory, InUse, holds_state
from foreword.engine.storage.log import Record
from foreword.protocol.api import Reply
from foreword.protocol.errors import InputError, Refused, StorageError

_LAST_WORDS = 10.0
"""Seconds for which a stopping server waits for the others' last records, or for the averager."""
_BEHIND = Refused("unavailable", "another server has been away for too long: try again")


def run_member(plan: Plan, server: int, outbox: Outbox, fetch: Fetch, exchange: Exchange) -> Uplink:
    """Serve until the router says to stop. Return the link, which has yet to deliver."""
    state = Path(os.fsdecode(plan.state))
    if plan.release != __version__:
        raise InputError(f"its node has release {__version__} of Foreword, not {plan.release}")
    if not ((folder := servers.folder_of(state, server)).is_dir() and holds_state(folder)):
        raise StorageError(f"{folder}: is not on {socket.gethostname()}: all nodes must share it")
    with ExitStack() as stack, suppress(StopNow):
        directory = stack.enter_context(_locked(folder))
        (uplink := Uplink(plan, server)).tell(Joined(server, os.getpid(), socket.gethostname()))
        member = Member(plan, server, uplink, directory, stack)
        member.start(outbox, fetch, exchange)
        member.serve_until(lambda: uplink.signals > 0)
        member.stop()
    uplink.tell(Stopped())
    return uplink


def _locked(folder: Path) -> Directory:
    """Wait for a folder. The process that this one replaces may not have gone yet."""
    while True:
        with suppress(InUse):
            return Directory(folder)
        time.sleep(0.1)


class Member(Service):
    def __init__(
        self, plan: Plan, server: int, uplink: Uplink, directory: Directory, stack: ExitStack
    ) -> None:
        supervisor = Supervisor(plan.device, plan.worker_timeout)
        super().__init__(uplink, directory, Path(os.fsdecode(plan.state)), supervisor, stack)
        self._plan, self._server, self._uplink = plan, server, uplink
        self._background = Background(plan.servers, "foreword exchanges")
        self._bells.append(self._background.bell)
        self._unsynced = deque[int]()
        """The places in the log of its own records that are not on disk yet."""

    def owns(self, stream: str) -> bool:
        return server_of(stream, self._plan.servers) == self._server

    def _check_signals(self) -> None:
        self._uplink.wait((), 0, 0)
        super()._check_signals()

    def start(self, outbox: Outbox, fetch: Fetch, exchange: Exchange) -> None:
        """Recover, and tell the router."""
        plan, server, directory = self._plan, self._server, self._directory
        stored = directory.recover_own()
        assert stored
        self.recover(stored, settings_of(stored), None, UNLIMITED, plan.snapshot_every)
        others = [each for each in range(1, plan.servers + 1) if each != server]
        self._outbox, self._hearing = outbox, Hearing(self, others, fetch, self._background)
        self._averaging = Averaging(self, server, plan.servers, exchange, self._background)
        self._uplink.heard = self._hearing.count
        outbox.open(others, self._own_records(), self._hearing.count(server))
        self.handlers.log = self._log
        for source in (self._averaging.job, self._hearing.job) if others else ():
            self.scheduler.add_source(source)
        learner, stats = self.learner, msgpack.packb(self.stats())
        kept = learner.producers.save(), [*learner.masks.sources], learner.totals.piped
        self._uplink.tell(Ready([*filter(self.owns, learner.streams)], *kept, stats))

    def _own_records(self) -> list[tuple[int, bytes]]:
        """Return the latest records that it accepted, as far back as its logs have them all."""
        kept, serial = list[tuple[int, bytes]](), 0
        for place, record in servers.logged(self._directory.folder):
            if record.server == self._server and not record.overheard:
                if record.serial != serial + 1:
                    kept.clear()
                kept.append((place, record.pack()))
                serial = record.serial
        return kept if serial == self._hearing.count(self._server) else []

    def _log(self, record: Record) -> Record:
        if self._outbox.size > MAX_OUTBOX:
            raise _BEHIND
        serial, place = self._hearing.count(self._server) + 1, self.learner.totals.records
        record = self.handlers.append(replace(record, server=self._server, serial=serial))
        self._unsynced.append(place)
        self.persistence.when_durable(partial(self._offer, record))
        return record

    def _offer(self, record: Record) -> None:
        self._outbox.add(self._unsynced.popleft(), record.pack())

    def _work(self) -> float:
        self._background.attend()
        # A snapshot that this starts must leave the logs that have any record still to be fetched.
        unsynced = self._unsynced[0] if self._unsynced else self.learner.totals.records
        self._directory.needed_from = min(self._outbox.needed_from, unsynced)
        pause = super()._work()
        self._hearing.attend()
        return pause

    def stop(self) -> None:
        """Take the others' last records and progress, so that the last snapshot has all."""
        self.drain(0)  # The router has waited already.
        self._exchange_now()
        self.persistence.when_durable(self._outbox.close)
        self.serve_until(lambda: self._hearing.has_all_of(self._uplink.running), _LAST_WORDS)
        self._exchange_now()  # Each of the others gave its progress before its last record.
        self.finish()

    def _exchange_now(self) -> None:
        if self._plan.servers > 1:
            self._averaging.hurry()
            self.serve_until(self._averaging.is_settled, _LAST_WORDS)

    def stats(self) -> Reply:
        return super().stats() | {
            "servers": self.learner.totals.servers,
            "since_start": self.handlers.totals.sums(),
            "exchanged": {"text": self._hearing.bytes, "weights": self._averaging.bytes},
        }
