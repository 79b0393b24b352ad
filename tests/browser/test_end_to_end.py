"""From dropped files to a deployable model, using only the next step that each screen offers."""

import re
import zipfile
from pathlib import PurePosixPath

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from billhook import demo
from tests.browser import task_models
from tests.browser.page_object import JOB_TIMEOUT_MS

pytestmark = pytest.mark.slow

CASES = {
    "Classification": (task_models.build_classifier_files, "Accuracy"),
    "Detection": (task_models.build_detector_files, "mAP"),
    "Embedding": (task_models.build_embedder_files, re.compile("nearest neighbours|Cosine")),
}


@pytest.mark.parametrize("task", CASES)
def test_from_a_drop_to_a_compiled_model(app, task):
    build_files, measure = CASES[task]
    app.drop_on_home(*build_files())
    if task == "Detection":  # It comes without a preprocessor_config.json.
        app.expect_text("Images need the preprocessing", JOB_TIMEOUT_MS)
        app.select_option("Preset", "yolo")
        app.click_button("Check again")
    expect(app.get_field("Task")).to_have_value(task, timeout=JOB_TIMEOUT_MS)
    assert app.find_axe_violations() == []

    app.click_button("Optimize")
    leaderboard = app.page.get_by_role("region", name="Leaderboard", exact=True)
    expect(leaderboard).to_contain_text(measure, timeout=JOB_TIMEOUT_MS)
    expect(leaderboard).to_contain_text("ONNX Runtime")

    app.click_button("Compiled model", "tab")
    app.click_button("Compile")
    app.page.get_by_role("button", name="Compiled model (").wait_for(timeout=JOB_TIMEOUT_MS)
    app.expect_text("register_custom_ops_library")
    assert app.find_axe_violations() == []
    with zipfile.ZipFile(app.download_file("Compiled model (").path()) as archive:
        names = {PurePosixPath(name).name for name in archive.namelist()}
    assert {"model.onnx", "model.so", "model.h"} <= names


def test_a_double_click_opens_one_demo_project(open_app, web_server):
    app = open_app(signed_in=False)
    app.page.goto(web_server.login_url)
    app.get_button("Open the demo").dblclick()
    expect(app.get_field("Task")).to_have_value("Classification", timeout=JOB_TIMEOUT_MS)
    (project,) = web_server.get("projects", search=demo.TITLE)
    app.page.close()
    web_server.call("DELETE", f"projects/{project['id']}")  # Cancels its profile job.


def test_from_a_plan_to_a_model_and_a_recipe(app, project):
    app.open_screen(project, "plan")
    app.select_option("Kind of goal", "Sparsity")
    app.fill_field("Goal", "60")
    expect(app.get_metric("Sparsity")).to_have_text(re.compile(r"^(59\.[5-9]|60(\.[0-5])?)%"))

    app.get_button("Apply").dblclick()
    app.page.wait_for_url("**/results?*")

    app.page.reload()
    app.expect_text("What changed", JOB_TIMEOUT_MS)
    assert len(app.server.get(f"projects/{project['id']}/models")) == 3
    model = onnx.load(app.download_file("Download (").path(), format="protobuf")
    tensors = map(onnx.numpy_helper.to_array, model.graph.initializer)
    weights = np.concatenate([tensor.ravel() for tensor in tensors if tensor.ndim > 1])
    assert abs(np.mean(weights == 0) - 0.6) < 0.01

    app.click_button("Recipe", "link")
    assert "!GMPruningModifier" in app.download_file("Download recipe").path().read_text()
