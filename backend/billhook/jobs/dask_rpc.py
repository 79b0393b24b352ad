"""The functions that the server calls on a Dask worker.

They run on the worker's event loop, so each returns at once and a job's supervisor has its own
thread. A job is not a Dask task, because Dask cannot cancel a running task and repeats one that
kills its worker. Dask passes the worker to any parameter named `dask_worker`.
"""

import contextlib
import functools
import importlib.metadata
import os
import threading
import time
from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from billhook.hardware import CpuArchitecture, cpu_architecture
from billhook.jobs.protocol import (
    Documents,
    JobCancelledError,
    JobFailedError,
    JobSpec,
    convert_exception,
)
from billhook.jobs.supervisor import JobHandle, start_job_process, supervise_job
from billhook.store.files import Bundle, FileStore, hash_and_sync_directory, remove_directories

LEASE_SECONDS = 30.0
"""A job is cancelled if its server has not polled it for this long."""

# Dask sets these for its own tasks. They would limit a job to one core and distort its timings.
_DASK_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MALLOC_TRIM_THRESHOLD_",
)


@dataclass(frozen=True)
class RemoteJobStatus:
    """A snapshot of a job on a worker. The last three fields are set once it has finished."""

    step: str
    progress: float
    intermediate: dict[str, Any] | None
    is_finished: bool
    documents: Documents | None
    bundle: Bundle | None
    error: JobFailedError | None


@dataclass
class _RemoteJob:
    handle: JobHandle = field(default_factory=JobHandle)
    polled_at: float = field(default_factory=time.monotonic)
    finished: threading.Event = field(default_factory=threading.Event)
    documents: Documents | None = None
    bundle: Bundle | None = None
    error: JobFailedError | None = None


_jobs: dict[tuple[str, str], _RemoteJob] = {}
"""By worker address and server id."""


@functools.cache
def _open_file_store(directory: str, server_id: str) -> FileStore:
    return FileStore(Path(directory) / "billhook" / server_id)


def _get_file_store(dask_worker: Any, server_id: str) -> FileStore:
    return _open_file_store(dask_worker.local_directory, server_id)


def describe_worker() -> tuple[str, CpuArchitecture]:
    """Return the worker's Billhook version and CPU."""
    return importlib.metadata.version("billhook"), cpu_architecture()


def find_missing_bundles(server_id: str, digests: list[str], dask_worker: Any) -> list[str]:
    """Return those of `digests` that the worker lacks, after deleting partial transfers."""
    files = _get_file_store(dask_worker, server_id)
    files.clear_scratch()
    return sorted(set(digests) - files.list_digests())


def write_chunks(
    server_id: str, digest: str, chunks: list[tuple[str, bytes]], dask_worker: Any
) -> None:
    """Append each chunk to the named file of the bundle being transferred."""
    for name, content in chunks:
        path = _get_file_store(dask_worker, server_id).scratch / digest / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as stream:
            stream.write(content)


def publish_bundle(server_id: str, digest: str, dask_worker: Any) -> None:
    """Complete the transfer of a bundle."""
    files = _get_file_store(dask_worker, server_id)
    files.publish(files.scratch / digest, digest)


def read_chunk(
    server_id: str, digest: str, name: str, offset: int, size: int, dask_worker: Any
) -> bytes:
    """Read `size` bytes at `offset` from a file of a bundle."""
    with (_get_file_store(dask_worker, server_id).get_directory(digest) / name).open(
        "rb"
    ) as stream:
        stream.seek(offset)
        return stream.read(size)


def retain_files(
    server_id: str, digests: Set[str], checkpoints: Set[str], dask_worker: Any
) -> None:
    """Delete all other bundles and checkpoints, which the server has deleted."""
    files = _get_file_store(dask_worker, server_id)
    obsolete = (files.list_digests() - digests, files.list_checkpoints() - checkpoints)
    remove_directories(files.unpublish(*obsolete))


def cancel_job(server_id: str, dask_worker: Any) -> bool:
    """Cancel this server's job, if there is one. Return whether it has ended."""
    job = _jobs.get((dask_worker.address, server_id))
    if job:
        job.handle.cancel_event.set()
    return job is None or job.finished.is_set()


def start_job(server_id: str, spec: JobSpec, dask_worker: Any) -> None:
    """Start a job in the background."""
    job = _jobs[dask_worker.address, server_id] = _RemoteJob()
    arguments = (job, spec, _get_file_store(dask_worker, server_id))
    threading.Thread(target=_run_job, args=arguments, daemon=True).start()
    threading.Thread(target=_enforce_lease, args=(job,), daemon=True).start()


def poll_job(server_id: str, should_finish: bool, dask_worker: Any) -> RemoteJobStatus:
    """Renew the job's lease, pass on a request to finish early, and return its status."""
    job = _jobs[dask_worker.address, server_id]
    job.polled_at, handle = time.monotonic(), job.handle
    if should_finish:
        handle.finish_event.set()
    return RemoteJobStatus(
        handle.step,
        handle.progress,
        handle.intermediate,
        job.finished.is_set(),
        job.documents,
        job.bundle,
        job.error,
    )


def _run_job(job: _RemoteJob, spec: JobSpec, files: FileStore) -> None:
    environment = {key: value for key, value in os.environ.items() if key not in _DASK_VARIABLES}
    try:
        with files.create_temporary_directory() as output, contextlib.suppress(JobCancelledError):
            child = start_job_process(environment)
            documents = supervise_job(child, spec, files, output, job.handle)
            if any(output.iterdir()):
                job.bundle = hash_and_sync_directory(output)
                files.publish(output, job.bundle.digest)
            job.documents = documents
    except (JobFailedError, OSError) as error:
        job.error = convert_exception(error)
    finally:
        job.finished.set()


def _enforce_lease(job: _RemoteJob) -> None:
    while not job.finished.wait(1):
        if time.monotonic() > job.polled_at + LEASE_SECONDS:
            job.handle.cancel_event.set()
