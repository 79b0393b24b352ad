"""kill -9 of the server or of a job, at seeded random times of the whole workflow."""

import contextlib
import random
import sqlite3
import threading
import time

import psutil
import pytest
import requests

from billhook.store.files import hash_and_sync_directory
from tests.api.small_model import make_model_file, make_samples_file
from tests.jobs.polling import has_ended, wait_until
from tests.server_fixture import RunningServer

KILL_COUNT = 50


class CrashRecoveryScenario:
    """Runs the workflow while killing processes, and records what the server acknowledged."""

    def __init__(self, data_directory):
        self.data_directory = data_directory
        self.server = RunningServer(data_directory)
        self.random = random.Random(8)
        self.acknowledged = {}
        self.durations = {}  # Of each step, from its first, undisturbed run.
        self.kill_count = 0

    def run_workflow(self):
        body = {"name": f"After {self.kill_count} kills"}
        project = self.record_response(
            "projects", self.send_request("create", lambda server: server.post("projects", body))
        )
        model = make_model_file(f"after-{self.kill_count}.onnx")
        self.create_item("models", lambda server: server.upload(f"{project}/models", model))
        samples = make_samples_file(seed=self.kill_count)
        self.create_item("datasets", lambda server: server.upload(f"{project}/datasets", samples))
        self.create_item("profiles", lambda server: server.post(f"{project}/profiles"))
        goal = {"sparsity": 0.6}
        plan = self.record_response(
            "plans", self.send_request("plan", lambda server: server.post(f"{project}/plans", goal))
        )
        item = self.create_item("models", lambda server: server.post(f"{plan}/apply"), "apply")
        self.acknowledged[f"{item}/download"] = self.server.request(
            "GET", f"{item}/download"
        ).content

    def record_response(self, kind, response):
        path = f"{kind}/{response['id']}"
        volatile_keys = ("job", "best", "model_id") if kind == "projects" else ("job",)
        self.acknowledged[path] = {
            key: value for key, value in response.items() if value and key not in volatile_keys
        }
        return path

    def create_item(self, kind, request, step=None):
        step = step or kind
        path = self.record_response(kind, self.send_request(f"request {step}", request))
        start = time.monotonic()
        for _ in range(6 if step in self.durations else 0):
            job = self.retry_if_killed(path)
            delay = self.random.uniform(0, 1.15 * self.durations[step])
            target = self.random.choice(["server", "job", "job", "job", "job"])
            if (
                self.kill_count >= KILL_COUNT
                or self.server.get(job, wait=delay)["state"] == "succeeded"
            ):
                break
            if target == "job":
                self.kill_job()
            else:
                self.kill_server()
                self.restart_server()
        while self.server.get(self.retry_if_killed(path), wait=600)["state"] != "succeeded":
            pass
        self.durations.setdefault(step, time.monotonic() - start)
        return self.record_response(kind, self.server.get(path))

    def retry_if_killed(self, path):
        job = self.server.get(path)["job"]
        if job["state"] == "failed":
            assert "killed" in job["error"] or "interrupted 3 times" in job["error"]
            job = self.server.post(f"jobs/{job['id']}/retry")["job"]
        return f"jobs/{job['id']}"

    def send_request(self, step, request):
        if step in self.durations and self.kill_count < KILL_COUNT:
            delay = self.random.uniform(0, 1.5 * self.durations[step])
            killer = threading.Timer(delay, self.kill_server)
            killer.start()
            response = None
            with contextlib.suppress(requests.RequestException):
                response = request(self.server)
            killer.join()
            self.restart_server()
            return response or request(self.server)
        start = time.monotonic()
        response = request(self.server)
        self.durations.setdefault(step, time.monotonic() - start)
        return response

    def kill_job(self):
        for child in psutil.Process(self.server.process.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
                self.kill_count += 1
                self.verify_store()

    def kill_server(self):
        process = psutil.Process(self.server.process.pid)
        process.suspend()  # So that it starts no child after we have listed them.
        self.orphans = process.children(recursive=True)
        process.kill()
        self.kill_count += 1

    def restart_server(self):
        self.server.stop()
        wait_until(lambda: all(has_ended(orphan.pid) for orphan in self.orphans))
        stale_files = set((self.data_directory / "scratch").iterdir())
        self.server = RunningServer(self.data_directory)
        assert not stale_files & set((self.data_directory / "scratch").iterdir())
        self.verify_store()

    def verify_store(self):
        for path, expected in self.acknowledged.items():
            response = self.server.request("GET", path)
            if isinstance(expected, bytes):
                assert response.content == expected
            else:
                assert {key: response.json().get(key) for key in expected} == expected
        with contextlib.closing(
            sqlite3.connect(self.data_directory / "billhook.db", timeout=60)
        ) as database:
            database.execute("BEGIN IMMEDIATE")  # No bundle is published during the check.
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert database.execute("PRAGMA foreign_key_check").fetchall() == []
            referenced = {row[0] for row in database.execute("SELECT bundle FROM items")} - {None}
            directories = list((self.data_directory / "files").iterdir())
            assert {directory.name for directory in directories} == referenced
            assert {
                hash_and_sync_directory(directory).digest for directory in directories
            } == referenced


@pytest.mark.slow
def test_all_that_was_acknowledged_survives_fifty_kills(tmp_path):
    scenario = CrashRecoveryScenario(tmp_path)
    try:
        while scenario.kill_count < KILL_COUNT:
            scenario.run_workflow()
        scenario.server.wait_for_all()
        scenario.verify_store()
        wait_until(lambda: not list((tmp_path / "scratch").iterdir()))
    finally:
        scenario.server.stop()
