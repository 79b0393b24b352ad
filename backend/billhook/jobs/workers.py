"""The interface of the machines that run jobs, and its local implementation."""

import contextlib
import subprocess
import threading
import time
from pathlib import Path
from typing import Protocol

from billhook import documents
from billhook.hardware import CpuArchitecture, count_available_cores
from billhook.jobs.protocol import Documents, JobSpec
from billhook.jobs.results import MachineDescription
from billhook.jobs.supervisor import JobHandle, start_job_process, supervise_job
from billhook.store.files import FileStore

QUERY_TIMEOUT_SECONDS = 300


class Worker(Protocol):
    """Runs one job at a time, so that jobs do not disturb each other's timings."""

    @property
    def name(self) -> str: ...

    @property
    def cpu(self) -> CpuArchitecture: ...

    @property
    def core_count(self) -> int: ...

    def run_job(self, spec: JobSpec, output_directory: Path, handle: JobHandle) -> Documents:
        """See `supervise_job`. May also raise `WorkerLostError`."""


class WorkerPool(Protocol):
    """A changing set of remote workers."""

    def list_workers(self) -> list[Worker]:
        """Return the workers found by the last `refresh_workers`, without blocking."""

    def refresh_workers(self) -> None:
        """Find the workers that joined or left."""


class LocalWorker:
    """The server's own machine. It can keep a subprocess on standby, with its imports done."""

    name = "local"

    def __init__(self, files: FileStore) -> None:
        self.core_count = count_available_cores()
        self._description: MachineDescription | None = None
        self._description_lock = threading.Lock()
        self._files = files
        self._standby: subprocess.Popen[bytes] | None = None
        self._standby_requested_at = 0.0
        self._lock = threading.Lock()

    @property
    def cpu(self) -> CpuArchitecture:
        """The machine's CPU. See `describe_machine`."""
        return self.describe_machine().cpu

    def describe_machine(self) -> MachineDescription:
        """Return the CPU and the engines. The first call asks a subprocess, and takes a second."""
        with self._description_lock:
            if self._description is None:
                spec = JobSpec(
                    "billhook.jobs.handlers.system:describe_machine", QUERY_TIMEOUT_SECONDS
                )
                with self._files.create_temporary_directory() as directory:
                    child = start_job_process()
                    results = supervise_job(child, spec, self._files, directory, JobHandle())
                self._description = documents.load(MachineDescription, results["machine"])
            return self._description

    def run_job(self, spec: JobSpec, output_directory: Path, handle: JobHandle) -> Documents:
        """See `supervise_job`."""
        with self._lock:
            self._start_standby()
            child, self._standby = self._standby, None
        assert child
        return supervise_job(child, spec, self._files, output_directory, handle)

    def start_standby(self) -> None:
        """Start the next job's subprocess now, which saves that job one or two seconds."""
        with self._lock, contextlib.suppress(OSError):  # The job will report that error.
            self._start_standby()

    def stop_standby(self, min_idle_seconds: float = 0.0) -> None:
        """Kill the standby subprocess, if it has not been requested for `min_idle_seconds`."""
        with self._lock:
            if time.monotonic() >= self._standby_requested_at + min_idle_seconds:
                self._kill_standby()

    def _start_standby(self) -> None:
        self._standby_requested_at = time.monotonic()
        if self._standby is None or self._standby.poll() is not None:
            self._kill_standby()
            self._standby = start_job_process()

    def _kill_standby(self) -> None:
        if self._standby:
            with self._standby:
                self._standby.kill()
            self._standby = None
