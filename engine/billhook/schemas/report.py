"""The report of an optimization, and its intermediate results."""

from dataclasses import dataclass
from typing import Literal

from billhook.planning.plan import Plan
from billhook.planning.profiles import Runtime
from billhook.schemas.quality import Quality

Verdict = Literal["met", "missed", "undecided", "predicted", "no_gain"]
"""With "predicted", there were no samples, so no model was built or measured.
With "no_gain", the goal holds, but only because the result is the original or slower than it."""

ModelRole = Literal["original", "optimized", "plain_int8"]
"""The role "plain_int8" is the output of ONNX Runtime's own quantizer."""

StopReason = Literal["time_budget", "interrupt"]


@dataclass(frozen=True)
class Latency:
    """The median latency of one model on one runtime, and half the range over the rounds."""

    model: ModelRole
    runtime: Runtime
    ms: float
    spread_ms: float


@dataclass(frozen=True)
class Measurement:
    """The measured speed, size and quality of the delivered model."""

    cpu: str
    cores: int
    shapes: dict[str, tuple[int, ...]]
    runtime: Runtime
    latency_ms: float  # In `runtime`.
    speedup: float | None  # Over the original in ONNX Runtime. None if `timing_problem` is set.
    latencies: tuple[Latency, ...]
    sparsity: float  # The fraction of the original's prunable weights that is zero or removed.
    original_weight_bytes: int
    weight_bytes: int
    quality: Quality  # On the test samples.
    onnxruntime_quality: Quality | None  # For int8 in our engine, whose rounding differs.
    timing_problem: str | None = None  # Why the latencies are not reliable.


@dataclass(frozen=True)
class Alternative:
    """A model that was not delivered, measured in the same rounds and on the same test samples."""

    model: ModelRole
    runtime: Runtime
    latency_ms: float
    speedup: float | None
    weight_bytes: int
    quality: Quality


@dataclass(frozen=True)
class SampleCounts:
    """The sizes of the calibration (`fit`), validation (`choose`) and test (`report`) splits."""

    fit: int
    choose: int
    report: int


@dataclass(frozen=True)
class Trial:
    """A plan that the search applied, measured on the validation samples."""

    sparsity: float
    speedup: float | None
    loss: float
    drop: float


@dataclass(frozen=True)
class IntermediateResult:
    """A prediction before a long step, or the best model so far on the validation samples."""

    basis: Literal["predicted", "measured"]
    model: ModelRole
    runtime: Runtime
    sparsity: float
    latency_ms: float | None
    speedup: float | None
    drop: float | None
    seconds: float  # Since the optimization started.


@dataclass(frozen=True)
class Report:
    """`plan` and `measured` describe the `delivered` model."""

    verdict: Verdict
    summary: str  # The warnings, then the verdict and the measurements.
    plan: Plan
    measured: Measurement | None
    samples: SampleCounts | None
    trials: tuple[Trial, ...]
    notes: tuple[str, ...]
    seconds: float
    warnings: tuple[str, ...] = ()  # The result is slower, unchanged, or far from the original.
    delivered: ModelRole = "optimized"
    alternatives: tuple[Alternative, ...] = ()
    stopped: StopReason | None = None  # Why the search ended early.
