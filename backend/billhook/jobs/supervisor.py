"""Run one job in a subprocess and enforce its limits. Also runs inside a Dask worker."""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any

import psutil

from billhook.hardware import get_memory_limit
from billhook.jobs.protocol import Documents, JobCancelledError, JobFailedError, JobSpec
from billhook.limits import GIB
from billhook.store.files import FileStore

POLL_SECONDS = 0.1
PROCESS_SCAN_SECONDS = 1.0
"""The interval between searches for descendants, each of which reads every process's status."""
DEFAULT_MEMORY_FRACTION = 0.8
_SIGKILL = 9


@dataclass
class JobHandle:
    """The progress of a running job, and the events with which other threads stop it."""

    step: str = "Starting"
    progress: float = 0.0
    intermediate: dict[str, Any] | None = None
    """The best result so far, as a dumped `IntermediateResult`."""
    cancel_event: threading.Event = field(default_factory=threading.Event)
    finish_event: threading.Event = field(default_factory=threading.Event)
    """Asks the handler to return its best result so far."""


def get_job_memory_limit(spec: JobSpec) -> int:
    """Return the bytes that the job may use on this machine, within its container's limit."""
    return spec.memory_bytes or int(get_memory_limit() * DEFAULT_MEMORY_FRACTION)


def start_job_process(environment: Mapping[str, str] = os.environ) -> subprocess.Popen[bytes]:
    """Start a subprocess that imports the handlers until `supervise_job` sends it a job."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "billhook.jobs.subprocess_main"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={
            key: environment[key] for key in environment if not fnmatchcase(key, "BILLHOOK*TOKEN")
        },
        process_group=0,  # Keeps the terminal's Ctrl-C from it. Windows ignores this.
    )


def supervise_job(
    child: subprocess.Popen[bytes],
    spec: JobSpec,
    files: FileStore,
    output_directory: Path,
    handle: JobHandle,
) -> Documents:
    """Run `spec.handler` in `child`, from `start_job_process`, and return its documents.

    Its files are left in `output_directory`. Raises `JobFailedError`, or `JobCancelledError` once
    `handle.cancel_event` is set.
    """
    final_event: dict[str, Any] = {}
    with child, files.create_temporary_directory() as temporary_directory:
        assert child.stdin and child.stdout
        processes = [psutil.Process(child.pid)]
        reader = threading.Thread(target=_read_events, args=(child.stdout, handle, final_event))
        reader.start()
        try:
            request = (spec, files, output_directory, temporary_directory)
            _send_bytes(child.stdin, pickle.dumps(request))
            _monitor_job(child, processes, reader, spec, handle)
        finally:
            _add_descendants(processes)
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            child.wait()
            reader.join()
            with contextlib.suppress(OSError):
                child.stdin.close()
    if "documents" in final_event:
        return dict(final_event["documents"])
    if "error" in final_event:
        message = _hide_bundle_paths(final_event["error"], spec, files)
        raise JobFailedError(message, final_event["retryable"])
    raise JobFailedError(_describe_exit_status(child.returncode))


def _send_bytes(pipe: IO[bytes], content: bytes) -> None:
    with contextlib.suppress(OSError):  # The child has died, which its exit status reports.
        pipe.write(content)
        pipe.flush()


def _read_events(pipe: IO[bytes], handle: JobHandle, final_event: dict[str, Any]) -> None:
    with pipe:
        for line in pipe:
            if not line.endswith(b"\n"):
                return  # The child died while writing it.
            event = json.loads(line)
            if "step" in event:
                handle.step, handle.progress = event["step"], min(max(event["progress"], 0.0), 1.0)
            elif "intermediate" in event:
                handle.intermediate = event["intermediate"]
            else:
                final_event.update(event)


def _monitor_job(
    child: subprocess.Popen[bytes],
    processes: list[psutil.Process],
    reader: threading.Thread,
    spec: JobSpec,
    handle: JobHandle,
) -> None:
    """Wait until `child` exits, and add its descendants to `processes` as they appear."""
    assert child.stdin
    scanned_at = time.monotonic()
    deadline, memory_limit = scanned_at + spec.timeout_seconds, get_job_memory_limit(spec)
    is_finish_sent = False
    while reader.is_alive() and child.poll() is None:
        if handle.cancel_event.is_set():
            raise JobCancelledError
        if handle.finish_event.is_set() and not is_finish_sent:
            _send_bytes(child.stdin, b"f")
            is_finish_sent = True
        if time.monotonic() > deadline:
            raise JobFailedError(
                f"The job exceeded the server's time limit of {spec.timeout_seconds:g} s."
            )
        if time.monotonic() > scanned_at + PROCESS_SCAN_SECONDS:
            _add_descendants(processes)
            scanned_at = time.monotonic()
        if sum(map(_measure_private_memory, processes)) > memory_limit:
            raise JobFailedError(
                f"The job exceeded the server's memory limit of {memory_limit / GIB:.3g} GiB."
            )
        reader.join(POLL_SECONDS)
    with contextlib.suppress(subprocess.TimeoutExpired):  # Its pipe closes before it is reaped.
        child.wait(PROCESS_SCAN_SECONDS)


def _add_descendants(processes: list[psutil.Process]) -> None:
    """Processes stay listed while they run, so that they are killed even if their parent died."""
    with contextlib.suppress(psutil.Error):
        descendants = {*processes[1:], *processes[0].children(recursive=True)}
        processes[1:] = filter(psutil.Process.is_running, descendants)


def _measure_private_memory(process: psutil.Process) -> int:
    """Mapped files do not count: the operating system can evict their pages."""
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))


def _hide_bundle_paths(message: str, spec: JobSpec, files: FileStore) -> str:
    """Users know their files by name, not by the server's directories."""
    for digest in spec.list_bundles():
        directory = str(files.get_directory(digest))
        message = message.replace(directory + os.sep, "").replace(directory, "the upload")
        message = message.replace(digest, "the upload")
    return message


def _describe_exit_status(status: int) -> str:
    if status == -_SIGKILL:
        return "The job's process was killed, by a user or by the system for lack of memory."
    if status < 0:
        return f"The job's process crashed ({signal.strsignal(-status)})."
    return f"The job's process exited with status {status} and no result. See the server's log."
