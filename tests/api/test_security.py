import http.client
import re
import stat
from urllib.parse import urlsplit

import psutil
import pytest

from tests.api.small_model import create_project


def test_every_data_route_needs_the_token(server, client):
    paths = client.get(f"{server.url}/api/openapi.json").json()["paths"]
    calls = [
        (method, re.sub(r"{\w+}", "1", path))
        for path, operations in paths.items()
        for method in operations
        if method != "parameters" and (method, path) != ("post", "/api/session")
    ]
    assert len(calls) > 50
    for method, path in calls:
        for headers in ({}, {"Authorization": "Bearer wr\xf6ng"}):
            response = client.request(method, server.url + path, headers=headers)
            assert (response.status_code, response.json()["code"]) == (401, 401), (method, path)


def test_the_token_and_the_database_are_private(server):
    assert (server.data_directory / "token").read_text() == server.token
    for name in ("token", "billhook.db", "files"):
        assert stat.S_IMODE((server.data_directory / name).stat().st_mode) & 0o077 == 0


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 400),
        ({"Host": "localhost:1234"}, 200),
        ({"Host": "[::1]:1234"}, 200),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked(server, headers, status):
    assert server.request("GET", "projects", headers=headers).status_code == status


def test_responses_carry_a_content_security_policy(server, client):
    for path in ("/", "/api/docs", "/api/projects"):
        policy = client.get(server.url + path).headers["Content-Security-Policy"]
        assert "default-src 'self'" in policy


def test_the_docs_page_names_no_other_host(server, client):
    assert "//" not in client.get(f"{server.url}/api/docs").text


def test_the_web_ui_serves_no_file_from_outside_its_directory(server, client):
    for path in ("/%2e%2e/app.py", "/assets/..%2f..%2fapp.py"):
        assert "create_app" not in client.get(server.url + path).text


@pytest.mark.parametrize(
    ("signed_in", "size", "status"), [(False, 1 << 30, 401), (True, 1 << 50, 413)]
)
def test_a_rejection_comes_before_the_body(server, signed_in, size, status):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=30)
    headers = {"Content-Type": "multipart/form-data; boundary=b", "Content-Length": str(size)}
    if signed_in:
        headers["Authorization"] = f"Bearer {server.token}"
    connection.request("POST", f"/api/{create_project(server)}/models", headers=headers)
    assert connection.getresponse().status == status
    connection.close()


def test_a_rejected_body_is_not_kept_in_memory(server, client):
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    response = client.post(f"{server.url}/api/projects/1/models", data=bytes(64 << 20))
    assert response.status_code == 401
    assert process.memory_info().rss - before < 32 << 20
