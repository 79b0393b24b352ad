"""A program image loaded into this process, which a thread pool runs in one native call."""

import time
from array import array
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from billhook.arrays import Array
from billhook.compiler.image import ProgramImage
from billhook.errors import UserError
from billhook.graph.inputs import Feed
from billhook.kernels.jit import get_kernel_address, get_kernel_callable
from billhook.kernels.memory import allocate_padded
from billhook.kernels.program_loader import EvaluateKernel, Job
from billhook.kernels.target import CpuTarget
from billhook.kernels.thread_pool import SLEEP_ADDRESS, ThreadPool
from billhook.runtime.step_profile import StepDurations

_FIELD = Job(*range(len(Job._fields)))


def allocate_output(shape: Sequence[int], dtype: str) -> Array:
    """Allocate an output. Kernels write all of it and nothing outside, so it has no padding."""
    return np.empty(shape, dtype)


class BoundInputs:
    """The InputTensor records of one run. It keeps contiguous copies of `arrays` alive."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = [np.asarray(x, order="C") for x in arrays]
        # `array` is several times cheaper to create and to address than a small ndarray.
        self._shapes = [array("q", x.shape) for x in arrays]
        self._records = array("q")
        for x, shape in zip(self._arrays, self._shapes, strict=True):
            self._records.extend((x.ctypes.data, shape.buffer_info()[0]))
        self.address = self._records.buffer_info()[0]


class _JobState:
    """The Job of one program on one thread pool, and the memory that it points to."""

    def __init__(self, image: ProgramImage, symbols: Array, thread_count: int) -> None:
        self.outputs = np.zeros(len(image.outputs), np.int64)
        self.dimensions = np.zeros(image.header.dimension_count, np.int64)
        self._registers = np.zeros(image.header.instruction_count, np.int64)
        self._cache = allocate_padded((0,))
        self.job = array("q", [0] * len(Job._fields))
        self.address = self.job.buffer_info()[0]
        self.job[_FIELD.image], self.job[_FIELD.symbols] = (
            image.data.ctypes.data,
            symbols.ctypes.data,
        )
        self.job[_FIELD.outputs] = self.outputs.ctypes.data
        self.job[_FIELD.dimensions] = self.dimensions.ctypes.data
        self.job[_FIELD.registers] = self._registers.ctypes.data
        self.job[_FIELD.thread_count], self.job[_FIELD.sleep] = thread_count, SLEEP_ADDRESS
        self._cache_address = 0

    def reserve_cache(self, byte_count: int) -> int:
        if len(self._cache) < byte_count:
            cache = allocate_padded((max(byte_count, 2 * len(self._cache)),))
            self._cache, self._cache_address = cache, cache.ctypes.data
        return self._cache_address


class Program:
    """`image` with its kernels compiled for `target`. It holds no state for any one shape."""

    def __init__(self, image: ProgramImage, target: CpuTarget) -> None:
        self.image = image
        addresses = [
            x.ctypes.data if isinstance(x, np.ndarray) else get_kernel_address(x, target)
            for x in image.symbols
        ]
        self._symbols = np.array(addresses, np.int64)
        self._evaluate = get_kernel_callable(EvaluateKernel(), target)
        self._states: WeakKeyDictionary[ThreadPool, _JobState] = WeakKeyDictionary()

    def try_run(
        self, inputs: BoundInputs, thread_pool: ThreadPool, durations: StepDurations | None
    ) -> Feed | None:
        """Return the outputs, or None if `inputs` fail the program's guards.

        `inputs` must have the ranks and types that it was compiled for. The time of each step is
        appended to `durations`.
        """
        if (state := self._states.get(thread_pool)) is None:
            state = self._states[thread_pool] = _JobState(
                self.image, self._symbols, thread_pool.size
            )
        job = state.job
        job[_FIELD.inputs] = inputs.address
        self._evaluate(state.address)
        if not job[_FIELD.is_valid]:
            return None
        thread_pool.wake_workers()
        outputs, dimensions = {}, state.dimensions.tolist()
        for index, (name, dtype, shape) in enumerate(self.image.outputs):
            rank = len(shape)
            outputs[name], dimensions = allocate_output(dimensions[:rank], dtype), dimensions[rank:]
            state.outputs[index] = outputs[name].ctypes.data
        job[_FIELD.cache] = state.reserve_cache(job[_FIELD.cache_bytes])
        job[_FIELD.workspace] = thread_pool.reserve_workspace(job[_FIELD.workspace_bytes])
        if durations is None:
            job[_FIELD.step_ticks] = 0
            thread_pool.run(state.address)
        else:
            self._run_timed(state, thread_pool, durations)
        if (failed_step := job[_FIELD.failed_step]) >= 0:
            raise UserError(self.image.steps[failed_step].describe_index_error())
        return outputs

    def _run_timed(
        self, state: _JobState, thread_pool: ThreadPool, durations: StepDurations
    ) -> None:
        ticks = np.zeros(len(self.image.steps), np.int64)
        state.job[_FIELD.step_ticks] = ticks.ctypes.data
        start = time.perf_counter()
        thread_pool.run(state.address)
        seconds = ticks / max(int(ticks.sum()), 1) * (time.perf_counter() - start)
        durations += zip(self.image.steps, seconds.tolist(), strict=True)
