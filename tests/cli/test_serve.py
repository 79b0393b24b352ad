import subprocess
from urllib.parse import urlsplit

import psutil

from tests.api.small_model import create_project, make_model_file
from tests.jobs.polling import has_ended, wait_until
from tests.server_fixture import BILLHOOK, run_server


def get_startup_error(data_directory, *arguments):
    command = [BILLHOOK, "serve", "--no-browser", "--home", data_directory, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_locked_data_directory_or_busy_port_is_rejected_with_its_cause(tmp_path):
    with run_server(tmp_path / "first", environment={"BILLHOOK_TOKEN": "chosen"}) as server:
        assert server.token == "chosen"
        assert "Another Billhook server" in get_startup_error(server.data_directory, "--port", "0")
        port = str(urlsplit(server.url).port)
        assert "another --port" in get_startup_error(tmp_path / "second", "--port", port)


def test_a_shutdown_kills_the_job_and_the_next_start_runs_it(tmp_path):
    with run_server(tmp_path) as first:
        model = first.upload(f"{create_project(first)}/models", make_model_file())
        (child,) = wait_until(psutil.Process(first.process.pid).children)
        child.suspend()
    assert first.process.returncode == 0
    assert has_ended(child.pid)
    with run_server(tmp_path, "--allow-host", "Billhook.example") as second:
        assert second.token == first.token
        assert second.wait(model)["attempts"] == 2
        assert second.request("GET", "projects", headers={"Host": "billhook.example"}).ok
