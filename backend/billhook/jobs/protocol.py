"""The messages and errors that pass between the server, a supervisor and a job's subprocess."""

import traceback
from dataclasses import dataclass, field
from typing import Any

from billhook.errors import UserError
from billhook.store.files import DISK_FULL_ERRNOS

Documents = dict[str, dict[str, Any]]
"""Dumped documents by name."""

COMPANION_DIRECTORY = ".companions"
"""The subdirectory of a job's output that becomes the item's companion bundle."""


@dataclass(frozen=True)
class JobInput:
    """An item that a job reads."""

    label: str
    bundle: str | None
    options: dict[str, Any]
    documents: Documents = field(default_factory=dict)
    companion_bundle: str | None = None


@dataclass(frozen=True)
class JobSpec:
    """Everything that a job needs except its files, so that it runs without the database."""

    handler: str
    """The function to call, as "module:function"."""
    timeout_seconds: float
    memory_bytes: int | None = None
    task: dict[str, Any] = field(default_factory=dict)
    item_id: str = ""
    inputs: dict[str, JobInput] = field(default_factory=dict)
    """By item id: the job's own item and those that it reads."""
    attachment: str | None = None

    def list_bundles(self) -> list[str]:
        """Return the digests of all bundles that the job reads."""
        digests = {self.attachment}
        for item in self.inputs.values():
            digests |= {item.bundle, item.companion_bundle}
        return sorted(digest for digest in digests if digest)


class JobFailedError(Exception):
    """The message is shown to the user. Unless `retryable`, the same inputs would fail again."""

    def __init__(self, message: str, retryable: bool = True) -> None:
        super().__init__(message)
        self.retryable = retryable


class JobCancelledError(Exception):
    """The job's processes were killed on request."""


class WorkerLostError(Exception):
    """The worker became unreachable. The job itself may be valid."""


def convert_exception(error: Exception) -> JobFailedError:
    """Describe any exception for the user. An unexpected one is also logged with its traceback."""
    if isinstance(error, JobFailedError):
        return error
    if isinstance(error, UserError):
        is_environmental = isinstance(error.__cause__, ImportError) or _is_disk_full(
            error.__cause__
        )
        return JobFailedError(str(error), retryable=is_environmental)
    if isinstance(error, MemoryError):
        return JobFailedError("The job ran out of memory.")
    if _is_disk_full(error):
        return JobFailedError("The disk is full. Free some space and retry.")
    traceback.print_exception(error)
    return JobFailedError(f"Internal error. {type(error).__name__}: {error}")


def _is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS
