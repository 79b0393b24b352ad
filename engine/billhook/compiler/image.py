"""Serializes a schedule as a program image: the format that `kernels.program_loader` runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from billhook.arrays import Array, round_up
from billhook.compiler.schedule.input_elision import find_direct_inputs
from billhook.compiler.schedule.layout import Buffer, View
from billhook.compiler.schedule.memory_planner import plan_buffer_offsets
from billhook.compiler.schedule.steps import (
    Address,
    GeneratedTable,
    KernelChoice,
    StepSchedule,
    Word,
)
from billhook.compiler.step_metadata import StepMetadata
from billhook.compiler.symbolic import SymbolicInt, Trace, get_active_trace, is_static
from billhook.kernels.ir_builder import WORD_BYTES
from billhook.kernels.jit import Kernel
from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.program_loader import (
    ImageHeader,
    ProgramHeader,
    Region,
    Relocation,
    TensorBinding,
)
from billhook.kernels.size_evaluator import Guard

_FAULT_BYTES = Buffer(0)


class ImageOutput(NamedTuple):
    """An output that the caller allocates."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    """None for a size that depends on the inputs."""


@dataclass(frozen=True, eq=False)
class ProgramImage:
    """A compiled program, free of addresses."""

    data: Array
    """int64: an ImageHeader and the arrays that it refers to."""
    symbols: tuple[Kernel | Array, ...]
    """The kernels and constants whose addresses the loader needs, in order."""
    outputs: tuple[ImageOutput, ...]
    steps: tuple[StepMetadata, ...]
    is_batch_parallel: bool

    @property
    def header(self) -> ImageHeader[int]:
        return ImageHeader(*self.data[: len(ImageHeader._fields)].tolist())


def build_image(schedule: StepSchedule, slice_count: int = 0) -> ProgramImage:
    """Plan the memory of `schedule` and serialize it with the guards of the active trace.

    With a `slice_count`, the schedule is for one slice of the batch: axis 0 of its outputs, and of
    the inputs that are smaller than the traced ones.
    """
    trace = get_active_trace()
    linker = _Linker(schedule, trace)
    dimensions, shapes = [], {}
    for name, view in schedule.outputs.items():
        shape = list(view.array.shape)
        if slice_count:
            shape[0] *= slice_count
        dimensions += shape
        shapes[name] = tuple(size if is_static(size) else None for size in shape)
    sizes = (linker.arena_bytes, linker.table_bytes, slice_count, *dimensions)
    size_registers = [trace.get_register(size) for size in sizes]
    relocations = np.array(linker.relocations, np.int64)
    column = Relocation._fields.index("register")
    roots = [*trace.guards, *size_registers, *np.unique(relocations[:, column]).tolist()]
    instructions, renumbered = _compact_instructions(trace, trace.find_live_registers(roots))
    relocations[:, column] = renumbered[relocations[:, column]]
    arrays = (instructions, relocations, renumbered[size_registers[3:]])
    offsets = np.cumsum([len(ImageHeader._fields), *(x.size for x in arrays)]) * WORD_BYTES
    arena_register, table_register, slice_register = renumbered[size_registers[:3]]
    header = ImageHeader(
        instruction_count=len(instructions),
        instructions_offset=offsets[0],
        relocation_count=len(relocations),
        relocations_offset=offsets[1],
        step_count=len(schedule.steps),
        arena_bytes_register=arena_register,
        table_bytes_register=table_register,
        slice_count_register=slice_register,
        dimension_count=len(dimensions),
        dimensions_offset=offsets[2],
    )
    return ProgramImage(
        np.concatenate([header, *(array.ravel() for array in arrays)], dtype=np.int64),
        tuple(linker.symbols),
        tuple(
            ImageOutput(name, x.array.dtype.name, shapes[name])
            for name, x in schedule.outputs.items()
        ),
        tuple(step.metadata for step in schedule.steps),
        bool(slice_count),
    )


def _compact_instructions(trace: Trace, registers: list[int]) -> tuple[Array, Array]:
    """Return the Instruction rows of `registers`, and the new index of each old register."""
    renumbered = np.zeros(len(trace.instructions), np.int64)
    renumbered[registers] = range(len(registers))
    rows = []
    for register in registers:
        opcode, *operands = trace.instructions[register]
        if opcode.is_arithmetic:
            operands = renumbered[operands].tolist()
        rows.append((opcode, *operands, int(trace.guards.get(register, Guard.NONE))))
    return np.array(rows, np.int64), renumbered


@dataclass(frozen=True)
class _RegionOffset:
    region: Region
    offset: int


class _Linker:
    """Flattens nested records of words into relocations."""

    def __init__(self, schedule: StepSchedule, trace: Trace) -> None:
        self._trace = trace
        self._outputs = {view.buffer: index for index, view in enumerate(schedule.outputs.values())}
        self._direct_inputs = {
            buffer: self._describe_input_copy(name, schedule.inputs[name])
            for buffer, name in find_direct_inputs(schedule).items()
        }
        self._input_patches: list[Word | _RegionOffset] = []
        self._offsets, self.arena_bytes = plan_buffer_offsets(self._find_lifetimes(schedule))
        self.table_bytes = round_up(len(schedule.steps), CACHE_LINE_BYTES)
        self.relocations: list[Relocation[int]] = []
        self.symbols: list[Kernel | Array] = []
        self._symbol_indexes: dict[object, int] = {}
        self._table_offsets: dict[GeneratedTable, int] = {}
        self._tables: list[Word | _RegionOffset] = []
        self._output_patches: list[Word | _RegionOffset] = []
        self._zero_register = trace.get_register(0)
        steps: list[Word] = []
        for index, step in enumerate(schedule.steps):
            fault = Address(_FAULT_BYTES, index)
            steps += [step.select_kernel(), step.build_arguments(fault), step.unit_count]
        copies = [
            word
            for name, view in schedule.inputs.items()
            if view.buffer not in self._direct_inputs
            for word in self._describe_input_copy(name, view)
        ]
        header_length = len(ProgramHeader._fields)
        self.relocations += [self._relocate(0)] * header_length
        header = ProgramHeader[Word | _RegionOffset](
            self._link_record(steps),
            self._link_record(copies),
            len(copies) // len(TensorBinding._fields),
            self._link_record(self._input_patches),
            len(self._input_patches) // len(TensorBinding._fields),
            self._link_record(self._output_patches),
            len(self._output_patches) // len(TensorBinding._fields),
            self._link_record(self._tables),
            len(self._table_offsets),
        )
        self.relocations[:header_length] = map(self._relocate, header)

    def _find_lifetimes(self, schedule: StepSchedule) -> dict[Buffer, tuple[int, int]]:
        lifetimes = {view.buffer: (0, 0) for view in schedule.inputs.values()}
        for index, step in enumerate(schedule.steps):
            for buffer in step.buffers:
                if not buffer.constant and buffer not in self._outputs:
                    lifetimes[buffer] = (lifetimes.get(buffer, (index,))[0], index)
        return {x: span for x, span in lifetimes.items() if x not in self._direct_inputs}

    def _describe_input_copy(self, name: str, view: View) -> list[Word]:
        """Return the fields of the input's TensorBinding."""
        byte_count = math.prod(view.array.shape) * view.array.itemsize
        is_sliced = view.array.shape != self._trace.input_shapes[name]
        index = list(self._trace.example_inputs).index(name)
        return [Address(view.buffer), index, byte_count, byte_count if is_sliced else 0]

    def _link_record(self, record: Sequence[Word | _RegionOffset]) -> _RegionOffset:
        """Append `record` and the records that it points to. Return its address."""
        start = len(self.relocations)
        self.relocations += [self._relocate(0)] * len(record)
        for position, word in enumerate(record, start):
            if isinstance(word, Address) and word.buffer in self._outputs:
                address = _RegionOffset(Region.WORDS, position * WORD_BYTES)
                index, slice_bytes = self._outputs[word.buffer], word.buffer.byte_count
                self._output_patches += [address, index, word.offset, slice_bytes]
            elif isinstance(word, Address) and word.buffer in self._direct_inputs:
                _, input_index, _, input_slice_bytes = self._direct_inputs[word.buffer]
                address = _RegionOffset(Region.WORDS, position * WORD_BYTES)
                self._input_patches += [address, input_index, word.offset, input_slice_bytes]
            else:
                self.relocations[position] = self._relocate(word)
        return _RegionOffset(Region.WORDS, start * WORD_BYTES)

    def _relocate(self, word: Word | _RegionOffset) -> Relocation[int]:
        match word:
            case int() | np.integer() | SymbolicInt():
                return self._make_relocation(Region.ABSOLUTE, cast(int, word))
            case _RegionOffset(region, offset):
                return self._make_relocation(region, offset)
            case list():
                return self._relocate(self._link_record(word))
            case Address(buffer, offset) if buffer is _FAULT_BYTES:
                return self._make_relocation(Region.TABLES, offset)
            case Address(buffer, offset) if buffer.sizes:
                # Kernels may read past either end: that stays within the job's padded cache.
                record = self._link_record(buffer.sizes)
                return self._make_relocation(Region.WORDS, record.offset + offset)
            case Address(buffer, offset) if buffer.memory is None:
                return self._make_relocation(Region.ARENA, self._offsets[buffer] + offset)
            case Address(Buffer(memory=np.ndarray() as memory), offset):
                return self._make_relocation(Region.SYMBOL, offset, self._add_symbol(memory))
            case GeneratedTable():
                return self._make_relocation(Region.TABLES, self._add_table(word))
            case KernelChoice(index, kernels):
                first_symbol = len(self.symbols)
                self.symbols += kernels
                register = self._trace.get_register(index)
                return Relocation(0, register, Region.SYMBOL_CHOICE, first_symbol)
        assert not isinstance(word, Address)
        return self._make_relocation(Region.SYMBOL, 0, self._add_symbol(word))

    def _make_relocation(self, region: Region, offset: int, symbol: int = 0) -> Relocation[int]:
        if isinstance(offset, SymbolicInt):
            return Relocation(0, self._trace.get_register(offset), region, symbol)
        return Relocation(offset, self._zero_register, region, symbol)

    def _add_symbol(self, symbol: Kernel | Array) -> int:
        key = id(symbol) if isinstance(symbol, np.ndarray) else symbol
        if key not in self._symbol_indexes:
            if not isinstance(symbol, np.ndarray):
                repr(symbol)  # Pins any symbolic size among the kernel's fields.
            self._symbol_indexes[key] = len(self.symbols)
            self.symbols.append(symbol)
        return self._symbol_indexes[key]

    def _add_table(self, table: GeneratedTable) -> int:
        if table not in self._table_offsets:
            offset = self._table_offsets[table] = self.table_bytes
            self.table_bytes += round_up(table.byte_count, CACHE_LINE_BYTES)
            address = _RegionOffset(Region.TABLES, offset)
            self._tables += [table.kernel, list(table.arguments), address]
        return self._table_offsets[table]
