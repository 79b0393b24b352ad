import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from billhook.jobs import supervisor
from billhook.jobs.protocol import JobCancelledError, JobFailedError, JobSpec
from billhook.jobs.supervisor import JobHandle, start_job_process, supervise_job
from billhook.store.files import FileStore
from tests.jobs.polling import has_ended, wait_until


def run_handler(directory, name, handle=None, **overrides):
    spec = replace(JobSpec(f"faulty_handlers:{name}", 600, item_id="item"), **overrides)
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
    files = FileStore(directory)
    try:
        return supervise_job(
            start_job_process(environment), spec, files, directory, handle or JobHandle()
        )
    finally:
        assert not list(files.scratch.iterdir())


def test_progress_documents_and_files_are_returned(tmp_path):
    handle = JobHandle()
    assert run_handler(tmp_path, "write_to_stdout", handle) == {"shapes": {"shapes": {"x": [1]}}}
    assert (handle.step, handle.progress) == ("Halfway", 0.5)
    assert (tmp_path / "output").read_text() == "here"


@pytest.mark.parametrize(
    ("name", "limits", "reason"),
    [
        ("read_null_pointer", {}, r"crashed \(Segmentation fault"),
        ("write_to_full_disk", {}, "disk is full"),
        ("exhaust_memory", {"memory_bytes": 300 << 20}, "memory limit of 0.293 GiB"),
        ("wait_for_subprocess", {"timeout_seconds": 0.3}, "time limit of 0.3 s"),
        ("raise_unexpected_error", {}, "KeyError: 'missing'"),
        ("raise_user_error", {}, "input is invalid"),
    ],
)
def test_a_failure_has_its_reason(tmp_path, name, limits, reason):
    with pytest.raises(JobFailedError, match=reason) as failure:
        run_handler(tmp_path, name, **limits)
    assert failure.value.retryable == (name != "raise_user_error")


def test_the_default_memory_limit_follows_the_container(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "get_memory_limit", lambda: 256 << 20)
    with pytest.raises(JobFailedError, match=r"memory limit of 0\.2 GiB"):
        run_handler(tmp_path, "exhaust_memory")


def test_cancelling_also_kills_the_descendants(tmp_path):
    handle = JobHandle()
    with ThreadPoolExecutor() as pool:
        job = pool.submit(run_handler, tmp_path, "wait_for_subprocess", handle)
        wait_until(lambda: handle.step.isdigit() or job.done())
        handle.cancel_event.set()
        with pytest.raises(JobCancelledError):
            job.result()
    wait_until(lambda: has_ended(int(handle.step)))


def test_a_job_keeps_its_checkpoint_when_killed_and_can_finish_early(tmp_path):
    for event_name, run_count in (("cancel_event", 1), ("finish_event", 2)):
        handle = JobHandle()
        with ThreadPoolExecutor() as pool:
            job = pool.submit(run_handler, tmp_path, "count_runs_until_finished", handle)
            wait_until(lambda: handle.intermediate or job.done())  # noqa: B023
            getattr(handle, event_name).set()
        assert handle.intermediate == {"shapes": {"runs": [run_count]}}
    assert job.result() == {"shapes": handle.intermediate}


def test_the_server_makes_no_posix_only_call():
    names = ("os.killpg", "os.fork", "os.setsid", "signal.SIGKILL", "import fcntl")
    for path in Path(supervisor.__file__).parents[1].rglob("*.py"):
        assert not [name for name in names if name in path.read_text()], path
