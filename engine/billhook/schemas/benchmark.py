"""The request and the result of a benchmark. These documents import no engine."""

from dataclasses import dataclass, field
from typing import Literal

from billhook.errors import FieldError
from billhook.schemas.quality import Quality

MAX_SECONDS = 600

Scenario = Literal["sync", "async"]


@dataclass(frozen=True)
class EngineInfo:
    """An installed engine."""

    name: str
    """billhook, onnxruntime, onnxruntime:PROVIDER or openvino."""
    version: str


@dataclass(frozen=True)
class BenchmarkSettings:
    """Each model is timed in each combination of engine, batch size and core count."""

    engines: tuple[str, ...] = ("billhook", "onnxruntime")
    batch_sizes: tuple[int, ...] = ()
    """Empty means the batch size of `shapes`, or else the model's own."""
    cores: tuple[int, ...] = ()
    """Empty means all cores."""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    seconds: float = 2.0
    """How long each combination is timed."""
    scenario: Scenario = "sync"
    """With "async", several streams divide the cores, and each runs batches concurrently."""
    streams: int | None = None
    """For "async". None means one stream for each core."""

    def __post_init__(self) -> None:
        if not self.engines:
            raise FieldError("engines", "engines must name at least one engine.")
        for name, counts in {"batch_sizes": self.batch_sizes, "cores": self.cores}.items():
            if min(counts, default=1) < 1:
                raise FieldError(name, f"Each of {name} must be at least 1, got {min(counts)}.")
        if self.streams is not None and (self.streams < 1 or self.scenario != "async"):
            raise FieldError(
                "streams",
                "streams must be at least 1 and needs the scenario async, "
                f"got {self.streams} with {self.scenario}.",
            )
        if not 0 < self.seconds <= MAX_SECONDS:
            raise FieldError(
                "seconds",
                f"seconds must be above 0 and at most {MAX_SECONDS}, got {self.seconds:g}.",
            )


@dataclass(frozen=True)
class Latencies:
    """The distribution of the latency of one batch."""

    runs: int
    median_ms: float
    mean_ms: float
    deviation_ms: float
    min_ms: float
    p90_ms: float
    p95_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Timing:
    """One model on one engine, at one batch size and core count."""

    model: str
    engine: str
    batch_size: int
    cores: int
    shapes: dict[str, tuple[int, ...]]
    latency: Latencies | None = None
    items_per_second: float | None = None
    load_seconds: float | None = None
    """Loading, compiling and the first run."""
    problem: str | None = None
    """Why this case was not timed. The other cases are unaffected."""
    streams: int = 1
    warning: str | None = None
    """Why no speed-up may be derived from this case."""


@dataclass(frozen=True)
class ModelScore:
    """A model's quality on one engine, against the first model in ONNX Runtime."""

    model: str
    engine: str
    quality: Quality


@dataclass(frozen=True)
class Benchmark:
    """The timings, ordered by model, batch size, core count and engine."""

    cpu: str
    engines: tuple[EngineInfo, ...]
    timings: tuple[Timing, ...]
    notes: tuple[str, ...]
    scores: tuple[ModelScore, ...] = ()
    """Only with samples."""
