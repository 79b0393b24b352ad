from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.small_model import create_project, make_model_file, make_samples_file


def test_a_preview_stores_nothing_and_obeys_overrides(server, project):
    goal = {"overrides": [{"layer": "fc2.weight", "exclude": True}]}
    plan = server.post(f"{project}/plans/preview", {"goal": goal, "sparsity": 0.6})
    assert plan["predicted"]["sparsity"] == pytest.approx(0.6, abs=0.01)
    assert plan["layers"][1]["sparsity"] == 0
    assert server.post(f"{project}/plans/curve")["points"]
    assert server.get(f"{project}/plans") == []


def test_an_unreachable_goal_is_rejected_with_the_best(server, project):
    error = server.request("POST", f"{project}/plans", json={"speedup": 1e6}).json()
    assert error["code"] == 422
    assert server.post(f"{project}/plans/preview", {"speedup": error["best"]})["layers"]


def test_profiles_of_another_project_are_rejected(server, project):
    body = {"loss_profile_id": server.get(f"{project}/profiles")[0]["id"]}
    assert server.request("POST", f"{create_project(server)}/plans", json=body).status_code == 404


def test_of_two_edits_to_one_revision_one_is_rejected(server, project):
    plan = server.post(f"{project}/plans", {"sparsity": 0.5})

    def edit_goal(value):
        body = {"revision": plan["revision"], "goal": {"kind": "sparsity", "value": value}}
        return server.request("PATCH", f"plans/{plan['id']}", json=body).status_code, value

    with ThreadPoolExecutor() as pool:
        (won, value), (lost, _) = sorted(pool.map(edit_goal, (0.3, 0.7)))
    assert (won, lost) == (200, 409)
    saved = server.get(f"plans/{plan['id']}")
    assert saved["plan"]["predicted"]["sparsity"] == pytest.approx(value, abs=0.01)


def test_a_profile_stays_while_a_plan_depends_on_it(server, project):
    plan = server.post(f"{project}/plans", {"sparsity": 0.5})
    profile = f"profiles/{plan['loss_profile_id']}"
    assert plan["name"] in server.request("DELETE", profile).json()["message"]
    server.call("DELETE", f"plans/{plan['id']}")
    server.call("DELETE", profile)
    assert "loss profile" in server.request("POST", f"{project}/plans").json()["message"]


def test_apply_needs_samples(server, project):
    plan = server.post(f"{project}/plans", {"sparsity": 0.5})
    server.call("DELETE", f"datasets/{server.get(f'{project}/datasets')[0]['id']}")
    assert "needs samples" in server.request("POST", f"plans/{plan['id']}/apply").json()["message"]


def test_the_report_is_not_scored_on_a_copy_of_the_calibration_samples(server, project):
    plan = server.post(f"{project}/plans", {"sparsity": 0.5})
    copy = server.upload(f"{project}/datasets", make_samples_file())
    response = server.request(
        "POST", f"plans/{plan['id']}/apply", json={"eval_dataset_id": copy["id"]}
    )
    assert "must not be those" in response.json()["message"]
    server.call("DELETE", project)


def test_a_plan_names_its_profiles_and_keeps_its_test_dataset(server, project):
    (profile,) = server.get(f"{project}/profiles")
    assert (profile["pattern"], profile["runtime"]) == ("unstructured", "billhook")
    assert set(server.get(f"{project}/plans/profiles").values()) == {profile["id"]}
    dataset = server.upload(f"{project}/datasets", make_samples_file(seed=1))
    plan = server.post(f"{project}/plans", {"sparsity": 0.5, "eval_dataset_id": dataset["id"]})
    assert server.post(f"plans/{plan['id']}/apply")["eval_dataset_id"] == dataset["id"]
    server.call("DELETE", project)


def test_without_samples_the_default_goal_is_that_of_the_command_line(server):
    project = create_project(server)
    server.upload(f"{project}/models", make_model_file())
    server.wait(server.post(f"{project}/profiles", {"kind": "loss"}))
    for response in (server.get(f"{project}/default-goal"), server.post(f"{project}/plans")):
        assert (response["goal"]["kind"], response["goal"]["value"]) == ("sparsity", 0.8)


def test_the_curves_agree_with_the_planner(server, project):
    (profile,) = server.get(f"{project}/profiles")
    curves = server.get(f"profiles/{profile['id']}/curves")
    goal = {
        "kind": "sparsity",
        "value": 0,
        "overrides": [{"layer": "fc1.weight", "sparsity": 0.65}],
    }
    planned = server.post(f"{project}/plans/preview", {"goal": goal})["layers"][0]
    layer, index = curves["layers"][0], curves["sparsities"].index(0.65)
    expected = pytest.approx((planned["ms"], planned["loss"]), rel=1e-3)
    assert (layer["ms"][index], layer["losses"][index]) == expected


def test_apply_builds_the_saved_sparsities_for_a_quality_goal(server, project):
    plan = server.post(
        f"{project}/plans",
        {"max_drop": 30, "goal": {"overrides": [{"layer": "fc2.weight", "sparsity": 0.3}]}},
    )
    server.wait(result := server.post(f"plans/{plan['id']}/apply"))
    built = server.get(f"models/{result['id']}")["summary"]["layers"]
    expected = pytest.approx([layer["sparsity"] for layer in plan["plan"]["layers"]], abs=0.01)
    assert [layer["sparsity"] for layer in built] == expected
