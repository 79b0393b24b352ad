"""The defaults and the validation of an optimization request, for the CLI, REST and the web UI.

It imports neither LLVM nor ONNX Runtime, so the server can validate before it queues a job.
Each error is a `FieldError`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from billhook.errors import FieldError
from billhook.planning.goal import Goal
from billhook.planning.target import OptimizationTarget
from billhook.schemas.quality import OutputMetric

DEFAULT_GOAL = Goal("max_drop", 1.0)
# No drop can be measured without samples. Fine-tuning with a recipe usually reaches this sparsity.
DEFAULT_GOAL_WITHOUT_SAMPLES = Goal("sparsity", 0.8)

InputDimensions = Mapping[str, Sequence[int | str | None] | None]
"""The declared dimensions of each model input. None stands for an unknown rank."""


def find_tolerance_outputs(metrics: Sequence[OutputMetric]) -> tuple[str, ...]:
    """Return the outputs that are compared by relative error, for which no drop is a default."""
    return tuple(metric.output for metric in metrics if metric.metric == "relative_error")


def get_default_goal(has_samples: bool, tolerance_outputs: Sequence[str] = ()) -> Goal:
    """Return the goal of a request that states none.

    `tolerance_outputs` comes from `find_tolerance_outputs` or from `LossProfile`.
    """
    if not has_samples:
        return DEFAULT_GOAL_WITHOUT_SAMPLES
    if tolerance_outputs:
        raise FieldError(
            "goal",
            f"The output '{tolerance_outputs[0]}' is compared by relative error, which has no "
            "default tolerance. State a maximum drop in percent or another goal, or choose the "
            "model's task or that output's metric.",
        )
    return DEFAULT_GOAL


def resolve_target(goal: Goal, target: OptimizationTarget) -> OptimizationTarget:
    """Fill in the runtime, the pattern and int8.

    A goal of quality or speed may use every method. A sparsity goal uses zeros alone, and int8
    only on request.
    """
    if goal.kind == "sparsity":
        pattern = replace(target, pattern=None) if target.pattern == "auto" else target
        choices = pattern.chosen_pattern, bool(target.int8)
    else:
        choices = target.pattern or "auto", target.int8 is not False
    return replace(target, runtime=target.chosen_runtime, pattern=choices[0], int8=choices[1])


def validate_request(
    goal: Goal,
    target: OptimizationTarget,
    *,
    has_samples: bool,
    time_budget_minutes: float | None = None,
    available_cores: int | None = None,
    input_dimensions: InputDimensions | None = None,
) -> None:
    """Reject a request that cannot succeed. A check whose argument is None is skipped."""
    validate_target(target, available_cores, input_dimensions)
    if goal.kind == "max_drop" and not has_samples:
        raise FieldError(
            "goal.kind",
            "A quality drop cannot be predicted without samples. "
            "Provide samples, or choose a speed-up, latency or sparsity as the goal.",
        )
    resolved = resolve_target(goal, target)
    only_zeros = resolved.pattern not in ("auto", "structured") and not resolved.int8
    if resolved.runtime == "onnxruntime" and only_zeros and goal.kind != "sparsity":
        raise FieldError(
            "pattern",
            f"ONNX Runtime gains nothing from zeros (pattern {resolved.pattern}). Choose the "
            "pattern auto or structured, allow int8, or run the model in Billhook's engine.",
        )
    validate_time_budget(time_budget_minutes)


def validate_time_budget(time_budget_minutes: float | None) -> None:
    """Accept None, which is no limit, or a finite number above 0."""
    if time_budget_minutes is not None and not 0 < time_budget_minutes < math.inf:
        raise FieldError(
            "time_budget_minutes",
            f"The time budget must be a number of minutes above 0, got {time_budget_minutes:g}.",
        )


def validate_target(
    target: OptimizationTarget,
    available_cores: int | None = None,
    input_dimensions: InputDimensions | None = None,
) -> None:
    """Check `target.cores` against the machine, and `target.shapes` against the model's inputs."""
    if available_cores is not None and (target.cores or 1) > available_cores:
        raise FieldError(
            "cores", f"Cannot time on {target.cores} cores: only {available_cores} are available."
        )
    if input_dimensions is not None:
        for name, shape in target.shapes.items():
            _validate_shape(name, shape, input_dimensions)


def _validate_shape(name: str, shape: Sequence[int], input_dimensions: InputDimensions) -> None:
    if name not in input_dimensions:
        raise FieldError(
            "shapes", f"The model has no input {name}. Its inputs: {', '.join(input_dimensions)}."
        )
    dimensions = input_dimensions[name]
    if dimensions is not None and len(dimensions) != len(shape):
        raise FieldError(
            "shapes",
            f"The input {name} has rank {len(dimensions)}, but the shape {list(shape)} has rank "
            f"{len(shape)}.",
        )
