"""The functions that run a segment inside a library, for both the custom operators and the C ABI.

They do what `runtime.program` does in Python, around the same loader. A run is: `bind_input` for
each input, `begin_run`, binding the outputs, `prepare_run`, `join_run` on each thread, `end_run`.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from billhook.deployment.library_data import (
    LibrarySegment,
    ProgramList,
    ProgramRecord,
    SegmentRecord,
    TensorRecord,
)
from billhook.deployment.library_module import (
    LibraryModule,
    Symbol,
    emit_return,
    return_if,
    to_value,
)
from billhook.deployment.system_functions import CPU_REQUIREMENTS
from billhook.kernels.ir_builder import WORD_BYTES, Function, Variable
from billhook.kernels.memory import ALIGNMENT, GUARD_BYTES
from billhook.kernels.program_loader import (
    ImageHeader,
    Job,
    emit_evaluate,
    emit_finish,
    emit_prepare,
    emit_work,
)
from billhook.kernels.size_evaluator import InputTensor
from billhook.kernels.tiling import SCRATCH_BYTES
from billhook.kernels.values import I8, Value
from billhook.kernels.work_stealing import emit_wait

MAX_THREADS = 256
MAX_RANK = 32
MESSAGE_BYTES = 2048
_SCRATCH_STRIDE = SCRATCH_BYTES + -SCRATCH_BYTES % ALIGNMENT + GUARD_BYTES


class Status(IntEnum):
    """The result of a run."""

    OK = 0
    INVALID_ARGUMENT = 1
    OUT_OF_MEMORY = 2
    BUSY = 3


class Allocation[T](NamedTuple):
    """Memory that grows on demand."""

    memory: T
    capacity: T


class RunState[T](NamedTuple):
    """All that one run at a time needs. Fields that name an array hold its address."""

    segment: T
    program_list: T
    job: T
    program: T
    """The ProgramRecord of the latest run."""
    input_shapes: T
    """MAX_RANK words for each input."""
    message: T
    message_length: T
    allocations: T
    """An Allocation for the cache, the workspace, the scratch memory, and each output."""
    scratch: T
    thread_handles: T
    thread_count: T
    joined_count: T
    """The threads that joined the latest run while it had work, even beyond `thread_count`."""
    is_finished: T
    max_joined_count: T
    is_busy: T
    next_state: T


CACHE, WORKSPACE, SCRATCH, FIRST_OUTPUT = range(4)


def define_runtime(library: LibraryModule, segments: Sequence[LibrarySegment]) -> None:
    """Define the functions that this module's docstring names, and their helpers."""
    _define_message_functions(library)
    _define_state_functions(library, segments)
    _define_input_binding(library)
    _define_run_start(library)
    _define_run_functions(library)


def describe_cpu_error(library: LibraryModule) -> Symbol:
    """Return the message for a CPU that supports none of the library's targets."""
    requirements = " or ".join(CPU_REQUIREMENTS[name] for name in library.platform.target_names)
    return library.add_text(f"This compiled model needs a CPU that has {requirements}.")


def fail_if(
    library: LibraryModule, f: Function, condition: Value, message: str, status: Status
) -> None:
    """If `condition` holds, set the message of the state, `f`'s first argument, and return."""
    with f.if_then(condition):
        library.call(f, "set_message", f.arguments[0], library.add_text(message))
        emit_return(f, status.value)


