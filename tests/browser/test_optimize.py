"""The Optimize screen: confirming the task, and rejecting requests before they are queued."""

import re

from playwright.sync_api import expect

from tests.browser.page_object import JOB_TIMEOUT_MS
from tests.browser.task_models import build_embedder_files


def test_impossible_requests_are_rejected_at_their_fields_without_a_job(app, project):
    app.expected_statuses.add(422)
    job_count = len(app.server.get("jobs", project_id=project["id"]))
    app.open_screen(project, "optimize")
    app.click_button("More options")
    for label, text in (("Cores", "4096"), ("Shape of image", "1, 28")):
        app.fill_field(label, text)
        app.click_button("Optimize")
        expect(app.get_field(label)).to_have_attribute("aria-invalid", "true")
        app.fill_field(label, "")

    app.page.get_by_role("radio", name="In ONNX Runtime alone").click()
    app.select_option("Pattern", "Unstructured")
    app.select_option("Precision", "Float only")
    app.click_button("Optimize")
    expect(app.get_field("Pattern")).to_have_attribute("aria-invalid", "true")
    expect(app.page.get_by_role("main")).not_to_contain_text(re.compile(r"--\w|`"))
    assert len(app.server.get("jobs", project_id=project["id"])) == job_count


def test_a_missing_tokenizer_is_added_and_the_task_is_changed_in_place(app):
    model_file, tokenizer_file, samples_file = build_embedder_files()
    project = app.drop_on_home(model_file, samples_file)
    error = app.page.get_by_role("main").get_by_role("alert")
    expect(error).to_contain_text("tokenizer", timeout=JOB_TIMEOUT_MS)
    expect(error).not_to_contain_text("--")
    expect(app.get_button("Optimize")).to_be_disabled()

    app.upload_files("Files to add", tokenizer_file)
    expect(app.get_button("Optimize")).to_be_enabled(timeout=JOB_TIMEOUT_MS)
    app.expect_text("Chosen because")
    app.select_option("Task", "Regression")
    expect(app.get_field("Task")).to_have_value("Regression", timeout=JOB_TIMEOUT_MS)
    (dataset,) = app.server.get(f"projects/{project['id']}/datasets")
    app.server.wait(dataset)
    assert app.server.get(f"datasets/{dataset['id']}")["summary"]["task"]["name"] == "regression"
