"""Dask workers as a `WorkerPool`. They share no disk with the server, so bundles are copied."""

import asyncio
import concurrent.futures
import contextlib
import hashlib
import importlib.metadata
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import distributed

from billhook.errors import UserError
from billhook.hardware import CpuArchitecture
from billhook.jobs import dask_rpc
from billhook.jobs.protocol import (
    Documents,
    JobCancelledError,
    JobFailedError,
    JobSpec,
    WorkerLostError,
    convert_exception,
)
from billhook.jobs.supervisor import POLL_SECONDS, JobHandle
from billhook.jobs.workers import Worker
from billhook.store.files import Bundle, FileStore, create_file, list_files

log = logging.getLogger(__name__)

CHUNK_BYTES = 8 << 20
CALL_TIMEOUT_SECONDS = 120
PUBLISH_DELAY_SECONDS = 2
"""A bundle that a worker has just made is published on the server within this time."""


class Cluster:
    """The workers of the Dask scheduler at `address` that have this release of Billhook."""

    def __init__(self, address: str, files: FileStore) -> None:
        self.files = files
        # Several servers may share a cluster; each has its own directory on a worker.
        identity = f"{socket.gethostname()}:{files.scratch}"
        self.server_id = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._address = address
        self._workers: dict[str, DaskWorker | None] = {}
        try:
            self._client = self._connect()
        except (OSError, ValueError, RuntimeError) as error:
            raise UserError(f"Cannot reach a Dask scheduler at {address}: {error}") from error

    def list_workers(self) -> list[Worker]:
        """Return the usable workers found by the last `refresh_workers`."""
        return [worker for worker in self._workers.values() if worker]

    def refresh_workers(self) -> None:
        """Find the workers that joined or left, and delete their obsolete files."""
        if self._client.status == "closed":  # Dask stops reconnecting after a timeout.
            with contextlib.suppress(OSError):
                self._client = self._connect()
        workers = {}
        for address, info in self._query_workers().items():
            if address in self._workers:
                workers[address] = self._workers[address]
            else:
                with contextlib.suppress(WorkerLostError):
                    workers[address] = self._register_worker(address, info)
        self._workers = workers
        for worker in filter(None, workers.values()):
            with contextlib.suppress(WorkerLostError, JobFailedError):
                worker.collect_garbage()

    def call_worker[T](self, address: str, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function` on a worker. Raises `WorkerLostError` or `JobFailedError`."""

        async def run() -> Any:
            return await self._client.run(
                function, *arguments, workers=[address], on_error="return"
            )

        try:
            future = asyncio.run_coroutine_threadsafe(run(), self._client.loop.asyncio_loop)
            deadline = time.monotonic() + CALL_TIMEOUT_SECONDS
            # Dask keeps reconnecting to a dead worker long after its scheduler has removed it.
            while not concurrent.futures.wait([future], timeout=1).done:
                if address not in self._query_workers() or time.monotonic() > deadline:
                    future.cancel()
                    break
            result: T = future.result()[address]
        except Exception as error:  # Dask's transport errors have no common base class.
            raise WorkerLostError from error
        if isinstance(result, OSError) and result.errno is None:  # Raised by Dask's connections.
            raise WorkerLostError from result
        if isinstance(result, Exception):
            raise JobFailedError(f"On the worker: {convert_exception(result)}")
        return result

    def _query_workers(self) -> dict[str, dict[str, Any]]:
        """Return the scheduler's workers by address, or none while it is unreachable."""
        if scheduler := self._client.scheduler:
            with contextlib.suppress(OSError, RuntimeError):
                identity = self._client.sync(scheduler.identity, n_workers=-1, callback_timeout=10)
                return dict(identity["workers"])
        return {}

    def _connect(self) -> distributed.Client:
        return distributed.Client(self._address, timeout=10, set_as_default=False)

    def _register_worker(self, address: str, info: dict[str, Any]) -> DaskWorker | None:
        server_version = importlib.metadata.version("billhook")
        with contextlib.suppress(JobFailedError):
            version, cpu = self.call_worker(address, dask_rpc.describe_worker)
            if version == server_version:
                return DaskWorker(self, address, str(info["name"]), cpu)
        log.warning(
            "The worker %s gets no jobs: it lacks Billhook %s.", info["name"], server_version
        )
        return None


@dataclass(eq=False)
class DaskWorker:
    """A `Worker` whose jobs run on one Dask worker."""

    cluster: Cluster
    address: str
    name: str
    cpu: CpuArchitecture
    _job_lock: threading.Lock = field(default_factory=threading.Lock)
    _retained: tuple[set[str], set[str]] | None = None
    _idle_since: float = 0.0

    @property
    def core_count(self) -> int:
        """The physical cores that the worker may use."""
        return self.cpu.num_cores

    def run_job(self, spec: JobSpec, output_directory: Path, handle: JobHandle) -> Documents:
        """Send the job's bundles, run it and fetch its output. See `supervise_job`."""
        with self._job_lock:
            try:
                return self._run_remotely(spec, output_directory, handle)
            finally:
                self._retained, self._idle_since = None, time.monotonic()

    def collect_garbage(self) -> None:
        """Delete the files that the server has deleted, unless a job is running."""
        if not self._job_lock.acquire(blocking=False):
            return
        try:
            retained = (self.cluster.files.list_digests(), self.cluster.files.list_checkpoints())
            is_published = time.monotonic() > self._idle_since + PUBLISH_DELAY_SECONDS
            if retained != self._retained and is_published:
                self._call(dask_rpc.retain_files, *retained)
                self._retained = retained
        finally:
            self._job_lock.release()

    def _run_remotely(self, spec: JobSpec, output_directory: Path, handle: JobHandle) -> Documents:
        self._cancel_job()  # A job from before the server's restart may still be running.
        # The worker's checkpoint is retained for as long as this empty one is on the server.
        (self.cluster.files.checkpoints / spec.item_id).mkdir(exist_ok=True)
        for digest in self._call(dask_rpc.find_missing_bundles, spec.list_bundles()):
            handle.step = "Sending files to the worker"
            self._send_bundle(digest, handle)
        self._call(dask_rpc.start_job, spec)
        while not (
            status := self._call(dask_rpc.poll_job, handle.finish_event.is_set())
        ).is_finished:
            handle.step, handle.progress = status.step, status.progress
            handle.intermediate = status.intermediate
            if handle.cancel_event.wait(2 * POLL_SECONDS):
                self._cancel_job()
                raise JobCancelledError
        if status.error:
            raise status.error
        if status.documents is None:  # Its lease expired during a network partition.
            raise WorkerLostError
        if status.bundle:
            handle.step = "Fetching files from the worker"
            self._fetch_bundle(status.bundle, output_directory, handle)
        return status.documents

    def _call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return self.cluster.call_worker(self.address, function, self.cluster.server_id, *arguments)

    def _cancel_job(self) -> None:
        while not self._call(dask_rpc.cancel_job):
            time.sleep(POLL_SECONDS)

    def _send_bundle(self, digest: str, handle: JobHandle) -> None:
        batch: list[tuple[str, bytes]] = []  # Small files share a message.
        batch_bytes = 0
        for name, content in _read_chunks(self.cluster.files.get_directory(digest)):
            batch.append((name, content))
            batch_bytes += len(content)
            if batch_bytes >= CHUNK_BYTES:
                _raise_if_cancelled(handle)
                self._call(dask_rpc.write_chunks, digest, batch)
                batch, batch_bytes = [], 0
        self._call(dask_rpc.write_chunks, digest, batch)
        self._call(dask_rpc.publish_bundle, digest)

    def _fetch_bundle(self, bundle: Bundle, output_directory: Path, handle: JobHandle) -> None:
        for file in bundle.files:
            with create_file(output_directory, file.name).open("wb") as stream:
                for offset in range(0, file.size, CHUNK_BYTES):
                    _raise_if_cancelled(handle)
                    chunk = (bundle.digest, file.name, offset, CHUNK_BYTES)
                    stream.write(self._call(dask_rpc.read_chunk, *chunk))


def _read_chunks(directory: Path) -> Iterator[tuple[str, bytes]]:
    for file in list_files(directory):
        with (directory / file.name).open("rb") as stream:
            for _ in range(0, max(file.size, 1), CHUNK_BYTES):
                yield file.name, stream.read(CHUNK_BYTES)


def _raise_if_cancelled(handle: JobHandle) -> None:
    if handle.cancel_event.is_set():
        raise JobCancelledError
