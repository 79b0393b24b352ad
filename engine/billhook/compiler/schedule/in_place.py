"""Lets a step write its result over an operand that has no later consumer.

A residual stream then stays in one buffer, and each cache line is loaded when it is written.
"""

from dataclasses import replace

from billhook.compiler.schedule.layout import Buffer
from billhook.compiler.schedule.steps import AccessPattern, Address, KernelStep, Step, StepSchedule


def reuse_operand_buffers(schedule: StepSchedule) -> StepSchedule:
    """Return `schedule` with each result in the buffer of a dead operand, where there is one."""
    external = schedule.external_buffers
    uses = [(buffer, i) for i, step in enumerate(schedule.steps) for buffer in step.buffers]
    last_use, first_use = dict(uses), dict(reversed(uses))
    aliases: dict[Buffer, Buffer] = {}
    for index, step in enumerate(schedule.steps):
        if isinstance(step, KernelStep):
            continue
        candidates = _find_overwritable_buffers(step)
        if dead := [x for x in candidates if last_use[x] == index and x not in external]:
            result = step.buffers[len(step.kernel.operands)]
            if first_use[result] == index and result not in external:
                aliases[result] = aliases.get(dead[0], dead[0])

    def apply_aliases(step: Step | KernelStep) -> Step | KernelStep:
        if isinstance(step, KernelStep):
            return step.replace_buffers(aliases)
        accesses = (_replace_buffer(x, aliases.get(x.start.buffer)) for x in step.accesses)
        return replace(step, accesses=tuple(accesses))

    return replace(schedule, steps=list(map(apply_aliases, schedule.steps)))


def _find_overwritable_buffers(step: Step) -> list[Buffer]:
    """Return the operands whose elements are read only where the same result is written."""
    nest = step.kernel
    if nest.reduced_axis_count or nest.packs_int8x4:
        return []
    *accesses, result = step.accesses[: len(nest.operands) + 1]
    return [
        buffer
        for access, operand in zip(accesses, nest.operands, strict=True)
        if operand == nest.result
        and not (buffer := access.start.buffer).constant
        and step.buffers.count(buffer) == 1
        and buffer.byte_count == result.start.buffer.byte_count
        and _replace_buffer(result, buffer) == access
    ]


def _replace_buffer(access: AccessPattern, buffer: Buffer | None) -> AccessPattern:
    return replace(access, start=Address(buffer, access.start.offset)) if buffer else access
