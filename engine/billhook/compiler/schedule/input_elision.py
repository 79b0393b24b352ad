"""Reads an input in the caller's memory, instead of copying it into the padded arena first.

That requires kernels that read nothing outside the input. The main case is a key-value cache,
which a decoder only concatenates with its new tokens.
"""

from dataclasses import replace

from billhook.compiler.schedule.layout import Buffer
from billhook.compiler.schedule.output_elision import list_vector_reads
from billhook.compiler.schedule.steps import KernelStep, Step, StepSchedule, Word
from billhook.compiler.symbolic import estimate
from billhook.kernels.row_copy import RowCopyArguments, RowCopyKernel

MIN_ROW_BYTES = 4096


def use_exact_input_copies(schedule: StepSchedule) -> StepSchedule:
    """Return `schedule` with a `RowCopyKernel` for each copy of long rows of an input."""
    inputs = {view.buffer for view in schedule.inputs.values()}
    steps = [
        _convert_copy(step) if isinstance(step, Step) and step.buffers[0] in inputs else step
        for step in schedule.steps
    ]
    return replace(schedule, steps=steps)


def find_direct_inputs(schedule: StepSchedule) -> dict[Buffer, str]:
    """Return the name of each input that no step reads past, by buffer."""
    padded = {buffer for step in schedule.steps for buffer in list_vector_reads(step)}
    return {
        view.buffer: name for name, view in schedule.inputs.items() if view.buffer not in padded
    }


def _convert_copy(step: Step) -> Step | KernelStep:
    nest = step.kernel
    is_copy = len(nest.terms) == 1 and len(step.buffers) == 2
    is_contiguous = nest.operands[0].access == nest.result.access == "contiguous"
    if not is_copy or not is_contiguous or (nest.axis_count, nest.vector_axis) != (2, 1):
        return step
    (source, result), (rows, columns) = step.accesses, step.axes
    row_bytes = columns.extent * source.strides[1]
    if estimate(row_bytes) < MIN_ROW_BYTES:
        return step
    arguments: RowCopyArguments[Word] = RowCopyArguments(
        replace(source.start, is_exact=True),
        source.strides[0],
        replace(result.start, is_exact=True),
        result.strides[0],
        row_bytes,
    )
    return KernelStep(RowCopyKernel(), arguments, rows.extent, step.metadata)
