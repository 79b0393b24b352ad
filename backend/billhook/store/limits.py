"""Limits of one server. The limits on a model's graph and tensors are in `billhook.limits`."""

from dataclasses import dataclass

from billhook.limits import GIB


@dataclass(frozen=True)
class ServerLimits:
    upload_bytes: int = 64 * GIB
    """The total size of one request's files, and of a zip file once extracted."""
    upload_files: int = 100_000
    json_bytes: int = 16 << 20
    queued_jobs: int = 200
    job_seconds: float = 12 * 3600
    job_memory_bytes: int | None = None
    """None means 80% of the memory limit of the worker that runs the job."""
