"""Verify and summarize the model that `sanitize`, `extract` or `reduce` writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.inputs import Feed, get_input_specs, get_output_specs
from billhook.graph.ort_session import make_unoptimized_options, open_session
from billhook.graph.random_noise import seed_random_operators
from billhook.tools.error_statistics import ErrorAccumulator


@dataclass(frozen=True)
class Rewrite:
    """The files, size and interface of a rewritten model."""

    files: tuple[str, ...]
    size_bytes: int
    nodes_before: int
    nodes: int
    inputs: dict[str, str]
    """Each name with its declared shape."""
    outputs: dict[str, str]
    max_absolute_error: float | None
    """Against the original, on random inputs. None if that check was skipped."""


def describe_rewrite(
    original: ir.Model, result: ir.Model, files: list[Path], max_absolute_error: float | None
) -> Rewrite:
    """Summarize `result`, which was made from `original` and saved as `files`."""
    return Rewrite(
        files=tuple(map(str, files)),
        size_bytes=sum(file.stat().st_size for file in files),
        nodes_before=len(list(original.graph.all_nodes())),
        nodes=len(list(result.graph.all_nodes())),
        inputs={spec.name: spec.describe_shape() for spec in get_input_specs(result)},
        outputs={spec.name: spec.describe_shape() for spec in get_output_specs(result)},
        max_absolute_error=max_absolute_error,
    )


def run_unoptimized(model: ir.Model, feeds: Sequence[Feed]) -> list[Feed]:
    """Run without ONNX Runtime's fusions, under which rounding depends on neighboring nodes."""
    session = open_session(seed_random_operators(model), options=make_unoptimized_options())
    return [session.run_with_timeout(feed) for feed in feeds]


def require_unchanged(expected: Feed, actual: Feed) -> float:
    """Return the largest error of `actual`, or raise a UserError if it exceeds the tolerance."""
    max_error = 0.0
    for name, array in expected.items():
        errors = ErrorAccumulator(atol=None, rtol=None, is_intermediate=True)
        errors.add(array, actual.get(name))
        if not errors.matches:
            raise UserError(
                f"The output {name} would change, so nothing is written. "
                + errors.describe_mismatch()
            )
        max_error = max(max_error, errors.max_error)
    return max_error
