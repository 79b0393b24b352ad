"""The library's C ABI, and the header that declares it."""

from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import NamedTuple

from billhook.deployment.description import TensorRange
from billhook.deployment.library_data import SegmentRecord, TensorRecord
from billhook.deployment.library_module import (
    LibraryModule,
    Symbol,
    emit_return,
    return_if,
    to_value,
)
from billhook.deployment.library_runtime import (
    FIRST_OUTPUT,
    RunState,
    Status,
    describe_cpu_error,
    fail_if,
)
from billhook.kernels.ir_builder import WORD_BYTES, Function, Variable
from billhook.kernels.program_loader import ImageHeader, Job


class _TensorStruct[T](NamedTuple):
    """`billhook_tensor` in the header."""

    element_type: T
    rank: T
    shape: T
    data: T


def render_header(inputs: Sequence[TensorRange], output_names: Sequence[str]) -> str:
    """Return the text of model.h."""
    lines = [
        f"input {index}: {x.name} {x.dtype}{x.format_shape()}" for index, x in enumerate(inputs)
    ]
    lines += [f"output {index}: {name}" for index, name in enumerate(output_names)]
    # Names come from the model, so nothing in them may end the comment.
    escaped = (line.encode("unicode_escape").decode().replace("*", "\\x2a") for line in lines)
    template = Template(files(__package__).joinpath("model.h.template").read_text("utf-8"))
    return template.substitute(
        tensors="\n".join(f" *   {line};" for line in escaped),
        input_count=len(inputs),
        output_count=len(output_names),
    )


def define_c_api(library: LibraryModule, segment: Symbol | None, thread_count: int) -> None:
    """Export the functions of model.h. `segment` is None unless the model is fully native."""
    load_error = library.add_record([library.add_text("")], is_constant=False)
    with library.define_function("billhook_describe", 0, is_exported=True) as f:
        emit_return(f, segment or 0)
    with library.define_function("billhook_load", 1, is_exported=True) as f:
        _emit_load(library, f, segment, load_error, thread_count)
    with library.define_function("billhook_free", 1, is_exported=True) as f:
        return_if(f, f.arguments[0].equals(0), 0)
        library.call(f, "destroy_state", *f.arguments)
    with library.define_function("billhook_last_error", 1, is_exported=True) as f:
        return_if(f, f.arguments[0].equals(0), f.atomic_load(to_value(f, load_error)))
        emit_return(f, f.load_record(RunState, f.arguments[0]).message)
    with library.define_function("run_exclusively", 5) as f:
        _emit_run(library, f)
    with library.define_function("billhook_run", 5, is_exported=True) as f:
        return_if(f, f.arguments[0].equals(0), Status.INVALID_ARGUMENT.value)
        is_busy = f.locate_field(RunState, f.arguments[0], "is_busy")
        return_if(f, f.atomic_exchange(1, is_busy) > 0, Status.BUSY.value)
        status = library.call(f, "run_exclusively", *f.arguments)
        f.atomic_store(0, is_busy)
        emit_return(f, status)
    with library.define_function("billhook_get_step_ticks", 3, is_exported=True) as f:
        address, ticks, capacity = f.arguments
        return_if(f, address.equals(0), 0)
        state = f.load_record(RunState, address)
        return_if(f, state.program.equals(0), 0)
        job = f.load_record(Job, state.job)
        step_count = f.load_record(ImageHeader, job.image).step_count
        f.copy_memory(ticks, job.step_ticks, step_count.minimum(capacity).maximum(0) * WORD_BYTES)
        emit_return(f, step_count)


def _emit_load(
    library: LibraryModule, f: Function, segment: Symbol | None, error: Symbol, thread_count: int
) -> None:
    def return_error(message: Symbol) -> None:
        f.atomic_store(to_value(f, message), to_value(f, error))
        emit_return(f, 0)

    if segment is None:
        message = "Some of this model's nodes need ONNX Runtime. Run model.onnx in it instead."
        return_error(library.add_text(message))
        return
    with f.if_then(library.call(f, "select_target") < 0):
        return_error(describe_cpu_error(library))
    [requested_count] = f.arguments
    count = (requested_count > 0).select(requested_count, thread_count)
    state = library.call(f, "create_state", segment, count)
    with f.if_then(state.equals(0)):
        return_error(library.add_text("Out of memory."))
    emit_return(f, state)


def _emit_run(library: LibraryModule, f: Function) -> None:
    address, inputs, input_count, outputs, output_count = f.arguments
    state = f.load_record(RunState, address)
    segment, job = f.load_record(SegmentRecord, state.segment), f.load_record(Job, state.job)
    is_valid = input_count.equals(segment.input_count) & output_count.equals(segment.output_count)
    is_valid &= ~outputs.equals(0) & (~inputs.equals(0) | input_count.equals(0))
    message = "Expected arrays of BILLHOOK_INPUT_COUNT inputs and BILLHOOK_OUTPUT_COUNT outputs."
    fail_if(library, f, ~is_valid, message, Status.INVALID_ARGUMENT)
    with f.loop(0, input_count) as index:
        tensor = f.load_record(_TensorStruct, inputs, index)
        is_missing = tensor.shape.equals(0) & (tensor.rank > 0)
        fail_if(library, f, is_missing, "An input's shape is NULL.", Status.INVALID_ARGUMENT)
        status = library.call(f, "bind_input", address, index, *tensor)
        return_if(f, status > 0, status)
    status = library.call(f, "begin_run", address)
    return_if(f, status > 0, status)
    shape = Variable(job.dimensions)
    with f.loop(0, output_count) as index:
        expected = f.load_record(TensorRecord, segment.outputs, index)
        byte_count = Variable(expected.element_bytes)
        with f.loop(0, expected.rank) as axis:
            byte_count.value *= f.load_word(shape.value, axis)
        data = library.call(f, "reserve_memory", address, index + FIRST_OUTPUT, byte_count.value)
        fail_if(library, f, data.equals(0), "Out of memory for an output.", Status.OUT_OF_MEMORY)
        f.store_word(data, job.outputs, index)
        fields = _TensorStruct(expected.element_type, expected.rank, shape.value, data)._asdict()
        f.store_fields(_TensorStruct, outputs + index * (len(fields) * WORD_BYTES), **fields)
        shape.value += expected.rank * WORD_BYTES
    library.call(f, "prepare_run", address)
    # Threads live for one run, so none is left at fork or unload. If one fails to start, the
    # others steal its share.
    with f.loop(1, state.thread_count) as thread:
        handle_address = state.thread_handles + thread * WORD_BYTES
        library.call(f, "start_thread", handle_address, Symbol("join_run"), address)
    library.call(f, "join_run", address)
    with f.loop(1, state.thread_count) as thread:
        library.call(f, "join_thread", f.load_word(state.thread_handles, thread))
    emit_return(f, library.call(f, "end_run", address))
