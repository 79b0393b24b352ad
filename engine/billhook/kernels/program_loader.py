"""The native code that loads and runs a program image, in the JIT and in compiled libraries.

An image is position-independent and serves every shape that passes its guards. One run is:

1. `emit_evaluate` computes the sizes. The caller then provides the memory and the outputs.
2. `emit_prepare` links the image into words, if the sizes or addresses have changed.
3. `emit_work` runs on any number of threads.
4. `emit_finish` collects the step times and the first fault.

A batch-parallel image runs once for each slice of the batch. Each thread then has an instance of
its own: linked words and a workspace. Otherwise all threads share instance 0.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, NamedTuple

from billhook.kernels.ir_builder import WORD_BYTES, Function, Variable
from billhook.kernels.memory import ALIGNMENT, CACHE_LINE_BYTES, GUARD_BYTES
from billhook.kernels.size_evaluator import InputTensor, emit_size_evaluation
from billhook.kernels.values import I8, Value
from billhook.kernels.work_stealing import StepCounters, emit_step_loop


class Region(IntEnum):
    """What a word is relative to."""

    ABSOLUTE = 0
    WORDS = 1
    ARENA = 2
    TABLES = 3
    """One fault byte for each step, then the generated tables."""
    SYMBOL = 4
    """A kernel or a constant."""
    SYMBOL_CHOICE = 5
    """As SYMBOL, but the register is added to the symbol's index."""


class Relocation[T](NamedTuple):
    """A word is `addend`, plus the value of `register`, plus the address of `region`."""

    addend: T
    register: T
    region: T
    symbol: T


class ImageHeader[T](NamedTuple):
    """The start of an image. Offsets are in bytes from there."""

    instruction_count: T
    instructions_offset: T
    relocation_count: T
    relocations_offset: T
    step_count: T
    arena_bytes_register: T
    table_bytes_register: T
    slice_count_register: T
    """The count is 0 unless the image is batch-parallel."""
    dimension_count: T
    dimensions_offset: T
    """The registers that hold the outputs' sizes, output after output."""


class ProgramHeader[T](NamedTuple):
    """The first of the linked words: the address and length of each array of records."""

    steps: T
    input_copies: T
    input_copy_count: T
    input_patches: T
    input_patch_count: T
    output_patches: T
    output_patch_count: T
    tables: T
    table_count: T


class TensorBinding[T](NamedTuple):
    """Copy `amount` bytes of an input to `address`, or store tensor address + `amount` there."""

    address: T
    tensor_index: T
    amount: T
    slice_bytes: T


class TableEntry[T](NamedTuple):
    """`kernel(arguments, address)` fills a table."""

    kernel: T
    arguments: T
    address: T


class Job[T](NamedTuple):
    """The state of one run. Fields that name an array or memory hold its address."""

    image: T
    symbols: T
    inputs: T
    """An InputTensor for each."""
    outputs: T
    """The address of each."""
    registers: T
    dimensions: T
    thread_count: T
    sleep: T
    """A C function of one integer that yields the core briefly."""
    step_ticks: T
    """Zero, or an array to which each step's clock ticks are added."""
    # `emit_evaluate` sets these.
    is_valid: T
    cache_bytes: T
    workspace_bytes: T
    # The caller then sets these, both with ALIGNMENT.
    cache: T
    """Zeroed at first and kept between runs: the linked words and the generated tables."""
    workspace: T
    # The run sets these.
    next_slice: T
    failed_step: T
    """The first step that read an index out of range, or -1."""


# The cache starts with the image, workspace and thread count that it was linked for.
_CACHE_KEY_WORDS = 3


