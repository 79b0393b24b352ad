import io
import json
import random
import zipfile

import pytest

from tests.server_fixture import run_server


def describe_contents(server, project):
    """Return all that a project holds, except ids and jobs."""

    def strip_ids(value):
        if isinstance(value, dict):
            return {
                key: strip_ids(child)
                for key, child in value.items()
                if key != "job" and not key.endswith("id")
            }
        return [strip_ids(child) for child in value] if isinstance(value, list) else value

    kinds = ("models", "datasets", "profiles", "plans")
    items = [f"{kind}/{item['id']}" for kind in kinds for item in server.get(f"{project}/{kind}")]
    download = server.request("GET", f"models/{server.get(project)['model_id']}/download")
    return [strip_ids(server.get(item)) for item in items], download.content


def rewrite_archive(archive, change):
    with zipfile.ZipFile(io.BytesIO(archive)) as source:
        members = {name: source.read(name) for name in source.namelist()}
    manifest = json.loads(members.pop("project.json"))
    change(members, manifest)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as target:
        for name, data in {"project.json": json.dumps(manifest), **members}.items():
            target.writestr(name, data)
    return {"files": ("project.zip", content.getvalue())}


def test_a_project_is_imported_unchanged_on_another_server(server, project, tmp_path):
    server.call("PATCH", project, json={"name": 'a"b\r\nX-Header: 1/ü'})
    server.post(f"{project}/plans", {"sparsity": 0.6, "notes": "Keep"})
    response = server.request("GET", f"{project}/archive")
    assert "X-Header" not in response.headers

    with run_server(tmp_path) as other:
        copy = f"projects/{other.upload('projects/import', ('p.zip', response.content))['id']}"
        assert describe_contents(other, copy) == describe_contents(server, project)
        plan = other.get(f"{copy}/plans")[0]
        assert other.request("GET", f"plans/{plan['id']}/recipe").ok


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda members, _: members.update({"../outside": "x"}), "cannot be used"),
        (lambda members, _: members.update(dict.fromkeys(members, "x")), "missing or changed"),
        (lambda _, manifest: manifest["items"][0].update(bundle="../.."), "missing or changed"),
        (lambda _, manifest: manifest.update(format=99, more=1), "newer release"),
        (lambda _, manifest: manifest["items"][0]["documents"].update(loss={}), "LossProfile"),
    ],
)
def test_a_bad_archive_is_rejected_atomically(server, archive, change, cause):
    before = server.get("projects", limit=10_000)
    response = server.request("POST", "projects/import", files=rewrite_archive(archive, change))
    assert cause in response.json()["message"]
    assert server.get("projects", limit=10_000) == before


def test_mutated_archives_give_a_project_or_a_clear_error(server, archive):
    generator = random.Random(0)

    def mutate_manifest(_, manifest):
        container = manifest["items"]
        while True:
            key = generator.choice(
                list(container) if isinstance(container, dict) else range(len(container))
            )
            if not isinstance(container[key], dict | list) or not container[key]:
                break
            container = container[key]
        container[key] = generator.choice([None, "", "x", -1, True, [], {}])

    for _ in range(60):
        response = server.request(
            "POST", "projects/import", files=rewrite_archive(archive, mutate_manifest)
        )
        assert response.status_code in (201, 422), response.text
        if response.ok:
            project = f"projects/{response.json()['id']}"
            for kind in ("models", "datasets", "profiles"):
                server.get(f"{project}/{kind}")
            response = server.request("POST", f"{project}/plans", json={"sparsity": 0.5})
            assert response.status_code < 500
