import psutil
import pytest

from tests.api.small_model import make_model_file, make_samples_file
from tests.jobs.polling import wait_until
from tests.server_fixture import run_server


def get_download_name(server, path):
    return server.request("GET", path).headers["Content-Disposition"].split('"')[1]


def test_one_request_goes_from_dropped_files_to_a_ranked_result(server):
    project = server.upload("imports", make_model_file(), make_samples_file())["project"]
    path = f"projects/{project['id']}"

    result = server.post(f"{path}/optimizations", {"sparsity": 0.5, "cores": 1})

    server.wait(result)
    model = server.get(f"models/{result['id']}")
    assert model["summary"]["totals"]["sparsity"] == pytest.approx(0.5, abs=0.01)
    assert (model["outcome"]["cores"], model["outcome"]["shapes"]) == (1, {"x": [1, 32]})
    assert "fc1.weight" in server.request("GET", f"models/{model['id']}/recipe").text
    assert [
        get_download_name(server, f"models/{model['id']}/{route}")
        for route in ("download", "report")
    ] == [
        "tiny-for-50.0-sparsity.onnx",
        "tiny-for-50.0-sparsity-report.html",
    ]
    assert model["has_changes"]
    assert server.get(f"models/{model['id']}/changes")["sample_count"] == 120
    plain, with_samples = (
        server.request("GET", f"models/{model['id']}/report{query}").text
        for query in ("", "?samples=true")
    )
    assert len(plain) < len(with_samples)
    (group,) = server.get(f"{path}/leaderboard")["groups"]
    stored_ids = {entry["model_id"] for entry in group["entries"]} - {None}
    assert stored_ids == {project["model_id"], model["id"]}
    assert (group["cores"], group["dataset_name"]) == (1, "samples.npz")


def test_validation_resolves_the_defaults_of_the_command_line(server, project):
    task = server.post(f"{project}/optimizations/validate")
    assert (task["goal"]["kind"], task["goal"]["value"]) == ("max_drop", 1)
    assert (task["target"]["pattern"], task["target"]["int8"]) == ("auto", True)


def test_an_interrupted_optimization_resumes_from_its_checkpoint(archive, tmp_path):
    def list_checkpoint_files():
        files = (path for path in tmp_path.glob("checkpoints/*/**/*.json") if path.is_file())
        return {path: path.stat().st_mtime_ns for path in files}

    with run_server(tmp_path) as server:
        project = server.upload("imports", ("tiny.zip", archive))["project"]
        result = server.post(f"projects/{project['id']}/optimizations", {"max_drop": 5})
        (child,) = wait_until(psutil.Process(server.process.pid).children)
        wait_until(list_checkpoint_files)
        child.suspend()
    first_stage = min(list_checkpoint_files().items(), key=lambda file: file[1])

    with run_server(tmp_path) as server:
        job_path = f"jobs/{result['job']['id']}"
        assert wait_until(lambda: server.get(job_path)["intermediate"])["basis"]
        assert first_stage in list_checkpoint_files().items()
        server.post(f"{job_path}/finish")
        assert server.wait(result)["attempts"] == 2
        wait_until(lambda: not list((tmp_path / "checkpoints").iterdir()))
