"""Prometheus metrics. No label holds a tenant, a caller or a task, so the number of series is bounded."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from gateway.model.errors import GatewayError
from gateway.service.core.context import Context
from gateway.storage.tables import events

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""Set before a worker starts, it makes the library keep values in files there, which any worker can add up."""

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15)
_REASONS = 100


class Metrics:
    def __init__(self) -> None:
        own = self._registry = CollectorRegistry()
        requests = Counter("gateway_requests", "Requests answered.", ["route", "status", "code"], registry=own)
        seconds = Histogram("gateway_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=own)
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._denials = Counter("gateway_denials", "Reasons given for denials.", ["reason"], registry=own)
        self._warnings = Counter("gateway_warnings", "Warnings that policy gave.", ["code"], registry=own)
        self._reasons: set[str] = set()
        self._job_runs = Counter("gateway_job_runs", "Runs of background jobs.", ["name", "outcome"], registry=own)
        self._job_success = Gauge(
            "gateway_job_last_success_timestamp_seconds",
            "When a background job last succeeded.",
            ["name"],
            registry=own,
            multiprocess_mode="max",
        )

    def count_request(self, route: str, status: int, code: str, seconds: float, reasons: Iterable[str]) -> None:
        self._requests(route, status, code).inc()
        self._seconds(route).observe(seconds)
        for reason in reasons:
            self._denials.labels(self._bounded(reason)).inc()

    def count_warning(self, code: str) -> None:
        self._warnings.labels(self._bounded(code)).inc()

    def _bounded(self, code: str) -> str:
        if len(self._reasons) < _REASONS:  # a team's policy may make its codes up as it goes
            self._reasons.add(code)
        return code if code in self._reasons else "other"

    def count_job(self, name: str, succeeded: bool) -> None:
        self._job_runs.labels(name, "ok" if succeeded else "failed").inc()
        if succeeded:
            self._job_success.labels(name).set_to_current_time()

    def exposition(self, context: Context) -> bytes:
        registry = self._registry
        if os.environ.get(SHARED_FOLDER):
            registry = CollectorRegistry()
            MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry) + generate_latest(_Present(context))


class _Present(Collector):
    """Read when it is asked for. A value that cannot be had is left out."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def collect(self) -> Iterable[Metric]:
        found = []
        with suppress(GatewayError):
            version = self._context.keys.version
            found.append(GaugeMetricFamily("gateway_key_version", "The active version of the keys.", version))
        with suppress(GatewayError), self._context.storage.database.read() as tx:
            meaning = "Committed audit events that are not in a signed tree yet."
            found.append(GaugeMetricFamily("gateway_events_waiting", meaning, events.count_waiting(tx)))
        return found