class _InstanceLayout:
    """Where the parts of a job's cache and workspace are. Needs the evaluated registers."""

    def __init__(self, f: Function, job: Job[Value]) -> None:
        self.f, self.job = f, job
        self.header = header = f.load_record(ImageHeader, job.image)
        self.slice_count = f.load_word(job.registers, header.slice_count_register)
        self.is_sliced = self.slice_count > 0
        self.instance_count = self.is_sliced.select(job.thread_count, 1)
        self.threads_per_instance = (~self.is_sliced).select(job.thread_count, 1)
        self.tables_offset = _align((header.instruction_count + _CACHE_KEY_WORDS) * WORD_BYTES)
        table_bytes = f.load_word(job.registers, header.table_bytes_register)
        self.words_offset = self.tables_offset + _align(table_bytes)
        self.words_bytes = _align(header.relocation_count * WORD_BYTES)
        self.share_bytes = _align((header.step_count + 1) * WORD_BYTES, CACHE_LINE_BYTES)
        self.counter_bytes = (
            self.share_bytes * (self.threads_per_instance + 1)
            + header.step_count * CACHE_LINE_BYTES
        )
        self.arena_offset = _align(self.counter_bytes) + GUARD_BYTES
        arena_bytes = f.load_word(job.registers, header.arena_bytes_register)
        self.instance_bytes = self.arena_offset + _align(arena_bytes) + GUARD_BYTES

    def locate_words(self, instance: Value) -> Value:
        return self.job.cache + self.words_offset + instance * self.words_bytes

    def locate_workspace(self, instance: Value) -> Value:
        return self.job.workspace + instance * self.instance_bytes

    def locate_counters(self, instance: Value) -> StepCounters:
        ticks = self.locate_workspace(instance)
        claimed = ticks + self.share_bytes
        progress = claimed + self.share_bytes * self.threads_per_instance
        return StepCounters(ticks, claimed, self.share_bytes, progress)


def _align(byte_count: Value, alignment: int = ALIGNMENT) -> Value:
    return (byte_count + (alignment - 1)) & -alignment


def emit_evaluate(f: Function, address: Value) -> None:
    """Check the guards of the Job at `address`, and compute its output and memory sizes."""
    job = f.load_record(Job, address)
    header = f.load_record(ImageHeader, job.image)
    instructions, count = job.image + header.instructions_offset, header.instruction_count
    is_valid = emit_size_evaluation(f, instructions, count, job.inputs, job.registers)
    f.store_fields(Job, address, is_valid=is_valid)
    with f.if_then(is_valid > 0):
        with f.loop(0, header.dimension_count) as index:
            register = f.load_word(job.image + header.dimensions_offset, index)
            f.store_word(f.load_word(job.registers, register), job.dimensions, index)
        layout = _InstanceLayout(f, job)
        f.store_fields(
            Job,
            address,
            cache_bytes=layout.words_offset + layout.words_bytes * layout.instance_count,
            workspace_bytes=layout.instance_bytes * layout.instance_count,
        )


def emit_prepare(f: Function, address: Value) -> None:
    """Make the evaluated Job at `address` ready for `emit_work`."""
    job, zero = f.load_record(Job, address), f.make_integer(0)
    layout = _InstanceLayout(f, job)
    with f.if_then(_update_cache_key(f, job, layout.header.instruction_count)):
        with f.loop(0, layout.instance_count) as instance:
            _link_words(f, layout, instance)
        program = f.load_record(ProgramHeader, layout.locate_words(zero))
        with f.loop(0, program.table_count) as index:
            table = f.load_record(TableEntry, program.tables, index)
            f.call(table.kernel, table.arguments, table.address)
    f.clear_memory(job.cache + layout.tables_offset, layout.header.step_count)
    f.store_fields(Job, address, next_slice=0)
    with f.if_then(~layout.is_sliced):
        _start_instance(f, layout, zero, zero)


def emit_work(f: Function, address: Value, thread: Value, scratch: Value) -> None:
    """Take part in the Job at `address`. Each `thread`, below `thread_count`, may come once."""
    job, zero = f.load_record(Job, address), f.make_integer(0)
    layout = _InstanceLayout(f, job)
    instance, share = layout.is_sliced.select(thread, 0), (~layout.is_sliced).select(thread, 0)
    next_slice = f.locate_field(Job, address, "next_slice")
    slice_index = Variable(zero)
    with f.if_then(layout.is_sliced):
        slice_index.value = f.atomic_add(next_slice, 1)
    with f.while_loop(lambda: slice_index.value < layout.slice_count.maximum(1)):
        with f.if_then(layout.is_sliced):
            _start_instance(f, layout, instance, slice_index.value)
        steps = f.load_record(ProgramHeader, layout.locate_words(instance)).steps
        counters, step_count = layout.locate_counters(instance), layout.header.step_count
        thread_count = layout.threads_per_instance
        emit_step_loop(f, steps, step_count, counters, share, thread_count, scratch, job.sleep)
        slice_index.value += 1
        with f.if_then(layout.is_sliced):
            _add_step_ticks(f, layout, instance)
            slice_index.value = f.atomic_add(next_slice, 1)


