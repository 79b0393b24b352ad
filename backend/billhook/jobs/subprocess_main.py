"""The entry point of a job's subprocess. It never opens the database.

Standard input carries the pickled job, then one byte to request an early finish; its end means
that the supervisor died. Standard output carries one JSON event a line: any number of
{"step", "progress"} and {"intermediate"}, then {"documents"} or {"error", "retryable"}.
"""

import contextlib
import importlib
import json
import os
import pickle
import pkgutil
import signal
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import IO, Any

import psutil

from billhook import documents
from billhook.jobs.protocol import JobSpec, convert_exception
from billhook.progress import Progress
from billhook.store.files import FileStore

PRELOADED_MODULES = (
    "billhook.jobs.context",
    "billhook.jobs.handlers.models",
    "billhook.samples.loading",
    "billhook.jobs.handlers.datasets",
    "billhook.jobs.handlers.optimization",
    "billhook.jobs.handlers.benchmarks",
    "billhook.jobs.handlers.tools",
)
"""Imported while the process waits for its job, starting with those that most jobs need."""


def main() -> None:
    """Wait for a job on standard input, run it, and exit."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C in a shared console is for the server.
    # Private descriptors, because libraries print to standard output and probe standard input.
    requests, events = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    request: Future[tuple[JobSpec, FileStore, Path, Path]] = Future()
    finish_event = threading.Event()
    arguments = (requests, request, finish_event)
    threading.Thread(target=_read_requests, args=arguments, daemon=True).start()
    for module in PRELOADED_MODULES:
        if not request.done():
            with contextlib.suppress(Exception):  # The job that needs it reports the error.
                importlib.import_module(module)
    spec, files, output_directory, temporary_directory = request.result()
    os.environ["TMPDIR"] = tempfile.tempdir = str(temporary_directory)

    def send_event(**event: Any) -> None:
        events.write(json.dumps(event, allow_nan=False) + "\n")

    try:
        from billhook.jobs.context import JobContext

        context = JobContext(
            spec,
            files,
            output_directory,
            Progress(lambda step, fraction: send_event(step=step, progress=float(fraction))),
            report_intermediate=lambda result: send_event(intermediate=documents.dump(result)),
            is_finish_requested=finish_event.is_set,
        )
        results = pkgutil.resolve_name(spec.handler)(context)
        send_event(documents={name: documents.dump(result) for name, result in results.items()})
    except Exception as error:  # noqa: BLE001 - any exception becomes the job's error message.
        failure = convert_exception(error)
        send_event(error=str(failure), retryable=failure.retryable)
    _exit_with_descendants()


def _read_requests(
    requests: IO[bytes], request: Future[Any], finish_event: threading.Event
) -> None:
    try:
        request.set_result(pickle.load(requests))
        while requests.read(1):
            finish_event.set()
    finally:
        _exit_with_descendants()


def _exit_with_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.kill()
    os._exit(0)  # Tearing down native thread pools is slow, and can hang.


if __name__ == "__main__":
    main()