def _define_message_functions(library: LibraryModule) -> None:
    with library.define_function("append_byte", 2) as f:
        address, byte = f.arguments
        state = f.load_record(RunState, address)
        with f.if_then(state.message_length < MESSAGE_BYTES - 1):
            f.store(byte.convert(I8), state.message + state.message_length)
            f.store(f.make_constant(I8, 0), state.message + state.message_length + 1)
            f.store_fields(RunState, address, message_length=state.message_length + 1)
    with library.define_function("append_text", 2) as f:
        address, cursor = f.arguments[0], Variable(f.arguments[1])
        with f.while_loop(lambda: f.load_unsigned(I8, cursor.value) > 0):
            library.call(f, "append_byte", address, f.load_unsigned(I8, cursor.value))
            cursor.value += 1
    with library.define_function("set_message", 2) as f:
        f.store_fields(RunState, f.arguments[0], message_length=0)
        library.call(f, "append_text", *f.arguments)
    with library.define_function("append_number", 2) as f:
        address, number = f.arguments
        with f.if_then(number < 0):
            library.call(f, "append_byte", address, ord("-"))
        magnitude = number.maximum(-number)
        with f.if_then(magnitude // 10 > 0):
            library.call(f, "append_number", address, magnitude // 10)
        library.call(f, "append_byte", address, magnitude % 10 + ord("0"))
    with library.define_function("append_shape", 3) as f:
        address, rank, shape = f.arguments
        library.call(f, "append_byte", address, ord("["))
        with f.loop(0, rank.minimum(MAX_RANK)) as axis:
            with f.if_then(axis > 0):
                library.call(f, "append_text", address, library.add_text(", "))
            library.call(f, "append_number", address, f.load_word(shape, axis))
        library.call(f, "append_byte", address, ord("]"))


def _define_state_functions(library: LibraryModule, segments: Sequence[LibrarySegment]) -> None:
    headers = [x.header for s in segments for images in s.images.values() for x in images]
    input_count = max(len(segment.inputs) for segment in segments)
    output_count = max(len(segment.outputs) for segment in segments)
    word_counts = {
        "state": len(RunState._fields),
        "job": len(Job._fields),
        "input_shapes": input_count * MAX_RANK,
        "message": MESSAGE_BYTES // WORD_BYTES,
        "allocations": (FIRST_OUTPUT + output_count) * len(Allocation._fields),
        "thread_handles": MAX_THREADS,
        "inputs": input_count * len(InputTensor._fields),
        "outputs": output_count,
        "registers": max(header.instruction_count for header in headers),
        "dimensions": max(header.dimension_count for header in headers),
        "step_ticks": max(header.step_count for header in headers),
    }
    with library.define_function("create_state", 2) as f:
        segment, thread_count = f.arguments
        address = library.call(f, "allocate_zeroed", sum(word_counts.values()) * WORD_BYTES)
        return_if(f, address.equals(0), 0)
        arrays, cursor = {}, address
        for name, word_count in word_counts.items():
            arrays[name], cursor = cursor, cursor + word_count * WORD_BYTES
        for record_type, record in ((RunState, address), (Job, arrays["job"])):
            fields = {name: arrays[name] for name in record_type._fields if name in arrays}
            f.store_fields(record_type, record, **fields)
        f.store_fields(Job, arrays["job"], sleep=to_value(f, Symbol("yield_core")))
        list_offset = library.call(f, "select_target") * (len(ProgramList._fields) * WORD_BYTES)
        program_list = f.load_record(SegmentRecord, segment).program_lists + list_offset
        thread_count = thread_count.minimum(MAX_THREADS)
        f.store_fields(
            RunState, address, segment=segment, program_list=program_list, thread_count=thread_count
        )
        emit_return(f, address)
    with library.define_function("destroy_state", 1) as f:
        allocations = f.load_record(RunState, f.arguments[0]).allocations
        with f.loop(0, FIRST_OUTPUT + output_count) as index:
            library.call(f, "free_memory", f.load_record(Allocation, allocations, index).memory)
        library.call(f, "free_memory", *f.arguments)
    # (state, index, byte_count) returns aligned, padded memory: zeroed if it is new, 0 if none.
    with library.define_function("reserve_memory", 3) as f:
        address, index, byte_count = f.arguments
        record_bytes = len(Allocation._fields) * WORD_BYTES
        record = f.load_record(RunState, address).allocations + index * record_bytes
        old = f.load_record(Allocation, record)
        with f.if_then((old.capacity < byte_count) | old.memory.equals(0)):
            library.call(f, "free_memory", old.memory)
            capacity = byte_count.maximum(old.capacity + (old.capacity >> 1))
            memory = library.call(f, "allocate_zeroed", capacity + (2 * GUARD_BYTES + ALIGNMENT))
            capacity = (memory > 0).select(capacity, 0)
            f.store_fields(Allocation, record, memory=memory, capacity=capacity)
            return_if(f, memory.equals(0), 0)
        memory = f.load_record(Allocation, record).memory
        emit_return(f, (memory + (GUARD_BYTES + ALIGNMENT - 1)) & -ALIGNMENT)


def _define_input_binding(library: LibraryModule) -> None:
    """bind_input(state, index, element_type, rank, shape, data) returns a Status."""
    with library.define_function("bind_input", 6) as f:
        address, index, element_type, rank, shape, data = f.arguments
        state = f.load_record(RunState, address)
        segment = f.load_record(SegmentRecord, state.segment)
        expected = f.load_record(TensorRecord, segment.inputs, index)
        is_valid = Variable(element_type.equals(expected.element_type) & rank.equals(expected.rank))
        is_empty = Variable(rank < 0)
        with f.if_then(is_valid.value), f.loop(0, rank) as axis:
            size, limit = f.load_word(shape, axis), f.load_word(expected.max_shape, axis)
            is_valid.value &= size >= f.load_word(expected.min_shape, axis)
            is_valid.value &= (size <= limit) | (limit < 0)
            is_empty.value |= size.equals(0)
        with f.if_then(~is_valid.value):
            library.call(f, "set_message", address, f.load_word(segment.input_errors, index))
            library.call(f, "append_text", address, library.add_text("element type "))
            library.call(f, "append_number", address, element_type)
            library.call(f, "append_text", address, library.add_text(" of shape "))
            library.call(f, "append_shape", address, rank, shape)
            library.call(f, "append_byte", address, ord("."))
            emit_return(f, Status.INVALID_ARGUMENT.value)
        is_missing = data.equals(0) & ~is_empty.value
        fail_if(library, f, is_missing, "An input's data is NULL.", Status.INVALID_ARGUMENT)
        record_bytes = len(InputTensor._fields) * WORD_BYTES
        record = f.load_record(Job, state.job).inputs + index * record_bytes
        f.store_fields(InputTensor, record, data=data, shape=shape)


def _define_run_start(library: LibraryModule) -> None:
    """begin_run(state) chooses a program, sets the job's dimensions, and returns a Status."""
    with library.define_function("select_program", 1) as f:
        state = f.load_record(RunState, f.arguments[0])
        program_list = f.load_record(ProgramList, state.program_list)
        with f.loop(0, program_list.program_count) as index:
            address = program_list.programs + index * (len(ProgramRecord._fields) * WORD_BYTES)
            program = f.load_record(ProgramRecord, address)
            f.store_fields(Job, state.job, image=program.image, symbols=program.symbols)
            emit_evaluate(f, state.job)
            return_if(f, f.load_record(Job, state.job).is_valid > 0, address)
    with library.define_function("begin_run", 1) as f:
        [address] = f.arguments
        state = f.load_record(RunState, address)
        f.store_fields(Job, state.job, thread_count=state.thread_count)
        program = library.call(f, "select_program", address)
        f.store_fields(RunState, address, program=program, joined_count=0, is_finished=0)
        job = f.load_record(Job, state.job)
        with f.if_then(program.equals(0)):
            text = library.add_text("The model does not accept this combination of input shapes:")
            library.call(f, "set_message", address, text)
            segment = f.load_record(SegmentRecord, state.segment)
            with f.loop(0, segment.input_count) as index:
                tensor = f.load_record(TensorRecord, segment.inputs, index)
                shape = f.load_record(InputTensor, job.inputs, index).shape
                library.call(f, "append_byte", address, ord(" "))
                library.call(f, "append_text", address, tensor.name)
                library.call(f, "append_shape", address, tensor.rank, shape)
            emit_return(f, Status.INVALID_ARGUMENT.value)
        byte_counts = (job.cache_bytes, job.workspace_bytes, state.thread_count * _SCRATCH_STRIDE)
        cache, workspace, scratch = (
            library.call(f, "reserve_memory", address, index, byte_count)
            for index, byte_count in zip((CACHE, WORKSPACE, SCRATCH), byte_counts, strict=True)
        )
        is_missing = cache.equals(0) | workspace.equals(0) | scratch.equals(0)
        fail_if(library, f, is_missing, "Out of memory for the tensors.", Status.OUT_OF_MEMORY)
        f.store_fields(Job, state.job, cache=cache, workspace=workspace)
        f.store_fields(RunState, address, scratch=scratch)
        step_count = f.load_record(ImageHeader, job.image).step_count
        f.clear_memory(job.step_ticks, step_count * WORD_BYTES)


def _define_run_functions(library: LibraryModule) -> None:
    with library.define_function("prepare_run", 1) as f:
        emit_prepare(f, f.load_record(RunState, f.arguments[0]).job)
    # A thread returns only when the run has no work left, so no thread is counted twice.
    with library.define_function("join_run", 1) as f:
        [address] = f.arguments
        state = f.load_record(RunState, address)
        is_finished = f.locate_field(RunState, address, "is_finished")
        return_if(f, f.atomic_load(is_finished) > 0, 0)
        thread = f.atomic_add(f.locate_field(RunState, address, "joined_count"), 1)
        with f.if_then(thread < state.thread_count):
            emit_work(f, state.job, thread, state.scratch + thread * _SCRATCH_STRIDE)
            f.atomic_store(1, is_finished)
        emit_wait(f, lambda: f.atomic_load(is_finished) > 0, to_value(f, Symbol("yield_core")))
    with library.define_function("end_run", 1) as f:
        [address] = f.arguments
        state = f.load_record(RunState, address)
        emit_finish(f, state.job)
        failed_step = f.load_record(Job, state.job).failed_step
        with f.if_then(failed_step >= 0):
            messages = f.load_record(ProgramRecord, state.program).index_errors
            library.call(f, "set_message", address, f.load_word(messages, failed_step))
            emit_return(f, Status.INVALID_ARGUMENT.value)