def emit_finish(f: Function, address: Value) -> None:
    """Complete the Job at `address`, after every `emit_work` has returned."""
    job = f.load_record(Job, address)
    layout = _InstanceLayout(f, job)
    with f.if_then(~layout.is_sliced):
        _add_step_ticks(f, layout, f.make_integer(0))
    failed_step = Variable(f.make_integer(-1))
    with f.loop(0, layout.header.step_count) as step:
        is_fault = f.load_unsigned(I8, job.cache + layout.tables_offset + step) > 0
        failed_step.value = (is_fault & (failed_step.value < 0)).select(step, failed_step.value)
    f.store_fields(Job, address, failed_step=failed_step.value)


def _update_cache_key(f: Function, job: Job[Value], register_count: Value) -> Value:
    """Store what the linked words depend on. Return whether any of it has changed."""
    difference = Variable(f.make_integer(0))

    def update_word(value: Value, index: Value | int) -> None:
        difference.value |= f.load_word(job.cache, index) ^ value
        f.store_word(value, job.cache, index)

    for position, value in enumerate((job.image, job.workspace, job.thread_count)):
        update_word(value, position)
    with f.loop(0, register_count) as register:
        update_word(f.load_word(job.registers, register), register + _CACHE_KEY_WORDS)
    return ~difference.value.equals(0)


def _link_words(f: Function, layout: _InstanceLayout, instance: Value) -> None:
    job, header, words = layout.job, layout.header, layout.locate_words(instance)
    bases = {
        Region.WORDS: words,
        Region.ARENA: layout.locate_workspace(instance) + layout.arena_offset,
        Region.TABLES: job.cache + layout.tables_offset,
    }
    with f.loop(0, header.relocation_count) as index:
        relocation = f.load_record(Relocation, job.image + header.relocations_offset, index)
        value = f.load_word(job.registers, relocation.register)
        is_choice = relocation.region.equals(int(Region.SYMBOL_CHOICE))
        base = Variable(f.make_integer(0))
        for region, region_address in bases.items():
            base.value = relocation.region.equals(int(region)).select(region_address, base.value)
        with f.if_then(relocation.region >= int(Region.SYMBOL)):
            base.value = f.load_word(job.symbols, relocation.symbol + is_choice.select(value, 0))
        f.store_word(base.value + relocation.addend + (~is_choice).select(value, 0), words, index)


def _start_instance(
    f: Function, layout: _InstanceLayout, instance: Value, slice_index: Value
) -> None:
    """Copy the inputs that kernels read past into the arena. Bind the others, and outputs."""
    job, program = layout.job, f.load_record(ProgramHeader, layout.locate_words(instance))
    with f.loop(0, program.input_copy_count) as index:
        copy = f.load_record(TensorBinding, program.input_copies, index)
        source = f.load_record(InputTensor, job.inputs, copy.tensor_index).data
        f.copy_memory(copy.address, source + slice_index * copy.slice_bytes, copy.amount)
    with f.loop(0, program.input_patch_count) as index:
        patch = f.load_record(TensorBinding, program.input_patches, index)
        source = f.load_record(InputTensor, job.inputs, patch.tensor_index).data
        f.store(source + slice_index * patch.slice_bytes + patch.amount, patch.address)
    with f.loop(0, program.output_patch_count) as index:
        patch = f.load_record(TensorBinding, program.output_patches, index)
        output = f.load_word(job.outputs, patch.tensor_index)
        f.store(output + slice_index * patch.slice_bytes + patch.amount, patch.address)
    f.clear_memory(layout.locate_workspace(instance), layout.counter_bytes)
    f.store(f.read_clock(), layout.locate_counters(instance).ticks)


def _add_step_ticks(f: Function, layout: _InstanceLayout, instance: Value) -> None:
    ticks, step_ticks = layout.locate_counters(instance).ticks, layout.job.step_ticks
    with f.if_then(~step_ticks.equals(0)):
        start = Variable(f.load_word(ticks, 0))
        with f.loop(0, layout.header.step_count) as step:
            end = f.load_word(ticks, step + 1).maximum(start.value)
            f.atomic_add(step_ticks + step * WORD_BYTES, end - start.value)
            start.value = end


@dataclass(frozen=True)
class EvaluateKernel:
    """(job): `emit_evaluate` as a function."""

    argument_count: ClassVar[int] = 1

    def emit(self, f: Function) -> None:
        emit_evaluate(f, *f.arguments)
