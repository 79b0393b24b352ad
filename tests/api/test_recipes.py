import csv

import pytest


@pytest.fixture
def plan(server, project):
    return server.post(f"{project}/plans", {"sparsity": 0.7})


def download_recipe(server, plan, file_format="yaml"):
    response = server.request("GET", f"plans/{plan['id']}/recipe", params={"format": file_format})
    assert response.ok, response.text
    return response.text


def test_edits_show_in_the_preview_and_once_saved_in_the_download(server, plan):
    edits = {
        "schedule": server.post("schedules/propose", {"epochs": 90}),
        "parameter_names": {"fc1.weight": "encoder.0.weight"},
    }
    preview = server.post(f"plans/{plan['id']}/recipe/preview", edits)
    assert "encoder.0.weight" in preview["yaml"]
    assert preview["curve"][-1]["epoch"] == edits["schedule"]["epochs"]
    assert "encoder.0.weight" not in download_recipe(server, plan)

    server.call("PATCH", f"plans/{plan['id']}", json={**edits, "revision": 1})
    assert download_recipe(server, plan) == preview["yaml"]
    rows = list(csv.DictReader(download_recipe(server, plan, "csv").splitlines()))
    assert rows[0]["parameter"] == "encoder.0.weight"


def test_a_bad_correction_is_not_stored(server, plan):
    body = {"revision": 1, "parameter_names": {"nothing": "a.weight"}}
    assert server.request("PATCH", f"plans/{plan['id']}", json=body).status_code == 422
    assert server.get(f"plans/{plan['id']}")["revision"] == 1


@pytest.mark.parametrize("file_format", ["yaml", "json"])
def test_a_download_imports_as_the_same_plan(server, project, plan, file_format):
    file = (f"recipe.{file_format}", download_recipe(server, plan, file_format).encode())
    imported = server.upload(f"{project}/plans/import", file)["plan"]["plan"]
    sparsities = [layer["sparsity"] for layer in plan["plan"]["layers"]]
    assert [layer["sparsity"] for layer in imported["layers"]] == pytest.approx(sparsities)
    assert imported["predicted"]["latency_ms"] > 0


@pytest.mark.parametrize("is_saved_with_plan", [False, True])
def test_a_recipe_with_corrected_names_imports_whole(server, project, plan, is_saved_with_plan):
    corrections, names = {"fc1.weight": "encoder.0.kernel"}, f"models/{plan['model_id']}/names"
    if is_saved_with_plan:
        body = {"revision": 1, "parameter_names": corrections}
        server.call("PATCH", f"plans/{plan['id']}", json=body)
    else:
        server.call("PATCH", names, json={"corrections": corrections})
    recipe = download_recipe(server, plan)
    assert "encoder.0.kernel" in recipe

    imported = server.upload(f"{project}/plans/import", ("recipe.yaml", recipe.encode()))["plan"]

    sparsity = plan["plan"]["layers"][0]["sparsity"]
    assert imported["plan"]["layers"][0]["sparsity"] == pytest.approx(sparsity)
    error = server.request("PATCH", names, json={"corrections": {"fc2.weight": "a b"}}).json()
    assert "corrections" in error["errors"]["json"]
    server.call("PATCH", names, json={"corrections": {"fc1.weight": None}})
    assert "encoder.0.kernel" not in download_recipe(server, plan)
