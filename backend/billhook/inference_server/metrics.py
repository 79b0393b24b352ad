"""The server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class ServerMetrics:
    """Counters and histograms by model. Labels never contain a client's text."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = Counter(
            "billhook_requests",
            "Completed requests.",
            ["model", "route", "status"],
            registry=self.registry,
        )
        self.request_seconds = Histogram(
            "billhook_request_duration_seconds",
            "The time from a request's headers to its response, queueing included.",
            ["model", "route"],
            buckets=_LATENCY_BUCKETS,
            registry=self.registry,
        )
        self.batch_sizes = Histogram(
            "billhook_batch_size",
            "The number of samples in each merged batch.",
            ["model"],
            buckets=[2**exponent for exponent in range(9)],
            registry=self.registry,
        )
