"""Lets steps write an output in place of the buffer that it would be copied from.

Outputs have no padding, so this applies only if no kernel reads past the buffer's elements. The
main case is a key-value cache, which attention reads and the model returns.
"""

from collections import defaultdict
from dataclasses import replace

from billhook.compiler.schedule.layout import Buffer, View
from billhook.compiler.schedule.steps import Address, KernelStep, Step, StepSchedule


def elide_output_copies(schedule: StepSchedule) -> StepSchedule:
    """Return `schedule` without the copies to outputs that only repeat a whole buffer."""
    read_counts: dict[Buffer, int] = defaultdict(int)
    for step in schedule.steps:
        for buffer in list_vector_reads(step):
            read_counts[buffer] += 1
    names = {view.buffer: name for name, view in schedule.outputs.items()}
    external, outputs, steps = schedule.external_buffers, dict(schedule.outputs), []
    for step in schedule.steps:
        if isinstance(step, Step) and _copies_whole_buffer(step) and step.buffers[1] in names:
            source, name = step.buffers[0], names[step.buffers[1]]
            if read_counts[source] == 1 and not source.constant and source not in external:
                outputs[name] = View(source, outputs[name].array)
                continue
        steps.append(step)
    return replace(schedule, steps=steps, outputs=outputs)


def list_vector_reads(step: Step | KernelStep) -> list[Buffer]:
    """Return the buffers that `step` may read past the end of, once for each access."""
    if isinstance(step, KernelStep):
        return [x.buffer for x in step.arguments if isinstance(x, Address) and not x.is_exact]
    buffers = step.buffers
    if not step.kernel.reduced_axis_count:  # A reduction reads its result back.
        del buffers[len(step.kernel.operands)]
    return buffers


def _copies_whole_buffer(step: Step) -> bool:
    if len(step.kernel.terms) > 1 or len(step.buffers) != 2:
        return False
    source, result = step.accesses
    has_same_size = source.start.buffer.byte_count == result.start.buffer.byte_count
    return has_same_size and source.start.offset == 0 and source.strides == result.strides
