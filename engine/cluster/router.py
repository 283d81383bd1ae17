"""The cluster's one endpoint: takes each request to the server that has its stream or profile."""

import logging
import math
import queue
import secrets
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgpack
from msgspec import structs

from foreword.engine.cluster.downlinks import Downlink, Downlinks
from foreword.engine.cluster.messages import Ready
from foreword.engine.cluster.piped import Piped
from foreword.engine.cluster.placement import MAX_SERVERS, server_of
from foreword.engine.cluster.sequencer import Sequencer
from foreword.engine.cluster.stats import PATIENCE, Stats
from foreword.engine.server.draft_handlers import tenant_of
from foreword.engine.server.front import TICK, Front
from foreword.engine.server.open_streams import OpenStreams
from foreword.engine.server.request_socket import OVERHEAD, Ticket
from foreword.engine.server.scheduler import STOPPING
from foreword.engine.server.serve import STOP_NOTICE, Options
from foreword.engine.server.service import DRAIN, GRACE, StopNow
from foreword.protocol.api import TYPING, Call, Reply
from foreword.protocol.errors import Refused, StorageError
from foreword.protocol.lines import Masks

_HURRIED = 2.0
"""Seconds that the servers get after a second signal."""

log = logging.getLogger("foreword")


class Router:
    """Keeps what only the whole cluster can know: its open streams, and its producers' order.

    `check` is called now and then, and raises if a server has failed for good.
    """

    def __init__(
        self, options: Options, front: Front, links: Downlinks, check: Callable[[], None]
    ) -> None:
        self._options, self._front, self._links, self._check = options, front, links, check
        self._sequencer, self._stats = Sequencer(), Stats(front, links)
        self._streams = OpenStreams(options.policy, ())
        self._first: dict[int, Ready] = {}
        self._scrapes = queue.SimpleQueue[Future[Reply]]()
        self._stopping = False
        links.on_ready = self._server_ready

    def _server_ready(self, server: Downlink, ready: Ready) -> None:
        self._stats.started(server, msgpack.unpackb(ready.stats))
        if server.number not in self._first:
            self._sequencer.accepted.include(ready.producers)
            for name in ready.streams:
                self._streams.use(name)
            self._first[server.number] = structs.replace(ready, producers={}, streams=[])

    def start(self) -> None:
        """Wait for every server, since any may know of a producer's last request."""
        while len(self._first) < len(self._links.servers):
            if self._front.signals:
                raise StopNow
            self._check()
            self._links.socket.poll(round(1000 * TICK))
            self._links.attend()
        first, feed = self._first[1], partial(self._write, limited=False)
        kept = self._options.state, first.piped, Masks(first.masks), self._sequencer.accepted
        self._piped = Piped(self._front.backlog, feed, *kept)
        if self._front.metrics:
            self._front.metrics.stats = self._scrape

    def _scrape(self) -> Reply:
        """Return the stats, to a thread of the metrics' HTTP server."""
        self._scrapes.put(future := Future[Reply]())
        return future.result(5 * PATIENCE)

    def run(self) -> None:
        """Serve until a signal, and then stop."""
        front, links = self._front, self._links
        self._serve_until(lambda: front.signals > 0)
        log.info(STOP_NOTICE)
        self._stopping = True
        front.close_text_socket()
        with suppress(StorageError):  # First, in case whoever sent the signal does not wait.
            self._piped.spool()
        self._serve_until(self._drained, DRAIN)
        links.stop(1)
        if not self._serve_until(lambda: links.stopped, 2 * GRACE):
            links.stop(2)
            self._serve_until(lambda: links.stopped, _HURRIED, math.inf)
        self._piped.spool(last=True)

    def _drained(self) -> bool:
        servers = self._links.servers
        working = [each for each in servers if each.state == "ready"]
        return not any(e.pending for e in working) and (self._piped.idle or working != servers)

    def _serve_until(
        self, finished: Callable[[], bool], seconds: float = math.inf, signals: float = 1
    ) -> bool:
        """Serve until `finished()`. Return False if time ran out, or there are more `signals`."""
        front, links, deadline = self._front, self._links, time.monotonic() + seconds
        while not finished():
            if front.signals > signals or time.monotonic() > deadline:
                return False
            self._check()
            tickets = front.wait([links.socket], TICK, links.room)
            links.attend()  # First, so that a new client's grants and topics go ahead of its calls.
            for ticket in tickets:
                self._dispatch(ticket)
            self._piped.attend(self._streams)
            while not self._stopping and (idle := self._streams.idle()):
                self._write(Ticket(Call("close", idle), b"idle", OVERHEAD, lambda _: None))
            while not self._scrapes.empty():
                self._stats.ask(self._scrapes.get().set_result)
            self._stats.attend()
        return True

    def _dispatch(self, ticket: Ticket) -> None:
        call, links = ticket.call, self._links
        if call.op == "stats":
            self._stats.ask(ticket.answer)
        elif call.op == "alerts":
            links.ask(1, ticket)
        elif self._stopping and call.op != "predict":
            ticket.answer(STOPPING)
        elif call.op == "snapshot":
            self._snapshot(ticket)
        elif call.op == "draft":
            links.ask(server_of(tenant_of(ticket), len(links.servers)), ticket)
        elif call.op in TYPING:
            if call.op == "learn" and not call.producer:  # So that it is safe to send again.
                call = structs.replace(call, producer=secrets.token_urlsafe(9), seq=1)
            links.ask(server_of(call.profile, len(links.servers)), replace(ticket, call=call))
        elif call.op in ("feed", "close") and not call.cursor:
            self._write(ticket)
        else:
            self._read(ticket)

    def _read(self, ticket: Ticket) -> None:
        """Pass on a call for a stream or a cursor. A client's cursor names its server too."""
        call, servers = ticket.call, len(self._links.servers)
        server = server_of(call.stream, servers)
        if call.cursor:
            own, place = divmod(call.cursor, MAX_SERVERS)
            known = own and place < servers  # Or else any server will say that it has expired.
            server, call = (
                place % servers + 1,
                structs.replace(call, cursor=own if known else 2**53),
            )

        def answer(result: Reply | Refused) -> None:
            if not isinstance(result, Refused) and result.get("cursor"):
                result["cursor"] = result["cursor"] * MAX_SERVERS + server - 1
            ticket.answer(result)

        self._links.ask(server, replace(ticket, call=call, answer=answer))

    def _write(self, ticket: Ticket, limited: bool = True) -> None:
        """Pass on a feed or a close. Unless it is `limited`, it may open one stream too many."""
        sequencer, streams, name = self._sequencer, self._streams, ticket.call.stream
        server, was_open = server_of(name, len(self._links.servers)), name in streams
        apply = streams.drop if ticket.call.op == "close" else streams.use
        try:
            call = (sequencer.admit if ticket.call.producer else sequencer.numbered)(
                ticket.call, server
            )
        except Refused as error:
            return ticket.answer(error)

        def answer(result: Reply | Refused) -> None:
            if ticket.call.producer:
                sequencer.settle(call, server, not isinstance(result, Refused))
            if isinstance(result, Refused):
                (streams.use if was_open else streams.drop)(name)
                if not ticket.call.producer:
                    sequencer.renumber(server)
            elif not result["duplicate"]:
                apply(name)
            elif not ticket.call.producer:  # The router sent it twice, not the client.
                result["duplicate"] = False
            ticket.answer(result)

        if not call.repeated:
            try:
                if limited and call.op == "feed":
                    streams.check_room_for(name)
            except Refused as error:
                return answer(error)
            apply(name)
        self._links.ask(server, replace(ticket, call=call, answer=answer))

    def _snapshot(self, ticket: Ticket) -> None:
        """Have every server write one. The first goes last, so that its own has all the text."""
        others, results = self._links.servers[1:], list[Reply | Refused]()

        def answered(*result: Reply | Refused) -> None:
            results.extend(result)
            if len(results) < len(others):
                return
            if refusals := [each for each in results if isinstance(each, Refused)]:
                return ticket.answer(refusals[0])
            self._links.ask(1, ticket, {each.number: each.serial for each in others})

        if not others:
            answered()
        for server in others:
            self._links.ask(server.number, replace(ticket, answer=answered))
