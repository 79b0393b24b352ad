import io
import zipfile

from huggingface_hub import constants

from tests.api.small_model import create_project
from tests.graph.test_hub import repository  # noqa: F401
from tests.server_fixture import run_server


def test_a_model_is_listed_and_imported_with_its_data_and_companions(repository, tmp_path):  # noqa: F811
    environment = {"HF_ENDPOINT": constants.ENDPOINT, "HF_HOME": str(tmp_path / "hub")}
    assert environment["HF_ENDPOINT"].startswith("http://127.0.0.1:")
    (repository / "tokenizer.json").write_text("{}")
    with run_server(tmp_path / "home", environment=environment) as server:
        (file,) = server.get("hub/files", repository="acme/nets")
        project = create_project(server)
        body = {"repository": "acme/nets", "path": file["path"]}
        server.wait(server.post(f"{project}/models/hub", body))
        model = server.get(f"models/{server.get(project)['model_id']}")
        assert (model["origin"], model["file_count"]) == ("hub", 2)
        assert repr(file["path"]) in server.get(f"models/{model['id']}/code")["python"]
        download = server.request("GET", f"models/{model['id']}/download?companions=true")
        assert "tokenizer.json" in zipfile.ZipFile(io.BytesIO(download.content)).namelist()
