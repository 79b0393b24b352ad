"""schemathesis against a real server, with the ids of existing rows."""

import psutil
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.api.small_model import create_project, make_model_file
from tests.jobs.polling import wait_until
from tests.server_fixture import run_server

EXAMPLE_COUNT = 10
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture
def blocked_server(tmp_path):
    """A server whose worker is occupied by a suspended job, so that no other job starts."""
    with run_server(tmp_path, environment={"HF_HUB_OFFLINE": "1"}) as server:
        server.upload(f"{create_project(server)}/models", make_model_file())
        (child,) = wait_until(psutil.Process(server.process.pid).children)
        child.suspend()
        yield server


def create_path_ids(server, archive, path):
    project_id = server.upload("projects/import", ("tiny.zip", archive))["id"]
    project, kind = f"projects/{project_id}", path.split("/")[2]
    ids = {"project_id": project_id}
    if kind == "plans":
        ids["plan_id"] = server.post(f"{project}/plans", {"sparsity": 0.5})["id"]
    elif kind == "jobs":
        ids["job_id"] = server.post(f"{project}/checks")["job"]["id"]
        server.post(f"jobs/{ids['job_id']}/cancel")  # Or `wait` would wait.
    elif "{item_id}" in path:
        items = server.get(f"{project}/{kind}") or [create_item(server, project, kind)]
        ids["item_id"] = items[0]["id"]
    return ids


def create_item(server, project, kind):
    owner = f"models/{server.get(project)['model_id']}" if kind == "compilations" else project
    return server.post(f"{owner}/{kind}")


def test_every_example_body_is_accepted(blocked_server, archive):
    for path, operations in blocked_server.get("openapi.json")["paths"].items():
        for method in operations.keys() & {"post", "put", "patch"}:
            content = operations[method].get("requestBody", {}).get("content", {})
            if "application/json" in content and path != "/api/session":
                url = path.removeprefix("/api").format(
                    **create_path_ids(blocked_server, archive, path)
                )
                blocked_server.call(method, url, json=content["application/json"]["example"])


def test_no_server_error_and_no_schema_violation(blocked_server, archive):
    schema = schemathesis.openapi.from_dict(blocked_server.get("openapi.json"))
    for operation in (result.ok() for result in schema.get_all_operations()):
        ids = create_path_ids(blocked_server, archive, operation.path)
        fuzz_operation(blocked_server, operation, ids)
        blocked_server.request("DELETE", f"projects/{ids['project_id']}")


def fuzz_operation(server, operation, ids):
    modes = (GenerationMode.POSITIVE, GenerationMode.NEGATIVE)

    @settings(
        max_examples=EXAMPLE_COUNT,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]))
    def send_case(case):
        case.path_parameters = {name: ids[name] for name in case.path_parameters or ()}
        headers = {"Authorization": f"Bearer {server.token}"}
        response = case.call(base_url=server.url, session=server.session, headers=headers)
        case.validate_response(response, checks=CHECKS)

    send_case()
