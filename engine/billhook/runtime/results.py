"""The results of profiling and benchmarking an engine."""

import statistics
from dataclasses import dataclass, field

from billhook.arrays import Array


@dataclass(frozen=True)
class StepTime:
    """One step of a compiled model, timed while the whole model ran."""

    name: str
    op_type: str
    nodes: tuple[str, ...]
    """The nodes that were fused into it."""
    layers: tuple[str, ...]
    """The ids of the weights that it multiplies by."""
    native: bool
    reason: str | None
    """Why ONNX Runtime runs it."""
    kernel: str
    seconds: tuple[float, ...]
    """One duration for each repeat."""


@dataclass(frozen=True)
class BenchmarkResults:
    """Times are in seconds, unless the name says otherwise."""

    batch_times: list[float] = field(default_factory=list)
    batch_sizes: list[int] = field(default_factory=list)
    inputs: list[list[Array]] = field(default_factory=list)
    outputs: list[list[Array]] = field(default_factory=list)

    def __len__(self) -> int:
        return self.num_batches

    def __str__(self) -> str:
        return (
            f"{self.num_batches} batches: {self.ms_per_batch:.3f} ms per batch, "
            f"{self.items_per_second:.1f} items per second"
        )

    @property
    def num_batches(self) -> int:
        return len(self.batch_times)

    @property
    def num_items(self) -> int:
        return sum(self.batch_sizes)

    @property
    def batch_times_mean(self) -> float:
        return statistics.fmean(self.batch_times)

    @property
    def batch_times_median(self) -> float:
        return statistics.median(self.batch_times)

    @property
    def batch_times_std(self) -> float:
        return statistics.pstdev(self.batch_times)

    @property
    def batches_per_second(self) -> float:
        return 1 / self.batch_times_mean

    @property
    def items_per_second(self) -> float:
        return self.num_items / sum(self.batch_times)

    @property
    def ms_per_batch(self) -> float:
        return 1000 * self.batch_times_mean

    @property
    def ms_per_item(self) -> float:
        return 1000 / self.items_per_second
