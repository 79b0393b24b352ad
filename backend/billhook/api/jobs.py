"""Jobs: list, wait for, cancel, finish early, retry and dismiss."""

import threading
import time
from typing import Any

from marshmallow import Schema, fields, pre_dump, validate
from sqlalchemy import select
from sqlalchemy.orm import Session

from billhook.api.context import (
    close_read_session,
    find_row,
    get_read_session,
    get_server,
    open_write_transaction,
    run_deletion,
)
from billhook.api.schemas import (
    Blueprint,
    DocumentField,
    make_nullable_string_field,
    make_string_field,
)
from billhook.jobs import queue
from billhook.jobs.tasks import TASKS
from billhook.schemas.report import IntermediateResult
from billhook.store.kinds import ACTIVE_STATES, JobState
from billhook.store.tables import Item, Job, get_current_time
from billhook.web.server import THREAD_COUNT

blueprint = Blueprint("jobs", "Any work that takes more than a second")

MAX_WAIT_SECONDS = 600
MIN_PROGRESS_FOR_ESTIMATE = 0.03
_UNSUCCESSFUL_STATES = (JobState.FAILED, JobState.CANCELLED)
_wait_slots = threading.Semaphore(THREAD_COUNT // 2)  # Leaves threads for other requests.


class JobSchema(Schema):
    id = make_string_field()
    project_id = make_string_field()
    project_name = make_string_field()
    item_id = make_string_field()
    kind = fields.String(required=True, validate=validate.OneOf(list(TASKS)))
    title = make_string_field()
    state = fields.String(
        required=True, validate=validate.OneOf([state.value for state in JobState])
    )
    step = make_string_field()
    progress = fields.Float(required=True)
    seconds_left = fields.Float(required=True, allow_none=True, dump_default=None)
    intermediate = DocumentField(IntermediateResult, nullable=True)
    error = make_nullable_string_field()
    retryable = fields.Boolean(
        required=True,
        metadata={"description": "It ended without a result, and a retry may succeed"},
    )
    dismissed = fields.Boolean(required=True)
    attempts = fields.Integer(required=True)
    worker = make_nullable_string_field()
    created_at = fields.DateTime(required=True)
    started_at = fields.DateTime(required=True, allow_none=True)
    finished_at = fields.DateTime(required=True, allow_none=True)

    @pre_dump
    def add_live_state(self, job: Job, **_: Any) -> dict[str, Any]:
        """Combine the row with the progress that only the scheduler has."""
        values = {**vars(job), "project_name": job.project.name}
        values["retryable"] = job.retryable and job.state in _UNSUCCESSFUL_STATES
        handle = get_server().scheduler.get_job_handle(job.id)
        if handle and job.state == JobState.RUNNING and job.started_at:
            progress = handle.progress
            values.update(step=handle.step, progress=progress, intermediate=handle.intermediate)
            if progress >= MIN_PROGRESS_FOR_ESTIMATE:
                elapsed_seconds = (get_current_time() - job.started_at).total_seconds()
                values["seconds_left"] = elapsed_seconds * (1 / progress - 1)
        return values


class NewJobSchema(Schema):
    job = fields.Nested(JobSchema, required=True)


class JobFilterSchema(Schema):
    project_id = fields.String()
    active = fields.Boolean(load_default=False, metadata={"description": "Only unfinished jobs"})
    limit = fields.Integer(load_default=50, validate=validate.Range(1, 1000))


class WaitSchema(Schema):
    wait = fields.Float(
        load_default=0.0,
        validate=validate.Range(min=0),
        metadata={"description": f"Seconds to wait for it to finish, at most {MAX_WAIT_SECONDS}"},
    )


@blueprint.get("/jobs")
@blueprint.arguments(JobFilterSchema, location="query")
@blueprint.response(200, JobSchema(many=True))
def list_jobs(filters: dict[str, Any]) -> list[Job]:
    """List jobs, newest first"""
    query = select(Job).order_by(Job.created_at.desc()).limit(filters["limit"])
    if "project_id" in filters:
        query = query.where(Job.project_id == filters["project_id"])
    if filters["active"]:
        query = query.where(Job.state.in_(ACTIVE_STATES))
    return list(get_read_session().scalars(query))


@blueprint.get("/jobs/<job_id>")
@blueprint.arguments(WaitSchema, location="query")
@blueprint.response(200, JobSchema)
def get_job(query: dict[str, float], job_id: str) -> Job:
    """Get a job, or wait for it to finish"""
    if query["wait"] and _wait_slots.acquire(blocking=False):
        try:
            _wait_until_finished(job_id, min(query["wait"], MAX_WAIT_SECONDS))
        finally:
            _wait_slots.release()
    return find_row(get_read_session(), Job, job_id)


def _wait_until_finished(job_id: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    scheduler = get_server().scheduler
    with scheduler.state_changed:
        while find_row(get_read_session(), Job, job_id).state in ACTIVE_STATES:
            close_read_session()
            if scheduler.is_stopping or not scheduler.state_changed.wait(
                deadline - time.monotonic()
            ):
                return


@blueprint.post("/jobs/<job_id>/cancel")
@blueprint.response(200, JobSchema)
def cancel_job(job_id: str) -> Job:
    """Cancel a job. A finished job is not changed"""
    run_deletion(lambda session: queue.cancel_job(session, find_row(session, Job, job_id)))
    return find_row(get_read_session(), Job, job_id)


@blueprint.post("/jobs/<job_id>/finish")
@blueprint.response(200, JobSchema)
def finish_job(job_id: str) -> Job:
    """End an optimization's search early. The job then measures and stores its best result"""
    job = find_row(get_read_session(), Job, job_id)
    if not TASKS[job.kind].can_finish_early:
        raise queue.ConflictError("Only an optimization can finish early. Cancel this job instead.")
    if job.state == JobState.QUEUED:
        raise queue.ConflictError(
            "The job has not started, so it has no result. Cancel it instead."
        )
    if handle := get_server().scheduler.get_job_handle(job.id):
        handle.finish_event.set()
    return job


@blueprint.post("/jobs/<job_id>/retry")
@blueprint.response(202, NewJobSchema)
def retry_job(job_id: str) -> dict[str, Job]:
    """Run a failed or cancelled job's task again, and the jobs that failed because of it

    If the job has been retried already, the response has that retry while it is unfinished.
    """
    with open_write_transaction() as session:
        failed = find_row(session, Job, job_id)
        item = session.get_one(Item, failed.item_id)
        if failed.state not in _UNSUCCESSFUL_STATES:
            raise queue.ConflictError("Only a job that failed or was cancelled can be retried.")
        if item.job_id == failed.id:
            job = queue.enqueue_job(session, item, queue.load_task(failed), get_server().limits)
            job.attachment = failed.attachment
        elif item.job.state not in ACTIVE_STATES or item.job.kind != failed.kind:
            raise queue.ConflictError(f"A later job for {item.label} has replaced this one.")
    return {"job": find_row(get_read_session(), Job, item.job_id)}


@blueprint.post("/jobs/<job_id>/dismiss")
@blueprint.response(200, JobSchema)
def dismiss_job(job_id: str) -> Job:
    """Mark a failed or cancelled job as seen. It is no longer queued again with its inputs"""

    def mark_dismissed(session: Session) -> None:
        job = find_row(session, Job, job_id)
        if job.state not in _UNSUCCESSFUL_STATES:
            raise queue.ConflictError("Only a job that failed or was cancelled can be dismissed.")
        job.dismissed = True

    run_deletion(mark_dismissed)  # Its checkpoint is deleted.
    return find_row(get_read_session(), Job, job_id)
