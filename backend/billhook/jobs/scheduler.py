"""Reconcile the running jobs with the jobs table: start queued jobs and kill cancelled ones."""

import contextlib
import logging
import threading
import time
from dataclasses import dataclass, field

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from billhook.jobs import queue
from billhook.jobs.protocol import (
    COMPANION_DIRECTORY,
    JobCancelledError,
    JobFailedError,
    JobSpec,
    WorkerLostError,
    convert_exception,
)
from billhook.jobs.supervisor import JobHandle
from billhook.jobs.tasks import TASKS
from billhook.jobs.workers import LocalWorker, Worker, WorkerPool
from billhook.store.files import hash_and_sync_directory
from billhook.store.kinds import ACTIVE_STATES, JobState
from billhook.store.limits import ServerLimits
from billhook.store.store import Store
from billhook.store.tables import Item, Job

log = logging.getLogger(__name__)

RECONCILE_INTERVAL_SECONDS = 2
STANDBY_SECONDS = 600
"""How long an unused standby subprocess keeps its memory."""
WORKER_GRACE_SECONDS = 30
"""How long a job waits for a worker with its CPU. Dask restarts a dead worker well within this."""


@dataclass(frozen=True)
class _RunningJob:
    worker: Worker
    handle: JobHandle = field(default_factory=JobHandle)


