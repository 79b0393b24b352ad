import io
import subprocess
import sys
import zipfile

import onnx
import pytest

from tests.api.small_model import build_network, create_project, make_model_file


def get_original_path(server, project):
    return f"models/{server.get(project)['model_id']}"


def test_a_bad_file_fails_with_its_cause_and_does_not_become_the_original(server):
    project = create_project(server)
    name, content = make_model_file()
    bad = server.upload(f"{project}/models", (name, content[:100]))
    error = server.wait(bad, "failed")["error"]
    assert name in error
    assert str(server.data_directory) not in error
    assert server.get(project)["model_id"] is None
    assert server.request("POST", f"{project}/profiles").status_code == 409


def test_data_files_keep_their_names_through_upload_download_and_upload(server, tmp_path):
    builder = build_network()
    builder.external_file = "weights ü & more.data"
    path = builder.save(tmp_path)
    project = create_project(server)
    model = server.upload(f"{project}/models", path, tmp_path / builder.external_file)
    download = server.request("GET", f"models/{model['id']}/download").content
    with zipfile.ZipFile(io.BytesIO(download)) as archive:
        assert (
            archive.read(builder.external_file) == (tmp_path / builder.external_file).read_bytes()
        )

    reuploaded = server.upload(f"{project}/models", ("model.zip", download))
    server.wait(reuploaded)
    assert reuploaded["files"] == model["files"]
    totals = server.get(f"models/{reuploaded['id']}")["summary"]["totals"]
    assert totals["prunable_elements"] == builder.get_totals()["prunable_elements"]
    assert server.get(project)["model_id"] == model["id"]


@pytest.mark.parametrize("name", ["../x.onnx", "/x.onnx", r"..\\x.onnx", "x" * 300, "."])
def test_a_file_name_cannot_leave_its_directory(server, name):
    response = server.request(
        "POST", f"{create_project(server)}/models", files={"files": (name, b"x")}
    )
    assert response.status_code == 422
    assert not list(server.data_directory.parent.rglob("x.onnx"))


def test_malformed_uploads_are_rejected_with_their_cause(server):
    path = f"{create_project(server)}/models"
    duplicates = [("files", ("a.onnx", b"1")), ("files", ("a.onnx", b"2"))]
    truncated = {
        "data": b'--b\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\nxx',
        "headers": {"Content-Type": "multipart/form-data; boundary=b"},
    }
    for options, cause in (
        ({"json": {"path": "/model.onnx"}}, "multipart"),
        ({"files": {"files": (None, "/model.onnx")}}, "no file"),
        ({"files": duplicates}, "Two of the files"),
        ({"files": {"files": ("a.zip", b"junk")}}, "not a valid zip"),
        (truncated, "truncated"),
    ):
        assert cause in server.request("POST", path, **options).json()["message"]
    assert server.get(path) == []


def test_new_shapes_are_counted_and_bad_ones_lose_nothing(server, project):
    model = get_original_path(server, project)
    macs = server.get(model)["summary"]["totals"]["macs"]
    server.wait(server.post(f"{model}/inspect", {"shapes": {"x": [3, 32]}}))
    rejected = server.request("POST", f"{model}/inspect", json={"shapes": {"x": [3, 7]}}).json()
    assert "cannot be [3, 7]" in rejected["errors"]["json"]["shapes"][0]
    assert server.get(model)["summary"]["totals"]["macs"] == 3 * macs


def test_a_layer_has_its_histogram(server, project):
    model = get_original_path(server, project)
    assert sum(server.get(f"{model}/layer", id="fc1.weight")["histogram_counts"]) == 64 * 32
    assert server.request("GET", f"{model}/layer?id=other").status_code == 404


def test_a_list_of_parameters_confirms_the_names(server, project):
    model = get_original_path(server, project)
    listing = b'{"builder.fc1.weight": [64, 32], "builder.fc2.weight": [4, 64]}'
    server.wait(server.upload(f"{model}/names", ("parameters.json", listing)))
    names = [parameter["name"] for parameter in server.get(f"{model}/names")["parameters"]]
    assert names == ["builder.fc1.weight", "builder.fc2.weight"]


def test_the_original_cannot_be_deleted_while_results_depend_on_it(server, project):
    assert server.request("DELETE", get_original_path(server, project)).status_code == 409


def test_only_a_repository_name_is_accepted_for_hugging_face(server):
    path = f"{create_project(server)}/models/hub"
    for repository, file in (("http://127.0.0.1:1/a", "m.onnx"), ("a/b", "../m.onnx")):
        body = {"repository": repository, "path": file}
        assert server.request("POST", path, json=body).status_code == 422
    assert server.request("GET", "hub/files?repository=../..").status_code == 422


def test_apply_gives_a_measured_model_that_its_code_runs(server, project, tmp_path):
    plan = server.post(f"{project}/plans", {"sparsity": 0.8, "name": "<script>x</script>"})
    item = server.post(f"plans/{plan['id']}/apply")
    export = server.post(f"models/{item['id']}/exports", {"initializers": "sparse"})
    server.wait(item)
    model = server.get(f"models/{item['id']}")
    assert (model["plan_id"], model["parent_id"]) == (plan["id"], plan["model_id"])
    assert model["summary"]["totals"]["sparsity"] == pytest.approx(0.8, abs=0.01)
    assert model["outcome"]["speedup"] == model["report"]["measured"]["speedup"]
    assert server.get(project)["best"]["model_id"] == item["id"]

    report = server.request("GET", f"models/{item['id']}/report").text
    assert "&lt;script&gt;x" in report

    content = server.request("GET", f"models/{item['id']}/download").content
    assert len(content) == model["size"]
    usage = server.get(f"models/{item['id']}/code")
    (tmp_path / usage["file_name"]).write_bytes(content)
    code = usage["python"] + "assert outputs[0].shape == (1, 4)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)

    server.wait(export)
    smaller = server.request("GET", f"models/{export['id']}/download").content
    assert len(smaller) == server.get(f"models/{export['id']}")["size"] < model["size"]
    assert onnx.load_from_string(smaller).graph.sparse_initializer

    server.call("DELETE", f"models/{item['id']}")
    assert server.get(project)["best"] is None
