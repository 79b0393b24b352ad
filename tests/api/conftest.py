import pytest
import requests

from tests.api.small_model import create_profiled_project
from tests.server_fixture import run_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with run_server(
        tmp_path_factory.mktemp("home"), environment={"HF_HUB_OFFLINE": "1"}
    ) as running:
        yield running


@pytest.fixture(scope="session")
def archive(server):
    """A project with a model, samples and a profile."""
    return server.request("GET", f"{create_profiled_project(server)}/archive").content


@pytest.fixture
def client():
    """An HTTP client without credentials."""
    with requests.Session() as session:
        session.trust_env = False
        yield session


@pytest.fixture
def project(server, archive):
    """The path of a new copy of that project, imported without running a job."""
    return f"projects/{server.upload('projects/import', ('tiny.zip', archive))['id']}"
