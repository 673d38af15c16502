"""Prometheus metrics. The gauges are set when they are scraped."""

import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from barcast.model.bars.validation import CLOCK_GRACE
from barcast.service.store.jobs import JobQueue
from barcast.service.store.streams import Streams

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


class Histogram(Collector):
    """Only the event loop adds to it. So it needs none of the library's locks, which cost a live request 3%."""

    def __init__(self, name: str, meaning: str, bounds: Sequence[float], routes: Sequence[str] = ("",)) -> None:
        self._name, self._meaning, self._bounds = name, meaning, (*bounds, float("inf"))
        self._counts, self._sums = {route: [0] * len(self._bounds) for route in routes}, dict.fromkeys(routes, 0.0)
        REGISTRY.register(self)

    def observe(self, value: float, route: str = "") -> None:
        self._counts[route][bisect_left(self._bounds, value)] += 1
        self._sums[route] += value

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=["route"] * any(self._counts))
        for route, counts in self._counts.items():
            buckets = [*zip(map(floatToGoString, self._bounds), accumulate(counts), strict=True)]
            family.add_metric([route] * bool(route), buckets, self._sums[route])
        yield family


_SECONDS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)
LATENCY = Histogram("barcast_request_seconds", "Time to reply, by route.", _SECONDS, ("bars", "other"))
ERRORS = Counter("barcast_errors", "Error replies, by code.", ["code"], registry=REGISTRY)
BATCH_SIZE = Histogram("barcast_batch_size", "Streams in a live batch.", (1, 2, 4, 16, 64, 256, 1024, 4096))
QUEUE_DEPTH = Gauge("barcast_queue_depth", "Posts waiting for their stream or for a batch.", registry=REGISTRY)
STREAMS = Gauge("barcast_streams", "Streams stored.", registry=REGISTRY)
RESIDENT_STREAMS = Gauge("barcast_resident_streams", "Streams on this node's device.", registry=REGISTRY)
STALE_STREAMS = Gauge("barcast_stale_streams", "Streams whose next bar is overdue.", registry=REGISTRY)
DRIFTING_STREAMS = Gauge("barcast_drifting_streams", "Streams of this node that are flagged drift.", registry=REGISTRY)
MODELS = Gauge("barcast_models", "Snapshots that streams have as their own model or shadow.", registry=REGISTRY)
ASSIGNED_STREAMS = Gauge("barcast_assigned_streams", "Streams with a model of their own.", registry=REGISTRY)
SHADOWED_STREAMS = Gauge("barcast_shadowed_streams", "Streams with a shadow.", registry=REGISTRY)
JOBS = Gauge("barcast_jobs", "Training jobs, by status.", ["status"], registry=REGISTRY)


def scrape(streams: Streams, jobs: JobQueue) -> bytes:
    """Every metric as text, after setting those that the store knows. Blocks."""
    entries, due = streams.entries(), time.time() - CLOCK_GRACE
    STREAMS.set(len(entries))
    STALE_STREAMS.set(sum(each.newest + 2 * each.name[1] < due for each in entries if each.newest is not None))
    models, shadows = ([id for each in entries if (id := getattr(each.settings, role))] for role in ("model", "shadow"))
    MODELS.set(len({*models, *shadows}))
    ASSIGNED_STREAMS.set(len(models))
    SHADOWED_STREAMS.set(len(shadows))
    for status, count in jobs.counts().items():
        JOBS.labels(status).set(count)
    return generate_latest(REGISTRY)
