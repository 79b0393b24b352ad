import io
import subprocess
import sys
import zipfile

from tests.api.small_model import create_project


def test_a_compiled_download_runs_with_its_snippet_and_is_never_loaded_again(
    server, project, tmp_path
):
    path = f"models/{server.get(project)['model_id']}/compilations"
    error = server.request("POST", path, json={"shapes": {"x": [[1, 8]]}}).json()
    assert "rank 2" in error["errors"]["json"]["shapes"][0]

    item = server.post(path, {"shapes": {"x": [[1, 8], [32, 32]]}})

    server.wait(item)
    result = server.get(f"compilations/{item['id']}")["result"]
    assert result["shapes"] == {"x": [[1, 8], [32, 32]]}
    content = server.request("GET", f"compilations/{item['id']}/download").content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(tmp_path)
    script = (
        "import numpy\ninputs = {'x': numpy.ones((5, 32), 'f')}\n"
        f"{result['snippets']['Python']}assert outputs[0].shape == (5, 4)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    # Uploaded as a model, it cannot run, because its library is not registered.
    model = server.upload(f"{create_project(server)}/models", ("compiled.zip", content))
    server.get(f"jobs/{model['job']['id']}", wait=600)
    model = server.get(f"models/{model['id']}")
    assert model["job"]["error"] or model["summary"]["problem"]
