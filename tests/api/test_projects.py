from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.small_model import create_project, make_model_file


def test_create_change_search_and_delete(server):
    project = create_project(server, "100% <b>mine</b>")
    server.call("PATCH", project, json={"description": "Grüße 🌿"})
    assert [match["description"] for match in server.get("projects", search="0% <B>")] == [
        "Grüße 🌿"
    ]

    server.call("DELETE", project)
    response = server.request("GET", project)
    assert response.status_code == 404
    assert "no project" in response.json()["message"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("{}", 422, "name: Missing"),
        ('{"name": " "}', 422, "name: Must not be blank"),
        ('{"name": "a", "colour": 1}', 422, "colour: Unknown"),
        ("[1]", 422, "The body"),
        ("{", 400, "not valid JSON"),
        ('{"name": "\\ud800"}', 400, "not valid JSON"),
        ("[" * 100_000, 400, "not valid JSON"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_body_is_rejected_with_its_cause(server, body, status, cause):
    error = server.request("POST", "projects", data=body).json()
    assert error["code"] == status
    assert cause in error["message"]


def test_unknown_routes_and_methods_have_the_same_error_shape(server):
    for method, path, status in (("GET", "nothing", 404), ("PUT", "projects", 405)):
        error = server.request(method, path).json()
        assert error.keys() == {"code", "status", "message"}
        assert error["code"] == status


def test_deleting_a_project_during_its_jobs_leaves_nothing(server):
    project = create_project(server)
    running = server.upload(f"{project}/models", make_model_file("deleted.onnx"))["job"]
    server.post(f"{project}/benchmarks", {"seconds": 600})
    server.call("DELETE", project)

    assert server.request("GET", f"jobs/{running['id']}").status_code == 404
    # The next job starts only when the worker is idle again.
    server.wait(server.upload(f"{create_project(server)}/models", ("empty.onnx", b"")), "failed")
    assert not list(server.data_directory.rglob("deleted.onnx"))


@pytest.mark.parametrize("search", ["ÉCOLE", "e\u0301cole", "STRASSE"])
def test_search_ignores_case_beyond_ascii(server, search):
    project = create_project(server, "Straße zur école")
    assert [match["name"] for match in server.get("projects", search=search)] == [
        "Straße zur école"
    ]
    server.call("DELETE", project)


def test_requests_with_one_idempotency_key_create_one_project(server):
    def create_with_key(name):
        headers = {"Idempotency-Key": "form-1"}
        return server.call("POST", "projects", json={"name": name}, headers=headers)["id"]

    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(create_with_key, ["Clicked twice"] * 3 + ["Edited"]))) == 2
    assert len(server.get("projects", search="Clicked twice")) == 1
