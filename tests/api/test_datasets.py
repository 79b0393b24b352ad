import io

import numpy as np

from tests.api.small_model import build_network, create_project, make_samples_file


def test_samples_need_a_model_first(server):
    files = {"files": make_samples_file()}
    response = server.request("POST", f"{create_project(server)}/datasets", files=files)
    assert response.status_code == 409


def test_bad_settings_are_rejected_before_queueing(server, project):
    options = {"files": {"files": make_samples_file()}, "data": {"settings": '{"preset": "mine"}'}}
    response = server.request("POST", f"{project}/datasets", **options)
    assert "no preset 'mine'" in response.json()["message"]


def test_a_directory_of_over_a_thousand_samples_is_stored_and_accepts_new_settings(server, project):
    files = []
    for index, sample in enumerate(build_network().generate_feed(1200)["x"]):
        np.savez(content := io.BytesIO(), x=sample)
        files.append((f"inputs/{index}.npz", content.getvalue()))
    item = server.upload(f"{project}/datasets", *files)
    assert (item["name"], item["file_count"], len(item["files"])) == ("inputs", 1200, 20)
    dataset = f"datasets/{item['id']}"
    server.post(f"jobs/{item['job']['id']}/cancel")

    server.wait(server.call("PUT", f"{dataset}/settings", json={"metrics": {"*": "cosine"}}))
    summary = server.get(dataset)["summary"]
    assert (summary["samples"], summary["metrics"][0]["metric"]) == (1200, "cosine")


def test_a_job_that_waits_for_bad_samples_fails_with_their_reason(server, project):
    np.savez(content := io.BytesIO(), x=np.zeros((5, 7), np.float32))
    dataset = server.upload(f"{project}/datasets", ("narrow.npz", content.getvalue()))
    profile = server.post(f"{project}/profiles", {"dataset_id": dataset["id"]})
    reason = server.wait(dataset, "failed")["error"]
    assert "narrow.npz" in reason
    assert reason in server.wait(profile, "failed")["error"]


def test_samples_at_chance_level_stop_a_loss_profile(server, project):
    labels = np.random.default_rng(0).integers(4, size=400)
    np.savez(content := io.BytesIO(), x=build_network().generate_feed(400)["x"], labels=labels)
    dataset = server.upload(f"{project}/datasets", ("shuffled.npz", content.getvalue()))
    reason = server.wait(server.post(f"{project}/profiles", {"kind": "loss"}), "failed")["error"]
    assert reason == server.get(f"datasets/{dataset['id']}")["summary"]["problem"]
