"""The deployment target of an optimization, and the methods that it may use."""

from dataclasses import dataclass, field

from billhook.errors import FieldError
from billhook.planning.profiles import PatternChoice, Runtime


@dataclass(frozen=True)
class OptimizationTarget:
    """Where the result will run. `optimizing.requests.resolve_target` fills in each None."""

    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # Of some or all inputs.
    cores: int | None = None
    runtime: Runtime | None = None
    pattern: PatternChoice | None = None
    int8: bool | None = None

    def __post_init__(self) -> None:
        if self.cores is not None and self.cores < 1:
            raise FieldError("cores", f"cores must be at least 1, got {self.cores}.")

    @property
    def chosen_pattern(self) -> PatternChoice:
        """`pattern`, or the default of a profile and of a sparsity goal."""
        # Int8 dot-product instructions consume four weights, so blocks of four save the most time.
        return self.pattern or ("block4" if self.int8 else "unstructured")

    @property
    def chosen_runtime(self) -> Runtime:
        """`runtime`, or its default."""
        return self.runtime or ("onnxruntime" if self.pattern == "structured" else "billhook")

    @property
    def allows_int8(self) -> bool:
        """`int8`, which defaults to true with the pattern "auto"."""
        return self.pattern == "auto" if self.int8 is None else self.int8
