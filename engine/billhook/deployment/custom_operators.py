"""The library's ONNX Runtime interface: `RegisterCustomOps`, and an operator for each segment.

The numbers below are positions in the structs of onnxruntime_c_api.h, which only ever grow.
"""

from collections.abc import Sequence
from typing import NamedTuple

from billhook.deployment.description import MIN_ONNX_RUNTIME_VERSION
from billhook.deployment.library_data import SegmentRecord, TensorRecord
from billhook.deployment.library_module import (
    Argument,
    LibraryModule,
    Symbol,
    call_pointer,
    emit_return,
    return_if,
    to_value,
)
from billhook.deployment.library_runtime import (
    MAX_RANK,
    MAX_THREADS,
    RunState,
    describe_cpu_error,
)
from billhook.kernels.ir_builder import WORD_BYTES, Function, Variable
from billhook.kernels.program_loader import Job
from billhook.kernels.values import I32, I64, Value
from billhook.kernels.work_stealing import emit_wait

API_VERSION = 17  # The first with KernelContext_ParallelFor.
_ORT_FAIL, _ORT_INVALID_ARGUMENT = 1, 2
_API_INDEXES = {
    "CreateStatus": 0,
    "CreateCustomOpDomain": 26,
    "CustomOpDomain_Add": 27,
    "AddCustomOpDomain": 28,
    "GetTensorMutableData": 51,
    "GetTensorElementType": 60,
    "GetDimensionsCount": 61,
    "GetDimensions": 62,
    "GetTensorTypeAndShape": 65,
    "KernelContext_GetInput": 90,
    "KernelContext_GetOutput": 91,
    "ReleaseTensorTypeAndShapeInfo": 99,
    "KernelContext_ParallelFor": 274,
}
# OrtCustomOp is a version and function pointers. Ours has its name and segment after them.
_OPERATOR_FUNCTIONS = {
    2: "get_operator_name",
    3: "return_zero",  # GetExecutionProviderType: null is the CPU.
    4: "get_inputs_type",
    5: "get_input_count",
    6: "get_outputs_type",
    7: "get_output_count",
    9: "destroy_kernel",
    10: "return_zero",  # GetInputCharacteristic: required.
    11: "return_zero",  # GetOutputCharacteristic
    12: "return_zero",  # GetInputMemoryType
    17: "create_kernel",  # CreateKernelV2
    18: "compute",  # KernelComputeV2
    20: "return_one",  # GetStartVersion
    21: "return_one",  # GetEndVersion
}
_NAME_INDEX, _SEGMENT_INDEX = 32, 33
# Tasks offered beyond twice the threads seen so far, so that a larger pool is discovered.
_SPARE_TASK_COUNT = 8


class _OperatorKernel[T](NamedTuple):
    """One node of one session, with a stack of the RunStates that no run is using."""

    api: T
    segment: T
    lock: T
    idle_state: T


def get_operator_type(segment_index: int) -> str:
    """Return the op_type of the node that runs a segment."""
    return f"Segment{segment_index}"


def define_custom_operators(
    library: LibraryModule, domain: str, segments: Sequence[Symbol], thread_count: int
) -> None:
    """Export `RegisterCustomOps`. `thread_count` is the guess for a session's first run."""
    _define_schema_functions(library)
    _define_kernel_lifecycle(library)
    _define_compute(library, thread_count)
    with library.define_function("RegisterCustomOps", 2, is_exported=True) as f:
        options, api_base = f.arguments
        get_api = f.load_word(api_base, 0)
        api = _OrtApi(f, call_pointer(f, get_api, API_VERSION))
        with f.if_then(api.address.equals(0)):
            message = f"This compiled model needs ONNX Runtime {MIN_ONNX_RUNTIME_VERSION} or later."
            _OrtApi(f, call_pointer(f, get_api, 1)).return_error(library.add_text(message))
        with f.if_then(library.call(f, "select_target") < 0):
            api.return_error(describe_cpu_error(library))
        domain_address = api.get_result("CreateCustomOpDomain", library.add_text(domain))
        for index, segment in enumerate(segments):
            words: list[Symbol | int] = [API_VERSION, *[0] * (_NAME_INDEX - 1)]
            for position, name in _OPERATOR_FUNCTIONS.items():
                words[position] = Symbol(name)
            words += [library.add_text(get_operator_type(index)), segment]
            api.call_checked("CustomOpDomain_Add", domain_address, library.add_record(words))
        api.call_checked("AddCustomOpDomain", options, domain_address)


class _OrtApi:
    """Emits calls to the OrtApi at `address`, within a function that returns an OrtStatus."""

    def __init__(self, f: Function, address: Value) -> None:
        self._f, self.address = f, address

    def call(self, name: str, *arguments: Argument) -> Value:
        function = self._f.load_word(self.address, _API_INDEXES[name])
        return call_pointer(self._f, function, *arguments)

    def call_checked(self, name: str, *arguments: Argument) -> None:
        status = self.call(name, *arguments)
        return_if(self._f, ~status.equals(0), status)

    def get_result(self, name: str, *arguments: Argument) -> Value:
        """Call a function whose last parameter receives its result."""
        result = Variable(self._f.make_integer(0))
        self.call_checked(name, *arguments, result.address)
        return result.value

    def return_error(self, message: Argument, code: int = _ORT_FAIL) -> None:
        emit_return(self._f, self.call("CreateStatus", code, message))


