import contextlib
from dataclasses import dataclass, field, replace

import pytest

from billhook.hardware import CpuArchitecture, cpu_architecture
from billhook.jobs import queue, scheduler
from billhook.jobs.protocol import WorkerLostError
from billhook.jobs.tasks import ProfileTask
from billhook.store.kinds import JobState
from billhook.store.limits import ServerLimits
from billhook.store.store import Store
from billhook.store.tables import Item, Job, Project
from tests.jobs.polling import wait_until


@dataclass(eq=False)
class FakePool:
    """The real cluster has its own test. It cannot have two kinds of CPU."""

    workers: list = field(default_factory=list)

    def list_workers(self):
        return list(self.workers)

    def refresh_workers(self):
        pass

    def add_worker(self, name, cpu, disconnects=False):
        self.workers.append(
            FakeWorker(self, name, replace(cpu_architecture(), name=cpu), disconnects)
        )


@dataclass(eq=False)
class FakeWorker:
    pool: FakePool
    name: str
    cpu: CpuArchitecture
    disconnects: bool

    def run_job(self, spec, output_directory, handle):
        if self.disconnects:
            self.pool.workers.remove(self)
            raise WorkerLostError
        return {"speed": {}}


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path)) as store:
        with store.write() as session:
            session.add(Project(id="p", name="p"))
            session.flush()
            item = Item(id="i", project_id="p", kind="profile", name="i", options={})
            queue.enqueue_job(session, item, ProfileTask(), ServerLimits())
        yield store


def run_until_finished(store, pool):
    def find_finished_job():
        with store.read() as session:
            return session.query(Job).filter(Job.finished_at.is_not(None)).first()

    running = scheduler.Scheduler(store, ServerLimits(), pool)
    running.start()
    try:
        return wait_until(find_finished_job)
    finally:
        running.stop()


def test_a_lost_workers_job_moves_only_to_the_same_cpu(store):
    pool = FakePool()
    pool.add_worker("first", "Zen", disconnects=True)
    pool.add_worker("other_cpu", "Xeon")
    pool.add_worker("same_cpu", "Zen")
    job = run_until_finished(store, pool)
    assert (job.state, job.worker, job.attempts) == ("succeeded", "same_cpu", 2)


def test_without_the_same_cpu_it_fails_with_the_reason(store, monkeypatch):
    monkeypatch.setattr(scheduler, "WORKER_GRACE_SECONDS", -1)
    pool = FakePool()
    pool.add_worker("first", "Zen", disconnects=True)
    pool.add_worker("other_cpu", "Xeon")
    assert (
        run_until_finished(store, pool).error
        == "Its worker was lost, and no other has the CPU Zen."
    )


@pytest.mark.parametrize(("attempts", "state"), [(2, "succeeded"), (3, "failed")])
def test_a_job_found_running_at_start_runs_again_a_bounded_number_of_times(store, attempts, state):
    with store.write() as session:
        job = session.query(Job).one()
        job.state, job.attempts = JobState.RUNNING, attempts
    pool = FakePool()
    pool.add_worker("only", "Zen")
    assert run_until_finished(store, pool).state == state
