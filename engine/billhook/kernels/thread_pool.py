"""Threads that run one job at a time together. Between jobs they spin briefly, then block."""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from billhook.arrays import Array
from billhook.kernels.ir_builder import Function, Variable
from billhook.kernels.jit import get_kernel_callable
from billhook.kernels.memory import CACHE_LINE_BYTES, allocate_padded
from billhook.kernels.program_loader import Job, emit_finish, emit_prepare, emit_work
from billhook.kernels.target import CpuTarget
from billhook.kernels.tiling import SCRATCH_BYTES
from billhook.kernels.work_stealing import SPINS_BEFORE_SLEEP, emit_pause, emit_wait

if sys.platform == "win32":
    _SLEEP = ctypes.windll.kernel32.SwitchToThread
else:
    _SLEEP = ctypes.CDLL(None).usleep
SLEEP_ADDRESS = ctypes.cast(_SLEEP, ctypes.c_void_p).value or 0
# PyDLL keeps the GIL: releasing it for so short a call would cost a context switch.
_get_current_cpu = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else lambda: -1

# The state that a pool's threads share has a cache line for each of these.
_JOB, _GENERATION, _ACTIVE_WORKERS = (line * CACHE_LINE_BYTES for line in range(3))
_IS_PREPARING = _GENERATION + 8
_SHARED_STATE_BYTES = 3 * CACHE_LINE_BYTES


@dataclass(frozen=True)
class MainThreadKernel:
    """(shared_state, job, scratch): run an evaluated job with the workers that join it."""

    argument_count: ClassVar[int] = 3

    def emit(self, f: Function) -> None:
        shared_state, job, scratch = f.arguments
        # Copying large inputs takes longer than the workers would otherwise spin.
        f.atomic_store(1, shared_state + _IS_PREPARING)
        emit_prepare(f, job)
        f.atomic_store(job, shared_state + _JOB)
        f.atomic_add(shared_state + _GENERATION, 1)
        f.atomic_store(0, shared_state + _IS_PREPARING)
        emit_work(f, job, f.make_integer(0), scratch)
        f.atomic_store(0, shared_state + _JOB)
        sleep = f.load_record(Job, job).sleep
        emit_wait(f, lambda: f.atomic_load(shared_state + _ACTIVE_WORKERS).equals(0), sleep)
        emit_finish(f, job)


@dataclass(frozen=True)
class WorkerThreadKernel:
    """(shared_state, thread, scratch): join each job, and return after SPINS_BEFORE_SLEEP idle."""

    argument_count: ClassVar[int] = 3

    def emit(self, f: Function) -> None:
        shared_state, thread, scratch = f.arguments
        last_generation, spin_count = Variable(f.make_integer(-1)), Variable(f.make_integer(0))
        with f.while_loop(lambda: spin_count.value < SPINS_BEFORE_SLEEP):
            generation = f.atomic_load(shared_state + _GENERATION)
            with f.if_then(~generation.equals(last_generation.value)):
                last_generation.value, spin_count.value = generation, f.make_integer(0)
                f.atomic_add(shared_state + _ACTIVE_WORKERS, 1)
                job = f.atomic_load(shared_state + _JOB)
                with f.if_then(~job.equals(0)):
                    emit_work(f, job, thread, scratch)
                f.atomic_add(shared_state + _ACTIVE_WORKERS, -1)
            spin_count.value += f.atomic_load(shared_state + _IS_PREPARING) ^ 1
            emit_pause(f)


@dataclass
class _WorkerControl:
    is_stopped: bool = False
    caller_cpu: int = -1


