"""The threads and the memory that calibration and the solvers may use."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from billhook.arrays import FloatArray
from billhook.hardware import count_available_cores
from billhook.samples.spill_cache import SpillCache

_MIN_PARALLEL_MACS = 20_000_000


@dataclass(frozen=True)
class ComputeResources:
    """A spill cache of `memory_bytes`, and an executor with `core_count` threads."""

    spill_cache: SpillCache
    executor: ThreadPoolExecutor
    core_count: int
    memory_bytes: int

    def multiply(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """Compute `left @ right` with the columns split among the threads. Not reentrant."""
        column_count = right.shape[-1]
        if left.size * column_count < _MIN_PARALLEL_MACS:
            return left @ right
        result = np.empty((*left.shape[:-1], column_count), np.float32)
        bounds = (column_count * part // self.core_count for part in range(self.core_count + 1))
        slices = itertools.starmap(slice, itertools.pairwise(bounds))
        list(
            self.executor.map(
                lambda columns: np.matmul(left, right[..., columns], out=result[..., columns]),
                slices,
            )
        )
        return result

    def map_within_memory[T, R](
        self, function: Callable[[T], R], items: Sequence[T], item_bytes: int
    ) -> Iterator[R]:
        """Map in parallel, with as many calls of `item_bytes` at once as `memory_bytes` allows."""
        slots = threading.Semaphore(max(1, self.memory_bytes // max(item_bytes, 1)))

        def call_in_slot(item: T) -> R:
            with slots:
                return function(item)

        return self.executor.map(call_in_slot, items)


@contextmanager
def open_compute_resources(memory_bytes: int) -> Iterator[ComputeResources]:
    """Limit BLAS to one thread, and start as many executor threads as it would have used.

    BLAS threads spin at their barriers, which makes them many times slower as soon as another
    process uses a core.
    """
    blas = ThreadpoolController().select(user_api="blas")
    core_count = min([count_available_cores(), *(info["num_threads"] for info in blas.info())])
    executor = ThreadPoolExecutor(core_count)
    with blas.limit(limits=1):
        try:
            yield ComputeResources(SpillCache(memory_bytes), executor, core_count, memory_bytes)
        finally:
            executor.shutdown(cancel_futures=True)
