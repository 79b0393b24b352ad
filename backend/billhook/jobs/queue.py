"""State transitions of rows in the jobs table."""

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from billhook import documents
from billhook.errors import UserError
from billhook.jobs.protocol import Documents, JobFailedError, JobInput, JobSpec
from billhook.jobs.tasks import TASKS, Task
from billhook.store.kinds import ACTIVE_STATES, JobState
from billhook.store.limits import ServerLimits
from billhook.store.projects import refresh_project
from billhook.store.tables import Document, Item, Job, generate_id, get_current_time

MAX_ATTEMPTS = 3
SHARED_DOCUMENTS = {"shapes", "samples", "speed", "loss", "used_samples"}
"""The results of one job that another job reads."""


class QueueFullError(UserError):
    """The number of queued jobs is at its limit."""


class ConflictError(UserError):
    """The request is valid, but conflicts with the current state of the project."""


def check_queue_capacity(session: Session, limits: ServerLimits) -> None:
    """Raise `QueueFullError` if no more jobs can be queued."""
    queued_count = session.scalar(select(func.count()).where(Job.state == JobState.QUEUED)) or 0
    if queued_count >= limits.queued_jobs:
        raise QueueFullError(
            f"{queued_count} jobs are queued, which is the limit. Try later, or cancel some."
        )


def enqueue_job(session: Session, item: Item, task: Task, limits: ServerLimits) -> Job:
    """Queue the task that creates or updates `item`, and the jobs that failed for lack of it."""
    check_queue_capacity(session, limits)
    if not item.job_id:
        return _add_job(session, item, task)
    if item.job.state in ACTIVE_STATES:
        raise ConflictError(f"{item.label} has an unfinished job. Wait for it, or cancel it.")
    job = _add_job(session, item, task)
    _requeue_dependents(session, item)
    return job


def _add_job(session: Session, item: Item, task: Task) -> Job:
    item.job_id = generate_id()
    session.add(item)
    session.flush()
    job = Job(
        id=item.job_id,
        project_id=item.project_id,
        item_id=item.id,
        kind=task.job_kind,
        title=f"{task.title_prefix} {item.label}",
        task=documents.dump(task),
        input_ids=task.list_input_ids(),
        requested_worker=getattr(task, "worker", None),
    )
    session.add(job)
    refresh_project(session, item.project_id)
    session.expire(item, ["job"])
    return job


def list_failed_jobs(session: Session, project_id: str) -> list[Job]:
    """Return the project's failed jobs that were neither dismissed nor replaced, oldest first."""
    query = select(Job).join(Item, Item.job_id == Job.id).order_by(Job.created_at)
    query = query.where(Job.project_id == project_id, Job.state == JobState.FAILED, ~Job.dismissed)
    return list(session.scalars(query))


def _requeue_dependents(session: Session, item: Item) -> None:
    for job in list_failed_jobs(session, item.project_id):
        if item.id in job.input_ids:
            job.retryable = True  # One of its inputs is changing.
        dependent = session.get_one(Item, job.item_id)
        if job.failed_input_id == item.id and dependent.job_id == job.id:
            _add_job(session, dependent, load_task(job))
            _requeue_dependents(session, dependent)


def load_task(job: Job) -> Task:
    """Return the task that `job` was given."""
    return documents.load(TASKS[job.kind], job.task)


def is_waiting_for_input(session: Session, job: Job) -> bool:
    """Return whether an input of `job` has an unfinished job. Inputs form no cycles."""
    query = select(Job.id).where(Job.item_id.in_(job.input_ids), Job.state.in_(ACTIVE_STATES))
    return session.scalar(query.limit(1)) is not None


def build_job_spec(session: Session, job: Job, limits: ServerLimits) -> JobSpec:
    """Collect the inputs of `job`, or raise `JobFailedError` if one is missing."""
    inputs = {job.item_id: _describe_input(session.get_one(Item, job.item_id))}
    for item_id in job.input_ids:
        item = session.get(Item, item_id)
        if item is None:
            message = "A model, dataset or profile that this job needs was deleted."
            raise JobFailedError(message, retryable=False)
        if not item.ready:
            job.failed_input_id = item.id
            reason = item.job.error or f"Its job is {item.job.state}."
            message = f"The {item.kind} {item.label} cannot be used. {reason}"
            raise JobFailedError(message, retryable=False)
        inputs[item_id] = _describe_input(item)
    return JobSpec(
        handler=f"billhook.jobs.handlers.{TASKS[job.kind].handler}",
        timeout_seconds=limits.job_seconds,
        memory_bytes=limits.job_memory_bytes,
        task=job.task,
        item_id=job.item_id,
        inputs=inputs,
        attachment=job.attachment,
    )


def _describe_input(item: Item) -> JobInput:
    shared = {name: item.documents[name].body for name in SHARED_DOCUMENTS & item.documents.keys()}
    return JobInput(item.label, item.bundle, item.options, shared, item.companion_bundle)


def start_job(job: Job, worker_name: str) -> None:
    """Mark `job` as running on a worker."""
    job.state, job.worker, job.started_at = JobState.RUNNING, worker_name, get_current_time()
    job.step, job.progress = "Starting", 0.0
    job.attempts += 1


def complete_job(session: Session, job: Job, results: Documents) -> None:
    """Store `results` as the documents of the job's item, and mark the job as succeeded."""
    item = session.get_one(Item, job.item_id)
    item.ready = True
    item.outcome = results.pop("outcome", item.outcome)
    if parent := session.get(Item, item.options.get("parent_id") or ""):
        item.companion_bundle = parent.companion_bundle
    rows = [{"item_id": item.id, "name": name, "body": body} for name, body in results.items()]
    session.execute(insert(Document).prefix_with("OR REPLACE"), rows)
    job.progress = 1.0
    _end_job(session, job, JobState.SUCCEEDED)


def fail_job(session: Session, job: Job, error: JobFailedError) -> None:
    """Mark an unfinished `job` as failed."""
    job.error, job.retryable = str(error), error.retryable or TASKS[job.kind].uses_network
    _end_job(session, job, JobState.FAILED)


def cancel_job(session: Session, job: Job) -> None:
    """Mark `job` as cancelled, unless it has finished."""
    if job.state in ACTIVE_STATES:
        _end_job(session, job, JobState.CANCELLED)


def _end_job(session: Session, job: Job, state: JobState) -> None:
    job.state, job.step, job.finished_at = state, "", get_current_time()
    refresh_project(session, job.project_id)


def requeue_interrupted_job(session: Session, job: Job, cause: str) -> None:
    """Queue `job` again, up to `MAX_ATTEMPTS` runs: the job itself may crash its machine."""
    if job.attempts >= MAX_ATTEMPTS:
        message = f"{cause} The job has now been interrupted {job.attempts} times."
        fail_job(session, job, JobFailedError(message))
    else:
        job.state, job.step, job.progress = JobState.QUEUED, cause, 0.0
