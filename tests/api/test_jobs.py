import psutil
import pytest

from tests.api.small_model import create_project, make_model_file, make_samples_file
from tests.jobs.polling import has_ended, wait_until


def test_cancel_kills_the_subprocess_and_a_retry_is_a_new_job(server):
    model = server.upload(f"{create_project(server)}/models", make_model_file())
    path = f"jobs/{model['job']['id']}"
    assert server.request("POST", f"{path}/retry").status_code == 409
    children = psutil.Process(server.process.pid).children()
    assert server.post(f"{path}/cancel")["state"] == "cancelled"
    assert psutil.wait_procs(children, timeout=10)[1] == []

    job = server.wait(server.post(f"{path}/retry"))
    assert server.get(f"models/{model['id']}")["job"] == job
    assert server.get(path)["state"] == "cancelled"
    assert server.post(f"jobs/{job['id']}/cancel")["state"] == "succeeded"


def test_one_job_runs_at_a_time_and_a_wait_can_time_out(server, project):
    first, second = (server.post(f"{project}/benchmarks", {"seconds": 600}) for _ in range(2))
    try:
        assert server.get(f"jobs/{first['job']['id']}", wait=0.2)["state"] == "running"
        assert server.get(f"jobs/{second['job']['id']}")["state"] == "queued"
        assert [worker["busy"] for worker in server.get("workers")] == [True]
        active = server.get("jobs", active="true", project_id=first["project_id"])
        assert [job["item_id"] for job in active] == [second["id"], first["id"]]
    finally:
        server.call("DELETE", project)


def test_a_full_queue_rejects_new_jobs(server, project):
    limit = int(server.get("system")["limits"]["queued_jobs"])
    try:
        for _ in range(limit + 1):
            server.post(f"{project}/benchmarks", {"seconds": 600})
        assert server.request("POST", f"{project}/benchmarks").status_code == 429
        upload = server.request("POST", f"{project}/models", files={"files": make_model_file()})
        assert upload.status_code == 429
        assert len(server.get(f"{project}/benchmarks")) == limit + 1
    finally:
        server.call("DELETE", project)


def test_an_unknown_worker_is_rejected(server, project):
    response = server.request("POST", f"{project}/profiles", json={"worker": "other"})
    assert response.json()["message"] == "There is no worker other. There are: local."


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("profiles", {"cores": 4096}, "cores"),
        ("profiles", {"shapes": {"x": [1, 2, 3]}}, "shapes"),
        ("optimizations", {"shapes": {"y": [1, 32]}}, "shapes"),
        ("optimizations", {"cores": 4096}, "cores"),
        ("optimizations", {"sparsity": 80}, "sparsity"),
        ("optimizations", {"time_budget_minutes": 0}, "time_budget_minutes"),
        (
            "optimizations",
            {"runtime": "onnxruntime", "pattern": "unstructured", "int8": False},
            "pattern",
        ),
        ("benchmarks", {"cores": [1, 4096]}, "cores"),
        ("benchmarks", {"batch_sizes": [1.5]}, "batch_sizes"),
        ("benchmarks", {"engines": ["other"]}, "engines"),
    ],
)
def test_an_impossible_request_is_rejected_at_its_field(server, project, route, body, field):
    for path in (f"{project}/{route}", f"{project}/{route}/validate"):
        error = server.request("POST", path, json=body).json()
        assert list(error["errors"]["json"]) == [field]
        assert "--" not in error["message"]
    assert not server.get("jobs", active="true", project_id=project.removeprefix("projects/"))


def test_dependents_follow_a_retried_job_unless_they_were_dismissed(server, project):
    blocker = server.post(f"{project}/benchmarks", {"seconds": 600})
    dataset = server.upload(f"{project}/datasets", make_samples_file(seed=1))
    checks = [server.post(f"{project}/checks") for _ in range(2)]
    for item in (dataset, blocker):
        assert server.post(f"jobs/{item['job']['id']}/cancel")["retryable"]
    assert not any(server.wait(check, "failed")["retryable"] for check in checks)
    assert server.post(f"jobs/{checks[1]['job']['id']}/dismiss")["dismissed"]

    retries = [server.post(f"jobs/{dataset['job']['id']}/retry")["job"]["id"] for _ in range(2)]

    assert retries[0] == retries[1]
    states = [server.get(f"checks/{check['id']}")["job"]["state"] for check in checks]
    assert states == ["queued", "failed"]
    server.call("DELETE", project)


def test_an_idle_server_starts_the_next_jobs_process_and_survives_its_death(server, project):
    server.wait_for_all()
    path, process = (
        f"models/{server.get(project)['model_id']}/inspect",
        psutil.Process(server.process.pid),
    )
    (standby,) = wait_until(process.children)
    standby.kill()
    wait_until(lambda: has_ended(standby.pid))
    server.wait(server.post(path, {}))

    (standby,) = wait_until(process.children)
    server.post(f"{project}/benchmarks", {"seconds": 600})
    assert process.children() == [standby]
    server.call("DELETE", project)
    wait_until(lambda: has_ended(standby.pid))
