import numpy as np
import pytest
from playwright.sync_api import expect

from billhook import demo
from tests.browser.page_object import AppPage, launch_chromium
from tests.browser.task_models import encode_arrays
from tests.server_fixture import run_server

SAMPLE_COUNT = 200

expect.set_options(timeout=20_000)


# Module scope: Playwright's event loop must not be running during other tests.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def web_server(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("home")) as server:
        yield server


@pytest.fixture
def open_app(browser, web_server):
    """A factory of AppPage objects. The test fails if any of them recorded an error."""
    apps = []

    def open_app(server=web_server, **options):
        apps.append(AppPage(browser, server, **options))
        return apps[-1]

    yield open_app
    for app in apps:
        app.context.close()
    assert [error for app in apps for error in app.errors] == []


@pytest.fixture
def app(open_app):
    return open_app()


@pytest.fixture(scope="session")
def demo_archive(web_server):
    """The archive of a project of the demo model, with a result for every screen."""
    server = web_server
    arrays = {name: array[:SAMPLE_COUNT] for name, array in np.load(demo.SAMPLES_PATH).items()}
    imported = server.upload("imports", demo.MODEL_PATH, ("samples.npz", encode_arrays(**arrays)))
    path = f"projects/{imported['project']['id']}"
    server.wait(server.post(f"{path}/profiles", {}))
    plan = server.post(f"{path}/plans", {"name": "Half", "sparsity": 0.5})
    server.wait(server.post(f"plans/{plan['id']}/apply", {}))
    cases = {"batch_sizes": [1, 2], "engines": ["onnxruntime"], "seconds": 0.05}
    for kind, body in {"benchmarks": cases, "checks": {}, "comparisons": {}}.items():
        server.wait(server.post(f"{path}/{kind}", body))
    return server.request("GET", f"{path}/archive").content


@pytest.fixture
def project(web_server, demo_archive):
    """A copy of the demo project that the test may modify."""
    return web_server.upload("projects/import", ("demo.zip", demo_archive))