class ThreadPool:
    """The caller of `run` is thread 0. The workers start with the first job.

    `affinities`, if given, has for each thread the logical CPUs that it is pinned to.
    """

    def __init__(
        self, size: int, target: CpuTarget, affinities: Sequence[Collection[int]] = ()
    ) -> None:
        self.size, self._target, self._affinities = size, target, affinities
        self._shared_state = allocate_padded((_SHARED_STATE_BYTES,))
        self._scratch = allocate_workspace(SCRATCH_BYTES)
        self._addresses = self._shared_state.ctypes.data, self._scratch.ctypes.data
        self._workspace = (allocate_workspace(0), 0)
        self._wake_locks: list[threading.Lock] = []
        self._control = _WorkerControl()
        weakref.finalize(self, _stop_workers, self._control, self._wake_locks)

    def reserve_workspace(self, byte_count: int) -> int:
        """Return the address of at least `byte_count` bytes, shared by all programs of the pool."""
        if len(self._workspace[0]) < byte_count:
            memory = allocate_workspace(max(byte_count, 2 * len(self._workspace[0])))
            self._workspace = memory, memory.ctypes.data
        return self._workspace[1]

    def wake_workers(self) -> None:
        """Waking takes tens of microseconds, so call this before preparing a run."""
        while len(self._wake_locks) < self.size - 1:
            self._start_worker()
        self._control.caller_cpu = _get_current_cpu()
        _notify_workers(self._wake_locks)

    def run(self, job_address: int) -> None:
        """Run the evaluated Job at `job_address` to its end, without the GIL."""
        shared_state, scratch = self._addresses
        if not self._affinities:
            self._run_main_thread(shared_state, job_address, scratch)
            return
        caller_affinity = os.sched_getaffinity(0)
        try:
            os.sched_setaffinity(0, self._affinities[0])
            self._run_main_thread(shared_state, job_address, scratch)
        finally:
            os.sched_setaffinity(0, caller_affinity)

    @cached_property
    def _run_main_thread(self) -> Callable[..., None]:
        return get_kernel_callable(MainThreadKernel(), self._target)

    def _start_worker(self) -> None:
        kernel = get_kernel_callable(WorkerThreadKernel(), self._target)
        wake_lock = threading.Lock()
        # Registered first: if an interrupt follows, a worker is missing, but no index is shared.
        self._wake_locks.append(wake_lock)
        thread = len(self._wake_locks)
        affinity = self._affinities[thread] if self._affinities else None
        arguments = (kernel, self._shared_state, thread, affinity, wake_lock, self._control)
        threading.Thread(target=_run_worker, args=arguments, name="billhook", daemon=True).start()


def allocate_workspace(byte_count: int) -> Array:
    """Allocate memory whose initial contents no kernel may rely on."""
    return allocate_padded((byte_count,))


def _run_worker(
    kernel: Callable[..., None],
    shared_state: Array,
    thread: int,
    affinity: Collection[int] | None,
    wake_lock: threading.Lock,
    control: _WorkerControl,
) -> None:
    if affinity:
        os.sched_setaffinity(0, affinity)
    scratch = allocate_workspace(SCRATCH_BYTES)
    arguments = shared_state.ctypes.data, thread, scratch.ctypes.data
    while wake_lock.acquire() and not control.is_stopped:
        if not affinity and _get_current_cpu() == control.caller_cpu >= 0:
            _migrate_from_cpu(control.caller_cpu)
        kernel(*arguments)


def _migrate_from_cpu(cpu: int) -> None:
    """Linux tends to wake a thread on its waker's CPU, and may leave both there for seconds."""
    allowed_cpus = os.sched_getaffinity(0)
    with suppress(OSError):  # There is no other CPU.
        os.sched_setaffinity(0, allowed_cpus - {cpu})
        os.sched_setaffinity(0, allowed_cpus)


def _notify_workers(wake_locks: list[threading.Lock]) -> None:
    for wake_lock in wake_locks:
        if wake_lock.locked():
            wake_lock.release()


def _stop_workers(control: _WorkerControl, wake_locks: list[threading.Lock]) -> None:
    control.is_stopped = True
    _notify_workers(wake_locks)
