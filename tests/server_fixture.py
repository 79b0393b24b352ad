"""A real `billhook serve` in a subprocess, and a client for it."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import requests

BILLHOOK = str(Path(sys.executable).with_name("billhook"))


class RunningServer:
    """Paths are relative to /api. Calls return the response's JSON, and fail on an error status."""

    def __init__(self, data_directory, *arguments, environment=None, port=0, launcher=()):
        self.data_directory = Path(data_directory)
        command = [
            BILLHOOK,
            "serve",
            "--no-browser",
            "--port",
            str(port),
            "--home",
            str(data_directory),
        ]
        self.process = subprocess.Popen(
            [*launcher, *command, *arguments],
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "BILLHOOK_TOKEN": "", **(environment or {})},
        )
        links = (line.split()[1] for line in self.process.stdout if line.startswith("Open "))
        self.login_url = next(links, None)
        assert self.login_url, f"The server exited with status {self.process.wait()}."
        self.url, self.token = self.login_url.split("/?token=")
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.headers["Authorization"] = f"Bearer {self.token}"

    def request(self, method, path, **options):
        """Return the response, whatever its status."""
        return self.session.request(method, f"{self.url}/api/{path.lstrip('/')}", **options)

    def call(self, method, path, **options):
        response = self.request(method, path, **options)
        assert response.ok, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def get(self, path, **query):
        return self.call("GET", path, params=query)

    def post(self, path, body=None):
        return self.call("POST", path, json=body)

    def upload(self, path, *files, **fields):
        """Each file is a path, or a pair of a name and its bytes."""
        pairs = [
            (file.name, file.read_bytes()) if isinstance(file, Path) else file for file in files
        ]
        return self.call("POST", path, files=[("files", pair) for pair in pairs], data=fields)

    def wait(self, job, state="succeeded"):
        """Wait for a job, or for the job of an item, and assert its final state."""
        job = self.get(f"jobs/{job.get('job', job)['id']}", wait=600)
        assert job["state"] == state, job
        return job

    def wait_for_all(self):
        while jobs := self.get("jobs", active="true"):
            self.get(f"jobs/{jobs[-1]['id']}", wait=600)

    def stop(self):
        self.session.close()
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            self.process.stdout.close()


@contextlib.contextmanager
def run_server(data_directory, *arguments, **options):
    server = RunningServer(data_directory, *arguments, **options)
    try:
        yield server
    finally:
        server.stop()
