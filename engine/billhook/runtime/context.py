"""The cores that engines run on, divided into streams that each serve one call at a time."""

import os
from collections.abc import Callable, Collection, Sequence
from enum import StrEnum
from numbers import Integral
from queue import SimpleQueue
from typing import Any

from billhook.errors import UserError
from billhook.hardware import count_available_cores, list_cores_by_numa_node
from billhook.kernels.target import CpuTarget, get_host_target
from billhook.kernels.thread_pool import ThreadPool

CORES_PER_STREAM = 4
PINNING_VARIABLE = "BILLHOOK_PIN_THREADS"


class Scheduler(StrEnum):
    """How concurrent calls share the cores."""

    single_stream = "single_stream"
    """Calls run one after another, each on all cores: the lowest latency."""
    multi_stream = "multi_stream"
    """Calls run concurrently, each on a fraction of the cores: the highest throughput."""
    elastic = "elastic"
    """One stream for each NUMA node, whose threads stay on that node."""
    default = single_stream


class Context:
    """A set of thread pools. Engines that share one never compete for cores.

    `pin_threads` binds each thread to one core, on Linux. It defaults to `BILLHOOK_PIN_THREADS=1`.
    """

    def __init__(
        self,
        num_cores: int | None = None,
        num_streams: int | None = None,
        scheduler: Scheduler | str | None = Scheduler.multi_stream,
        *,
        target: CpuTarget | None = None,
        pin_threads: bool | None = None,
    ) -> None:
        validate_count("num_cores", num_cores)
        validate_count("num_streams", num_streams)
        if scheduler is None:
            scheduler = "multi_stream" if (num_streams or 1) > 1 else "single_stream"
        if scheduler not in Scheduler.__members__:
            raise UserError(f"scheduler must be one of {', '.join(Scheduler)}, got {scheduler!r}.")
        if pin_threads is None:
            pin_threads = os.environ.get(PINNING_VARIABLE) == "1"
        self._arguments = (num_cores, num_streams, scheduler, target, pin_threads)
        self.scheduler = Scheduler[scheduler]
        self.target = target or get_host_target()
        available_count = count_available_cores()
        self.num_cores = min(num_cores or available_count, available_count)
        self.num_streams, nodes = 1, list_cores_by_numa_node()
        if self.scheduler == Scheduler.multi_stream:
            self.num_streams = num_streams or max(2, self.num_cores // CORES_PER_STREAM)
        elif self.scheduler == Scheduler.elastic:
            self.num_streams = min(max(len(nodes), 1), self.num_cores)
        self.cores_per_stream = max(1, self.num_cores // self.num_streams)
        self._affinities = [
            self._assign_cpus(stream, nodes, pin_threads) for stream in range(self.num_streams)
        ]
        # By process id: the child of a fork has none of its parent's threads.
        self._idle_pools: dict[int, SimpleQueue[ThreadPool]] = {}

    def __repr__(self) -> str:
        return f"Context(num_cores={self.num_cores}, num_streams={self.num_streams})"

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *arguments, target, pin_threads = state
        Context.__init__(self, *arguments, target=target, pin_threads=pin_threads)

    def run_on_stream[T](self, work: Callable[[ThreadPool], T]) -> T:
        """Wait for a stream, and return `work` of its thread pool."""
        idle_pools = self._idle_pools.get(os.getpid()) or self._create_pools()
        held: list[ThreadPool] = []
        try:
            # One C call both takes the pool and records it, so KeyboardInterrupt cannot lose it.
            held.extend(map(SimpleQueue.get, [idle_pools]))
            return work(held[0])
        finally:
            if held:
                idle_pools.put(held[0])

    def _create_pools(self) -> SimpleQueue[ThreadPool]:
        pools: SimpleQueue[ThreadPool] = SimpleQueue()
        for affinities in self._affinities:
            pools.put(ThreadPool(self.cores_per_stream, self.target, affinities))
        return self._idle_pools.setdefault(os.getpid(), pools)

    def _assign_cpus(
        self, stream: int, nodes: list[list[int]], pin_threads: bool
    ) -> Sequence[Collection[int]]:
        """Return the CPUs that each thread of `stream` may run on, or nothing for no limit."""
        cpus, first = [cpu for node in nodes for cpu in node], stream * self.cores_per_stream
        is_per_node = self.scheduler == Scheduler.elastic and len(nodes) > 1
        if is_per_node:
            cpus, first = nodes[stream], 0
        if pin_threads and cpus:
            return [[cpus[(first + thread) % len(cpus)]] for thread in range(self.cores_per_stream)]
        return [cpus] * self.cores_per_stream if is_per_node else ()


def validate_count(name: str, count: object) -> None:
    """Raise `UserError` unless the parameter `name` is None or a positive integer."""
    if count is not None and not (isinstance(count, Integral) and int(count) > 0):
        raise UserError(f"{name} must be a positive integer, got {count!r}.")
