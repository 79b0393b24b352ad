"""What each release stored must stay usable. A change that fails here needs a migration."""

import zipfile

import pytest

from tests.server_fixture import run_server
from tests.store.create_release_fixture import RELEASES

COUNTS = {"models": 2, "datasets": 1, "profiles": 1, "benchmarks": 1, "checks": 1, "comparisons": 1}


@pytest.mark.parametrize("release", sorted(RELEASES.glob("*.zip")), ids=lambda path: path.stem)
def test_an_earlier_data_directory_and_archive_still_work(release, tmp_path):
    with zipfile.ZipFile(release) as fixture:
        fixture.extractall(tmp_path)
    with run_server(tmp_path / "home") as server:
        (stored,) = server.get("projects")
        # An import checks every document against today's classes.
        exported = server.request("GET", f"projects/{stored['id']}/archive").content
        server.upload("projects/import", ("exported.zip", exported))
        for project in (stored, server.upload("projects/import", tmp_path / "archive.zip")):
            path = f"projects/{project['id']}"
            for kind, count in COUNTS.items():
                items = [
                    server.get(f"{kind}/{item['id']}") for item in server.get(f"{path}/{kind}")
                ]
                assert [item["ready"] for item in items] == [True] * count
            (plan,) = server.get(f"{path}/plans")
            assert plan["notes"] == "Kept"
            assert "fc1.weight" in server.request("GET", f"plans/{plan['id']}/recipe").text
            assert server.request("GET", f"models/{project['best']['model_id']}/report").ok
            assert server.post(f"{path}/plans/curve")["points"]
            result = server.get(f"models/{project['best']['model_id']}")
            measured = result["report"]["measured"]
            for summary in (result["outcome"], project["best"]):
                assert (summary["cores"], summary["shapes"]) == (measured["cores"], {"x": [1, 32]})
            (group,) = server.get(f"{path}/leaderboard")["groups"]
            assert group["dataset_name"] == "samples.npz"
