"""Prometheus metrics for a server or a watcher. They hold no text and no stream's name."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    start_http_server,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from foreword.engine.logwatch.counters import Counters
from foreword.engine.logwatch.levels import LEVELS
from foreword.engine.logwatch.reports import DIGEST, REPORTS
from foreword.engine.server.request_socket import Ticket
from foreword.protocol.api import Reply
from foreword.protocol.errors import InputError, Refused

_Kind = type[CounterMetricFamily | GaugeMetricFamily]

_GAUGES = {
    "vocabulary": ("vocabulary_words", "Known tokens."),
    "ngrams": ("ngrams", "N-grams in the count table."),
    "streams": ("streams", "Open streams."),
    "waiting": ("waiting_bytes", "Received and not yet accepted, roughly."),
}
_COUNTERS = {
    "tokens": ("tokens", "Tokens ever accepted."),
    "bytes": ("text_bytes", "Bytes of text ever learnt."),
    "records": ("records", "Feeds and closes ever logged."),
    "dropped_replies": ("dropped_replies", "Replies whose client was not reading."),
}
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class _Endpoint:
    """Answers Prometheus with this object's `collect`, and the process's own metrics."""

    def __init__(self, address: str) -> None:
        found = re.fullmatch(r"(?:(?:http://)?([^/\s]+):)?(\*|[0-9]{1,5})(?:/metrics)?", address)
        if not found or (port := int(found[2].strip("*") or 0)) >> 16:
            raise InputError(f"--metrics {address}: an address is PORT or HOST:PORT")
        host = found[1] or "127.0.0.1"
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        try:
            self._server, _ = start_http_server(port, host.strip("[]"), registry)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or "not a host's name"
            raise InputError(f"--metrics {address}: cannot listen there: {reason}") from None
        self.endpoint = f"http://{host}:{self._server.server_port}/metrics"

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterator[Metric]:
        raise NotImplementedError


class WatchMetrics(_Endpoint):
    """An HTTP endpoint for `foreword watch`."""

    def __init__(self, address: str, counters: Counters) -> None:
        self._counters = counters
        super().__init__(address)

    def collect(self) -> Iterator[Metric]:
        return _of_watching(self._counters)


class Metrics(_Endpoint):
    """An HTTP endpoint that exports the server's stats and request latencies."""

    def __init__(self, address: str, watching: Counters | None) -> None:
        self.stats: Callable[[], Reply] | None = None
        """Returns the server's stats, once it is ready. The HTTP server's threads call it."""
        self._watching = watching
        super().__init__(address)
        registry = self._registry
        self._seconds = Histogram(
            "foreword_request_seconds", "To answer.", ["op"], registry=registry, buckets=_BUCKETS
        )
        self._refused = Counter(
            "foreword_refused", "Well-formed requests turned down.", ["error"], registry=registry
        )

    def timed(self, ticket: Ticket) -> Ticket:
        began = time.monotonic()

        def answer(result: Reply | Refused) -> None:
            self._seconds.labels(ticket.call.op).observe(time.monotonic() - began)
            if isinstance(result, Refused):
                self._refused.labels(result.code).inc()
            ticket.answer(result)

        return replace(ticket, answer=answer)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("foreword_ready", "0 while it starts.", bool(self.stats))
        if not self.stats:
            return
        stats = self.stats()
        yield from _of_watching(self._watching) if self._watching else ()
        for kind, table in (GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS):
            for key, (name, summary) in table.items():
                yield kind(f"foreword_{name}", summary, stats[key])
        full = bool(stats["disk_error"])
        yield GaugeMetricFamily("foreword_disk_error", "1 while the log cannot be written.", full)

        recent, workers = stats["since_start"], stats["workers"]
        tokens, experts = recent["tokens"], recent["experts"]
        yield CounterMetricFamily(
            "foreword_scored_tokens", "Tokens scored since the start.", tokens
        )
        unknown = round(tokens * (recent["unknown_rate"] or 0))
        yield CounterMetricFamily(
            "foreword_unknown_tokens", "Scored tokens that were new.", unknown
        )
        with_mixture = experts | {"mixture": recent}
        bits = {name: tokens * (each["bits_per_word"] or 0) for name, each in with_mixture.items()}
        yield _labelled(
            CounterMetricFamily, "surprise_bits", "Summed surprise of the tokens.", bits
        )
        weights = {name: tokens * (each["weight"] or 0) for name, each in experts.items()}
        yield _labelled(CounterMetricFamily, "weight", "Weight, summed over the tokens.", weights)
        ready = {name: each["state"] == "ready" for name, each in workers.items()}
        yield _labelled(GaugeMetricFamily, "worker_ready", "1 if the worker is in use.", ready)
        restarts = {name: each["restarts"] for name, each in workers.items()}
        yield _labelled(
            CounterMetricFamily, "worker_restarts", "Times a worker was replaced.", restarts
        )
        if servers := stats.get("servers"):
            up = {name: each["state"] == "ready" for name, each in servers.items()}
            yield _labelled(GaugeMetricFamily, "server_ready", "1 if it answers.", up, "server")
            for key, summary in ("restarts", "Times it was replaced."), ("tokens", "It accepted."):
                counts = {name: each[key] for name, each in servers.items()}
                yield _labelled(CounterMetricFamily, f"server_{key}", summary, counts, "server")
        errors = dict(stats["text_errors"])
        yield _labelled(
            CounterMetricFamily, "text_errors", "Bad input on the text socket.", errors, "problem"
        )


def _of_watching(counters: Counters) -> Iterator[Metric]:
    yield CounterMetricFamily("foreword_watched_lines", "Lines read.", counters.lines)
    yield GaugeMetricFamily("foreword_open_incidents", "Not yet recovered.", counters.open)
    yield CounterMetricFamily("foreword_recoveries", "Incidents recovered.", counters.recovered)
    yield CounterMetricFamily("foreword_digested_alerts", "Sent in digests.", counters.digested)
    alerts = CounterMetricFamily("foreword_alerts", "Alerts shown.", labels=["report", "level"])
    for labels in product((*REPORTS, DIGEST), LEVELS):  # Each is there from 0, for rates.
        alerts.add_metric(labels, counters.alerts[labels])
    yield alerts


def _labelled(kind: _Kind, name: str, summary: str, values: Reply, label: str = "expert") -> Metric:
    """Return a metric that has a sample for each key of `values`."""
    family = kind(f"foreword_{name}", summary, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
