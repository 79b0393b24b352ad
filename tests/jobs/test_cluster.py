import psutil
import pytest

from tests.api.small_model import create_project, make_model_file, make_samples_file
from tests.jobs.cluster import run_cluster
from tests.jobs.polling import has_ended, wait_until
from tests.server_fixture import run_server


@pytest.fixture
def cluster(tmp_path):
    with run_cluster(tmp_path) as running:
        yield running


def test_the_workflow_completes_though_a_worker_is_killed(cluster, tmp_path):
    address, processes, tls = cluster
    with run_server(tmp_path / "home", "--cluster", address, environment=tls) as server:
        wait_until(lambda: len(server.get("workers")) == 2)
        project = create_project(server)
        server.upload(f"{project}/models", make_model_file())
        server.wait(server.upload(f"{project}/datasets", make_samples_file()))

        # Independent jobs run on different workers, and a requested worker is used.
        long_job = server.post(f"{project}/benchmarks", {"worker": "two", "seconds": 600})["job"]
        profile = server.post(f"{project}/profiles")
        assert (long_job["state"], long_job["worker"]) == ("running", "two")
        assert (profile["job"]["state"], profile["job"]["worker"]) == ("running", "one")
        children = {
            n: wait_until(psutil.Process(processes[n].pid).children)[0] for n in ("one", "two")
        }
        (copy,) = (tmp_path / "two").rglob("tiny.onnx")
        transfer_time = copy.stat().st_mtime_ns

        processes["one"].kill()
        server.post(f"jobs/{long_job['id']}/cancel")
        wait_until(lambda: all(has_ended(child.pid) for child in children.values()))
        job = server.wait(profile)
        assert (job["worker"], job["attempts"]) == ("two", 2)
        (worker,) = server.get("workers")
        assert worker["cpu"]["name"] in server.get(f"profiles/{profile['id']}")["speed"]["cpu"]

        plan = server.post(f"{project}/plans", {"sparsity": 0.6})
        model = server.post(f"plans/{plan['id']}/apply")
        assert server.wait(model)["worker"] == "two"
        (remote_result,) = (tmp_path / "two").rglob("model.onnx")
        download = server.request("GET", f"models/{model['id']}/download")
        assert download.content == remote_result.read_bytes()
        assert server.request("GET", f"plans/{plan['id']}/recipe").ok
        assert copy.stat().st_mtime_ns == transfer_time  # It was transferred once.

        server.call("DELETE", project)
        wait_until(lambda: not copy.exists() and not remote_result.exists())
