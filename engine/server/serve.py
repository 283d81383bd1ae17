"""`foreword serve`: one service behind a front of its own."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import zmq

from foreword.engine.config.budget import default_memory
from foreword.engine.config.loader import Flags
from foreword.engine.config.settings import Settings
from foreword.engine.core.checkpoint import settings_for
from foreword.engine.core.migrations import migrate_spool
from foreword.engine.core.supervisor import Supervisor
from foreword.engine.server.backlog import Backlog
from foreword.engine.server.front import Front, Sockets
from foreword.engine.server.machine import available_memory
from foreword.engine.server.open_streams import Policy
from foreword.engine.server.service import Service, StopNow
from foreword.engine.storage.directory import Directory, Stored
from foreword.engine.storage.spool import read_spool, write_spool
from foreword.protocol.errors import StorageError
from foreword.protocol.lines import Masks

STOP_NOTICE = "stopping; a second signal skips the snapshot"

Announce = Callable[[dict[str, str]], None]

log = logging.getLogger("foreword")


@dataclass(frozen=True)
class Options:
    """The settings of `foreword serve`."""

    state: Path
    sockets: Sockets
    flags: Flags
    device: str
    policy: Policy
    worker_timeout: float
    snapshot_every: int

    def settings(self, stored: Stored | None, sharers: int = 1) -> Settings:
        """Return the model's settings. A new one's memory is one of so many equal shares."""
        flags = self.flags
        if not (stored or "memory" in flags.config):
            flags = flags.defaulting(memory=default_memory(available_memory() // sharers))
        self.sockets.check_model(settings := settings_for(flags, stored, self.state))
        if not (settings.memory or "memory" in flags.given):
            log.info("this state has no limit on its memory: --memory SIZE gives it one")
        return settings


def serve(options: Options, workers: str | None, announce: Announce) -> None:
    """Run a server until SIGTERM or Ctrl-C. Once it is ready, pass its endpoints to `announce`."""
    with ExitStack() as stack, suppress(StopNow):
        directory = stack.enter_context(Directory(state := options.state))
        front, worker_socket = Front(options.sockets, stack), None
        if workers:
            worker_socket = front.access_control.listen("workers", zmq.ROUTER, workers, sndhwm=0)
        supervisor = Supervisor(options.device, options.worker_timeout, worker_socket)
        service = Service(front, directory, state, supervisor, stack)
        with front.starting():
            settings = options.settings(stored := directory.recover())
            service.recover(stored, settings, options.flags, options.policy, options.snapshot_every)
            totals, masks = service.learner.totals, service.learner.masks
            if spool := read_spool(state):
                front.backlog.restore(migrate_spool(spool), totals.piped, service.learner.producers)
            if front.metrics:
                front.metrics.stats = service.stats
        announce(front.endpoints)
        service.serve_until(lambda: front.signals > 0)

        log.info(STOP_NOTICE)
        front.close_text_socket()
        with suppress(StorageError):  # First, in case whoever sent the signal does not wait.
            directory.sync()
            write_spool(state, totals.piped, front.backlog.masked(masks), bool(masks))
        service.drain()
        service.finish()
        keep_backlog(state, totals.piped, front.backlog, masks)


def keep_backlog(
    state: Path,
    piped: int,
    backlog: Backlog,
    masks: Masks,
    receipts: Sequence[tuple[str, int]] = (),
) -> None:
    """Spool what a stop has left of the text socket's text, and say so."""
    left = f"{backlog.size:,} characters from the text socket"
    try:
        write_spool(state, piped, backlog.masked(masks), bool(masks), receipts)
    except StorageError as error:
        raise StorageError(f"{error}; up to {left} are lost") from None
    if backlog.texts:
        log.info(f"{left} are kept for the next start")
