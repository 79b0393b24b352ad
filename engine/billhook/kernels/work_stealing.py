"""The native loop that takes threads through a program's steps, with work stealing.

A step is a kernel with a count of work units, divided into one share for each thread. A thread
first runs its own share, so that it finds the same columns in its cache from step to step. It then
draws tickets, each of which names one share to steal from. A share thus has one owner and one
thief, and a step costs O(threads) atomic operations. A step ends when its units are done, not when
all threads arrive, so a thread that starts late or never delays no other.
"""

from collections.abc import Callable
from typing import NamedTuple

from billhook.kernels.ir_builder import WORD_BYTES, Function, Variable
from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.values import I32, VOID, Value

# About 0.3 ms: longer than most waits for a unit, and than Python needs between two calls.
SPINS_BEFORE_SLEEP = 1 << 14

_TICKET_SHIFT = 32
_UNIT_MASK = (1 << _TICKET_SHIFT) - 1


class StepEntry[T](NamedTuple):
    """`kernel(arguments, unit, scratch)` runs for each unit below `unit_count`."""

    kernel: T
    arguments: T
    unit_count: T


class StepCounters(NamedTuple):
    """The addresses of a run's counters, which start at zero."""

    ticks: Value
    """The clock at the start, and at the end of each step."""
    claimed: Value
    """[thread, step]: the units taken from each share."""
    claimed_stride: Value
    progress: Value
    """A cache line for each step: tickets drawn in the high half, units done in the low half."""


def emit_step_loop(
    f: Function,
    steps: Value,
    step_count: Value,
    counters: StepCounters,
    thread: Value,
    thread_count: Value,
    scratch: Value,
    sleep: Value,
) -> None:
    """Run `step_count` StepEntry records together with up to `thread_count` - 1 other threads."""
    with f.loop(0, step_count) as index:
        step = f.load_record(StepEntry, steps, index)
        progress, share = counters.progress + index * CACHE_LINE_BYTES, Variable(thread)
        with f.while_loop(lambda: share.value < thread_count):
            first, stop = (
                (share.value + edge) * step.unit_count // thread_count for edge in (0, 1)
            )
            claimed = counters.claimed + share.value * counters.claimed_stride + index * WORD_BYTES
            finished_count = Variable(f.make_integer(0))
            with f.if_then(first + f.atomic_load(claimed) < stop):
                unit = Variable(first + f.atomic_add(claimed, 1))
                with f.while_loop(lambda: unit.value < stop):
                    f.call(step.kernel, step.arguments, unit.value, scratch)
                    finished_count.value += 1
                    unit.value = first + f.atomic_add(claimed, 1)
            now = f.read_clock()
            previous = f.atomic_add(progress, finished_count.value + (1 << _TICKET_SHIFT))
            is_done = ((previous & _UNIT_MASK) + finished_count.value).equals(step.unit_count)
            with f.if_then(is_done & (finished_count.value > 0)):
                f.store_word(now, counters.ticks, index + 1)
            share.value = is_done.select(thread_count, previous >> _TICKET_SHIFT)
        emit_wait(f, lambda: (f.atomic_load(progress) & _UNIT_MASK).equals(step.unit_count), sleep)


def emit_wait(f: Function, condition: Callable[[], Value], sleep: Value) -> None:
    """Spin until `condition` holds. A long wait means a preempted thread, so then call `sleep`."""
    spin_count = Variable(f.make_integer(0))
    with f.while_loop(lambda: ~condition()):
        spin_count.value += 1
        emit_pause(f)
        with f.if_then(spin_count.value > SPINS_BEFORE_SLEEP):
            f.call(sleep, f.make_integer(1))


def emit_pause(f: Function) -> None:
    """Emit the CPU's spin-wait hint."""
    if f.target.is_x86:
        f.call_intrinsic("x86.sse2.pause", VOID)
    else:
        f.call_intrinsic("aarch64.isb", VOID, f.make_constant(I32, 15))
