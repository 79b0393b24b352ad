"""A server whose data directory is a small tmpfs, in a private mount namespace."""

import contextlib
import subprocess
from pathlib import Path

import pytest

from tests.api.small_model import make_model_file
from tests.server_fixture import run_server


def test_a_full_disk_rejects_uploads_with_507_and_allows_deletes(tmp_path, archive, client):
    script = f'mount -t tmpfs -o size=24m none "{tmp_path}" && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run(["env", *launcher, "true"], capture_output=True).returncode:
        pytest.skip("This system has no unprivileged mount namespaces.")
    with run_server(tmp_path, launcher=launcher) as server:
        project = f"projects/{server.upload('projects/import', ('tiny.zip', archive))['id']}"
        data_directory = Path(f"/proc/{server.process.pid}/root{tmp_path}")
        with contextlib.suppress(OSError):
            (data_directory / "filler").write_bytes(bytes(24 << 20))

        upload = server.request("POST", f"{project}/models", files={"files": make_model_file()})
        assert server.request("DELETE", project).status_code == 204
        assert upload.status_code == 507
        assert not list((data_directory / "files").iterdir())
        assert client.post(f"{server.url}/api/session", json={"token": server.token}).ok
