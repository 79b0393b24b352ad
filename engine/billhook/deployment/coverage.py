"""Compiles a segment until its programs' guards together admit every case in a set."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from billhook.arrays import Array
from billhook.compiler.errors import UnsupportedNodeError, UnsupportedShapeError
from billhook.compiler.image import ProgramImage
from billhook.compiler.segment_compiler import DynamicAxes, SegmentCompiler, find_varying_axes
from billhook.compiler.symbolic import ShapeMismatchError, Trace
from billhook.deployment.shape_ranges import InputSpace
from billhook.errors import UserError
from billhook.graph.inputs import Feed
from billhook.kernels.size_evaluator import Opcode

MAX_TRACES = 48
MAX_OPTIONAL_TRACES = 8
_CHUNK_CASES = 4096
_LARGE_INPUT_SIZE = 1 << 20


@dataclass(frozen=True)
class Cases:
    """The inputs that a segment must serve, most important first."""

    count: int
    required_count: int
    """Later cases combine sizes in ways that are rarely valid, so they get only a few traces."""
    make_example: Callable[[int], Feed]
    get_sizes: Callable[[Opcode, int, int], Array]
    """Returns, for all cases, what the instruction with these fields reads from the inputs."""
    dynamic_axes: DynamicAxes
    min_size: int
    may_skip_large: bool
    """Whether cases beyond the kernels' addressing limits may be left out."""


def enumerate_grid_cases(
    space: InputSpace, input_names: Sequence[str], grid: Array, required_count: int = 0
) -> Cases:
    """Return the points in `grid` as cases of a segment that reads only the model's inputs."""
    dtypes = {spec.name: spec.dtype for spec in space.specs}

    def make_example(case: int) -> Feed:
        shapes = space.get_shapes(grid[case])
        return {
            name: np.broadcast_to(np.zeros((), dtypes[name]), shapes[name]) for name in input_names
        }

    is_dynamic = [x.low < x.high for x in space.ranges]
    return Cases(
        len(grid),
        required_count,
        make_example,
        lambda _, index, axis: grid[:, space.axes[input_names[index]][axis]],
        {
            name: [a for a, i in enumerate(space.axes[name]) if is_dynamic[i]]
            for name in input_names
        },
        # With a key-value cache, a single token is the common case and gets a program of its own.
        min_size=1 if space.cache_range is None else 2,
        may_skip_large=not space.is_requested,
    )


def collect_observed_cases(compiler: SegmentCompiler, probes: Sequence[Feed]) -> Cases:
    """Return the cases of a later segment, from the tensors that `probes` hold."""
    names = compiler.segment.inputs
    examples = [{name: probe[name] for name in names} for probe in probes]
    for name in names:
        if len({example[name].ndim for example in examples}) > 1:
            raise UserError(f"The rank of the tensor {name} depends on the input sizes.")

    def get_sizes(opcode: Opcode, index: int, position: int) -> Array:
        arrays = (example[names[index]] for example in examples)
        if opcode == Opcode.DIMENSION:
            return np.array([array.shape[position] for array in arrays])
        return np.array([array.flat[position] if position < array.size else -1 for array in arrays])

    dynamic_axes = find_varying_axes([compiler.list_sizes(example) for example in examples])
    return Cases(
        len(examples), len(examples), examples.__getitem__, get_sizes, dynamic_axes, 2, False
    )


def cover_cases(compiler: SegmentCompiler, cases: Cases) -> dict[Trace, ProgramImage]:
    """Return programs, by their traces, for all of `cases` that are valid inputs of the model.

    Raises `UnsupportedNodeError` if a node must fall back.
    """
    images: dict[Trace, ProgramImage] = {}
    errors: list[str] = []
    remaining = np.arange(cases.count)
    optional_trace_count = 0
    while len(remaining) and optional_trace_count < MAX_OPTIONAL_TRACES:
        is_required = remaining[0] < cases.required_count
        if is_required and len(images) + len(errors) >= MAX_TRACES:
            raise UserError(_describe_too_many_programs(cases.dynamic_axes))
        optional_trace_count += not is_required
        example = cases.make_example(int(remaining[0]))
        trace, result = _trace_example(compiler, example, cases)
        if isinstance(result, ProgramImage):
            images[trace] = result
        else:
            errors.append(_describe_failure(example, result))
            is_large = (
                max((array.size for array in example.values()), default=0) > _LARGE_INPUT_SIZE
            )
            is_invalid = result.__cause__ is not None
            if is_required and not (is_invalid or (is_large and cases.may_skip_large)):
                raise UserError(errors[-1])
        remaining = remaining[1:][~find_admitted_cases([trace], cases, remaining[1:])]
    if not images:
        raise UserError(errors[0])
    return images


def _describe_too_many_programs(dynamic_axes: DynamicAxes) -> str:
    axes = [f"{name} {sorted(axes)}" for name, axes in dynamic_axes.items() if axes]
    return (
        f"The dynamic axes ({', '.join(axes[:4])}{', ...' * (len(axes) > 4)}) need more than "
        f"{MAX_TRACES} programs, as the model treats their sizes differently. Give these axes "
        "fixed sizes, or narrower ranges."
    )


def _trace_example(
    compiler: SegmentCompiler, example: Feed, cases: Cases
) -> tuple[Trace, ProgramImage | UnsupportedShapeError]:
    """Compile with symbolic sizes and, as the engine does if that fails, with fixed ones."""
    symbolic, fixed = Trace(example, cases.min_size), Trace(example)
    try:
        return symbolic, _compile_image(compiler, symbolic, cases.dynamic_axes)
    except (UnsupportedNodeError, UnsupportedShapeError) as error:
        if isinstance(error, UnsupportedShapeError) and isinstance(
            error.__cause__, ShapeMismatchError
        ):
            return symbolic, error
    try:
        return fixed, _compile_image(compiler, fixed, {})
    except UnsupportedShapeError as error:
        return symbolic, error


def _compile_image(compiler: SegmentCompiler, trace: Trace, axes: DynamicAxes) -> ProgramImage:
    compiled = compiler.compile(trace, axes)
    for name, array in compiled.constants.items():
        raise UnsupportedShapeError(
            f"Kernels cannot write {name}: {array.dtype}{list(array.shape)}."
        )
    return compiled.image


def find_admitted_cases(traces: Iterable[Trace], cases: Cases, indexes: Array) -> Array:
    """Return, for each of the cases at `indexes`, whether it passes the guards of any trace."""

    def evaluate_chunk(trace: Trace, chunk: Array) -> Array:
        passes = trace.evaluate_guards(lambda *fields: cases.get_sizes(*fields)[chunk])
        return np.broadcast_to(passes, chunk.shape)

    chunks = np.array_split(indexes, len(indexes) // _CHUNK_CASES + 1)
    is_admitted = np.zeros(len(indexes), bool)
    for trace in traces:
        is_admitted |= np.concatenate([evaluate_chunk(trace, chunk) for chunk in chunks])
    return is_admitted


def _describe_failure(example: Feed, error: UnsupportedShapeError) -> str:
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in example.items())
    return f"The model cannot be compiled for the shapes {shapes}. {error} Choose other ranges."
