"""Joins the servers' stats into the cluster's."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from foreword.engine.cluster.downlinks import Downlink, Downlinks
from foreword.engine.evaluation.metrics import ScoreTotals
from foreword.engine.server.front import Front
from foreword.engine.server.request_socket import Ticket
from foreword.protocol.api import Call, Reply
from foreword.protocol.errors import Refused

PATIENCE = 2.0
"""Seconds after which a silent server's last figures are used."""
_COUNTS = "records", "tokens", "bytes"


@dataclass
class _Round:
    """One asking of all the servers."""

    deadline: float
    done: Callable[[Reply], None]
    tags: dict[int, int] = field(default_factory=dict)
    silent: set[int] = field(default_factory=set)


class Stats:
    def __init__(self, front: Front, links: Downlinks) -> None:
        self._front, self._links = front, links
        self._latest: dict[int, Reply] = {}
        self._replaced: list[Reply] = []
        """The last figures of servers that were lost, so that sums never go down."""
        self._rounds: list[_Round] = []

    def started(self, server: Downlink, stats: Reply) -> None:
        if last := self._latest.get(server.number):
            self._replaced.append({key: last[key] for key in ("since_start", "exchanged")})
        self._latest[server.number] = stats

    @property
    def settings(self) -> Reply:
        settings: Reply = self._latest[1]["settings"]
        return settings

    def ask(self, done: Callable[[Reply], None]) -> None:
        self._rounds.append(asking := _Round(time.monotonic() + PATIENCE, done))
        for server in self._links.servers:
            asking.silent.add(server.number)
            ticket = Ticket(Call("stats"), b"", 0, partial(self._answered, asking, server.number))
            asking.tags[server.number] = self._links.ask(server.number, ticket)

    def _answered(self, asking: _Round, server: int, result: Reply | Refused) -> None:
        if not isinstance(result, Refused):
            self._latest[server] = result
            asking.silent.remove(server)

    def attend(self) -> None:
        for asking in self._rounds.copy():
            silent = [self._links.servers[number - 1] for number in asking.silent]
            if time.monotonic() > asking.deadline or all(s.state != "ready" for s in silent):
                self._rounds.remove(asking)
                for server in silent:
                    self._links.withdraw(server, asking.tags[server.number])
                asking.done(self._joined(asking.silent))

    def _joined(self, silent: set[int]) -> Reply:
        latest = dict(sorted(self._latest.items()))
        stats, scores = latest[1].copy(), ScoreTotals(self.settings["experts"])
        exchanged, servers = Counter[str](), {}
        for each in *self._replaced, *latest.values():
            scores.include(each["since_start"])
            exchanged.update(each["exchanged"])
        for link in self._links.servers:
            # The first server has heard some of each one's records, and others may have more.
            rows = [each["servers"][link.number - 1] for each in latest.values()]
            for key, most, first in zip(_COUNTS, max(rows), rows[0], strict=True):
                stats[key] += most - first
            assert link.joined
            state = "down" if link.state == "ready" and link.number in silent else link.state
            servers[str(link.number)] = {
                "state": state,
                "node": link.joined.node,
                "pid": link.joined.pid,
                "restarts": link.restarts,
                "tokens": max(rows)[1],
            }
        counters = stats.pop("counters")
        counters = counters | {"alerts": Counter({(*k,): n for k, n in counters["alerts"]})}
        vars(self._front.counters).update(counters)
        return (
            stats
            | self._front.stats()
            | {
                "waiting": sum(each.queued for each in self._links.servers)
                + self._front.backlog.size,
                "disk_error": next(filter(None, (e["disk_error"] for e in latest.values())), None),
                "workers": {
                    f"{name}@{number}": worker
                    for number, each in latest.items()
                    for name, worker in each["workers"].items()
                },
                "since_start": scores.figures(),
                "servers": servers,
                "exchanged": {**exchanged},
            }
        )