class Scheduler:
    """Assigns queued jobs to idle workers: those of `pool`, or else the local machine."""

    def __init__(self, store: Store, limits: ServerLimits, pool: WorkerPool | None = None) -> None:
        self._store, self._limits, self.pool = store, limits, pool
        self.local_worker = LocalWorker(store.files)
        self._running: dict[str, _RunningJob] = {}
        self._unschedulable_since: dict[str, float] = {}
        self._lock = threading.Lock()
        self.is_stopping = False
        self.state_changed = threading.Condition()
        """Notified whenever a job may have changed its state."""
        self._executor = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(256)},
            job_defaults={"misfire_grace_time": None, "coalesce": True},
            timezone="UTC",
        )

    def start(self) -> None:
        """Start the background threads and the queued jobs."""
        # APScheduler warns whenever a periodic call overruns its interval, which is harmless.
        logging.getLogger("apscheduler.scheduler").setLevel(logging.ERROR)
        self._executor.start()
        interval = {"trigger": "interval", "seconds": RECONCILE_INTERVAL_SECONDS}
        if self.pool:
            self.pool.refresh_workers()
            self._executor.add_job(self.pool.refresh_workers, **interval)
        self._executor.add_job(self.reconcile_jobs, **interval)
        self._executor.add_job(self.local_worker.stop_standby, args=[STANDBY_SECONDS], **interval)
        self.reconcile_jobs()

    def stop(self) -> None:
        """Kill the running jobs. They stay "running" in the table, so a restart reruns them."""
        with self._lock:
            self.is_stopping = True
            for running in self._running.values():
                running.handle.cancel_event.set()
        with self.state_changed:
            self.state_changed.notify_all()
        self._executor.shutdown()
        self.local_worker.stop_standby()

    def prepare_next_job(self) -> None:
        """Start a standby subprocess, unless a job is running whose timings that could disturb."""
        with self._lock:
            if not self._running and not self.is_stopping:
                self.local_worker.start_standby()

    def list_workers(self) -> list[Worker]:
        """Return the workers that run timed jobs."""
        return self.pool.list_workers() if self.pool else [self.local_worker]

    def is_busy(self, worker: Worker) -> bool:
        """Return whether `worker` is running a job."""
        return any(running.worker is worker for running in list(self._running.values()))

    def get_job_handle(self, job_id: str) -> JobHandle | None:
        """Return the handle of a running job. Progress is not stored, as a restart resets it."""
        running = self._running.get(job_id)
        return running.handle if running else None

    def reconcile_jobs(self) -> None:
        """Start and kill jobs as the table requires. Call it after any change to the table."""
        with self._lock:
            if self.is_stopping:
                return
            try:
                with self._store.write() as session:
                    assignments = self._assign_jobs(session)
            except OperationalError as error:
                log.warning("Cannot update the job queue: %s", error.orig)
                return
            for job_id, worker, spec in assignments:
                self._running[job_id] = _RunningJob(worker)
                self._executor.add_job(self._run_job, args=(job_id, spec))
        with self.state_changed:
            self.state_changed.notify_all()

    def _assign_jobs(self, session: Session) -> list[tuple[str, Worker, JobSpec]]:
        active = select(Job).where(Job.state.in_(ACTIVE_STATES)).order_by(Job.created_at)
        jobs = {job.id: job for job in session.scalars(active)}
        for job_id, running in self._running.items():
            if job_id not in jobs:
                running.handle.cancel_event.set()
        for job in jobs.values():
            if job.state == JobState.RUNNING and job.id not in self._running:
                cause = "The server stopped while the job was running."
                queue.requeue_interrupted_job(session, job, cause)

        assignments = []
        busy = [running.worker for running in self._running.values()]
        # A user is usually waiting for a local job, so those have priority.
        for job in sorted(jobs.values(), key=lambda job: not TASKS[job.kind].is_local):
            if job.state != JobState.QUEUED or job.id in self._running:
                continue
            try:
                idle = [worker for worker in self._find_eligible_workers(job) if worker not in busy]
                if not idle or queue.is_waiting_for_input(session, job):
                    continue
                spec = queue.build_job_spec(session, job, self._limits)
            except JobFailedError as error:
                queue.fail_job(session, job, error)
            else:
                assignments.append((job.id, idle[0], spec))
                busy.append(idle[0])
                queue.start_job(job, idle[0].name)
        return assignments

    def _find_eligible_workers(self, job: Job) -> list[Worker]:
        if TASKS[job.kind].is_local:  # Run locally: transfer would cost more than the job.
            return [self.local_worker]
        if self.pool is None and job.cpu is None:
            return [self.local_worker]
        workers = self.list_workers()
        if requested := [worker for worker in workers if worker.name == job.requested_worker]:
            job.cpu = job.cpu or requested[0].cpu.name
        eligible = [worker for worker in requested or workers if job.cpu in (None, worker.cpu.name)]
        if eligible:
            self._unschedulable_since.pop(job.id, None)
        elif job.cpu is None:
            job.step = "Waiting for a worker to join the cluster"
        else:
            job.step = f"Waiting for a worker with the CPU {job.cpu}"
            since = self._unschedulable_since.setdefault(job.id, time.monotonic())
            if time.monotonic() > since + WORKER_GRACE_SECONDS:
                del self._unschedulable_since[job.id]
                raise JobFailedError(f"Its worker was lost, and no other has the CPU {job.cpu}.")
        return eligible

    def _run_job(self, job_id: str, spec: JobSpec) -> None:
        running = self._running[job_id]
        try:
            with (
                contextlib.suppress(JobCancelledError),
                self._store.pin_files([spec.item_id, *spec.list_bundles()]),
            ):
                self._run_and_store(job_id, spec, running)
        except WorkerLostError:
            self._record_lost_worker(job_id, running.worker)
        except OperationalError as error:
            failure = JobFailedError(f"Its result could not be stored: {error.orig}.")
            self._record_failure(job_id, failure)
        except Exception as error:  # noqa: BLE001 - it must fail this job, and no other.
            self._record_failure(job_id, convert_exception(error))
        finally:
            with self._lock:
                del self._running[job_id]
            self.reconcile_jobs()
            self.prepare_next_job()
            self._store.collect_garbage()

    def _run_and_store(self, job_id: str, spec: JobSpec, running: _RunningJob) -> None:
        with self._store.files.create_temporary_directory() as root:
            output, companions = root / "output", root / "companions"
            output.mkdir(mode=0o700)
            results = running.worker.run_job(spec, output, running.handle)
            companion_bundle = None
            if (output / COMPANION_DIRECTORY).exists():
                (output / COMPANION_DIRECTORY).rename(companions)
                companion_bundle = hash_and_sync_directory(companions)
            bundle = hash_and_sync_directory(output)
            with self._store.write() as session:
                if job := _find_running_job(session, job_id):
                    item = session.get_one(Item, job.item_id)
                    if bundle.files:
                        self._store.attach_bundle(session, item, output, bundle)
                    if companion_bundle and companion_bundle.files:
                        digest = self._store.publish_bundle(session, companions, companion_bundle)
                        item.companion_bundle = digest
                    queue.complete_job(session, job, results)

    def _record_failure(self, job_id: str, error: JobFailedError) -> None:
        def fail_job(session: Session) -> None:
            if job := _find_running_job(session, job_id):
                queue.fail_job(session, job, error)

        self._store.write_with_reserve(fail_job)

    def _record_lost_worker(self, job_id: str, worker: Worker) -> None:
        assert self.pool
        self.pool.refresh_workers()  # Otherwise the job would be assigned to it again.
        with self._store.write() as session:
            if job := _find_running_job(session, job_id):
                job.cpu = worker.cpu.name
                queue.requeue_interrupted_job(session, job, f"The worker {worker.name} was lost.")


def _find_running_job(session: Session, job_id: str) -> Job | None:
    """The job may have been cancelled, or deleted with its project."""
    job = session.get(Job, job_id)
    return job if job and job.state == JobState.RUNNING else None
