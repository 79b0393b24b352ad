"""A real Dask scheduler and two workers, "one" and "two", on loopback and over TLS."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.jobs.polling import wait_until

DASK = str(Path(sys.executable).with_name("dask"))
ON_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def create_tls_environment(directory):
    key, certificate = str(directory / "key.pem"), str(directory / "certificate.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=cluster"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    prefix = "DASK_DISTRIBUTED__COMM__"
    settings = {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}TLS__CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"{prefix}TLS__{role}__KEY": key, f"{prefix}TLS__{role}__CERT": certificate}
    return settings


@contextlib.contextmanager
def run_cluster(directory):
    """Yield the address, the processes by name, and the environment that a server needs."""
    processes, tls = {}, create_tls_environment(directory)

    def start_process(name, *arguments):
        command = [DASK, *arguments, *ON_LOOPBACK, "--protocol", "tls"]
        processes[name] = subprocess.Popen(command, env={**os.environ, **tls}, cwd=directory)

    try:
        scheduler_file = directory / "scheduler.json"
        start_process("scheduler", "scheduler", "--port", "0", "--scheduler-file", scheduler_file)
        for name in ("one", "two"):
            options = ("--name", name, "--local-directory", directory / name)
            start_process(
                name, "worker", "--scheduler-file", scheduler_file, "--no-nanny", *options
            )
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        yield json.loads(scheduler_file.read_text())["address"], processes, tls
    finally:
        for process in processes.values():
            process.kill()
            process.wait()