def _define_schema_functions(library: LibraryModule) -> None:
    for name, result in (("return_zero", 0), ("return_one", 1)):
        with library.define_function(name, 0) as f:
            emit_return(f, result)
    with library.define_function("get_operator_name", 1) as f:
        emit_return(f, f.load_word(f.arguments[0], _NAME_INDEX))
    for tensors, count in (("inputs", "input_count"), ("outputs", "output_count")):
        with library.define_function(f"get_{count}", 1) as f:
            segment = f.load_record(SegmentRecord, f.load_word(f.arguments[0], _SEGMENT_INDEX))
            emit_return(f, getattr(segment, count))
        with library.define_function(f"get_{tensors}_type", 2) as f:
            segment = f.load_record(SegmentRecord, f.load_word(f.arguments[0], _SEGMENT_INDEX))
            tensor = f.load_record(TensorRecord, getattr(segment, tensors), f.arguments[1])
            emit_return(f, tensor.element_type)


def _define_kernel_lifecycle(library: LibraryModule) -> None:
    with library.define_function("create_kernel", 4) as f:
        operator, api, _, result = f.arguments
        kernel = library.call(f, "allocate_zeroed", len(_OperatorKernel._fields) * WORD_BYTES)
        with f.if_then(kernel.equals(0)):
            _OrtApi(f, api).return_error(library.add_text("Out of memory."))
        segment = f.load_word(operator, _SEGMENT_INDEX)
        f.store_fields(_OperatorKernel, kernel, api=api, segment=segment)
        f.store(kernel, result)
    with library.define_function("destroy_kernel", 1) as f:
        [kernel] = f.arguments
        return_if(f, kernel.equals(0), 0)
        cursor = Variable(f.load_record(_OperatorKernel, kernel).idle_state)
        with f.while_loop(lambda: ~cursor.value.equals(0)):
            next_state = f.load_record(RunState, cursor.value).next_state
            library.call(f, "destroy_state", cursor.value)
            cursor.value = next_state
        library.call(f, "free_memory", kernel)
    # (kernel, state) pushes `state` onto the idle stack. If it is 0, it pops one, or returns 0.
    with library.define_function("exchange_state", 2) as f:
        kernel, state = f.arguments
        lock = f.locate_field(_OperatorKernel, kernel, "lock")
        sleep = to_value(f, Symbol("yield_core"))
        emit_wait(f, lambda: f.atomic_exchange(1, lock).equals(0), sleep)
        top = f.load_record(_OperatorKernel, kernel).idle_state
        with f.if_else(state.equals(0)) as (pop, push):
            with pop, f.if_then(~top.equals(0)):
                next_state = f.load_record(RunState, top).next_state
                f.store_fields(_OperatorKernel, kernel, idle_state=next_state)
            with push:
                f.store_fields(RunState, state, next_state=top)
                f.store_fields(_OperatorKernel, kernel, idle_state=state)
        f.atomic_store(0, lock)
        emit_return(f, top)


def _define_compute(library: LibraryModule, thread_count: int) -> None:
    with library.define_function("run_operator", 3) as f:
        _emit_operator_run(library, f)
    with library.define_function("compute", 2) as f:
        address, context = f.arguments
        kernel = f.load_record(_OperatorKernel, address)
        state = Variable(library.call(f, "exchange_state", address, 0))
        with f.if_then(state.value.equals(0)):
            state.value = library.call(f, "create_state", kernel.segment, thread_count)
            with f.if_then(state.value.equals(0)):
                _OrtApi(f, kernel.api).return_error(library.add_text("Out of memory."))
        status = library.call(f, "run_operator", state.value, kernel.api, context)
        library.call(f, "exchange_state", address, state.value)
        emit_return(f, status)


def _emit_operator_run(library: LibraryModule, f: Function) -> None:
    address, api_address, context = f.arguments
    api, state = _OrtApi(f, api_address), f.load_record(RunState, address)
    segment, job = f.load_record(SegmentRecord, state.segment), f.load_record(Job, state.job)

    def call_runtime(name: str, *arguments: Argument) -> None:
        with f.if_then(library.call(f, name, address, *arguments) > 0):
            api.return_error(state.message, _ORT_INVALID_ARGUMENT)

    with f.loop(0, segment.input_count) as index:
        tensor = api.get_result("KernelContext_GetInput", context, index)
        type_and_shape = api.get_result("GetTensorTypeAndShape", tensor)
        element_type = api.get_result("GetTensorElementType", type_and_shape)
        rank = api.get_result("GetDimensionsCount", type_and_shape)
        shape = state.input_shapes + index * (MAX_RANK * WORD_BYTES)
        api.call_checked("GetDimensions", type_and_shape, shape, rank.minimum(MAX_RANK))
        api.call("ReleaseTensorTypeAndShapeInfo", type_and_shape)
        data = api.get_result("GetTensorMutableData", tensor)
        call_runtime("bind_input", index, element_type.convert(I32).convert(I64), rank, shape, data)
    call_runtime("begin_run")
    dimensions = Variable(job.dimensions)
    with f.loop(0, segment.output_count) as index:
        rank = f.load_record(TensorRecord, segment.outputs, index).rank
        tensor = api.get_result("KernelContext_GetOutput", context, index, dimensions.value, rank)
        f.store_word(api.get_result("GetTensorMutableData", tensor), job.outputs, index)
        dimensions.value += rank * WORD_BYTES
    library.call(f, "prepare_run", address)
    # The API does not reveal the pool's size, so the threads that join are counted.
    task_count = (state.thread_count * 2 + _SPARE_TASK_COUNT).minimum(MAX_THREADS)
    api.call_checked(
        "KernelContext_ParallelFor", context, Symbol("join_run"), task_count, 0, address
    )
    joined_count = f.load_record(RunState, address).joined_count.maximum(state.max_joined_count)
    call_runtime("end_run")
    f.store_fields(RunState, address, max_joined_count=joined_count, thread_count=joined_count)
