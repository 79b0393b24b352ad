"""Save a data directory and an archive written by this release, for later ones to open.

Run it once for each release: python -m tests.store.create_release_fixture
"""

import tempfile
import zipfile
from pathlib import Path

from tests.api.small_model import create_profiled_project
from tests.server_fixture import run_server

RELEASES = Path(__file__).parent / "releases"


def main():
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        with run_server(home) as server:
            project = create_profiled_project(server)
            plan = server.post(f"{project}/plans", {"sparsity": 0.7, "notes": "Kept"})
            server.wait(server.post(f"plans/{plan['id']}/apply"))
            server.wait(server.post(f"{project}/benchmarks", {"seconds": 0.02}))
            server.wait(server.post(f"{project}/checks"))
            server.wait(server.post(f"{project}/comparisons"))
            archive = server.request("GET", f"{project}/archive").content
            target = RELEASES / f"{server.get('system')['version']}.zip"
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as fixture:
            fixture.writestr("archive.zip", archive)
            for path in (*home.glob("billhook.db*"), *home.glob("files/*/*")):
                fixture.write(path, f"home/{path.relative_to(home)}")


if __name__ == "__main__":
    main()
