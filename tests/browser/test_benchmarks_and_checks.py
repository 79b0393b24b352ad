import re

from playwright.sync_api import expect

from tests.browser.page_object import JOB_TIMEOUT_MS
from tests.browser.task_models import build_one_layer_model


def test_models_of_one_name_keep_their_labels_and_the_reference_ignores_click_order(app):
    model_file = ("model.onnx", build_one_layer_model(4))
    project = app.drop_on_home(model_file)
    for _ in range(2):
        app.server.wait(app.server.upload(f"projects/{project['id']}/models", model_file))
    app.open_screen(project, "benchmarks")
    app.click_button("New benchmark")
    first, _, third = app.page.get_by_role("checkbox", name="model.onnx").all()
    labels = (
        app.page.get_by_role("dialog").get_by_text(re.compile(r"^model.onnx")).all_inner_texts()
    )
    first.uncheck()
    first.check()
    expect(third).to_be_checked()
    app.expect_text(f"The reference is the first: {labels[0]}.")
    app.page.get_by_role("checkbox", name="Billhook").uncheck()
    app.fill_field("Seconds per case", "0.05")
    app.click_button("Start")
    cells = app.get_rows("All timings").locator("td:first-child")
    expect(cells).to_have_text([labels[0], labels[2]], timeout=JOB_TIMEOUT_MS)


def test_a_model_with_other_inputs_than_the_samples_can_be_checked(app, project):
    model_file = ("other.onnx", build_one_layer_model(4))
    app.server.wait(app.server.upload(f"projects/{project['id']}/models", model_file))
    app.open_screen(project, "checks")
    app.click_button("New check")
    app.select_option("Model", "other.onnx")
    app.click_button("Start")
    expect(app.get_field("Shown check")).to_have_value(re.compile("other.onnx"))
    heading = app.page.get_by_role("heading", name=re.compile("no errors|0 errors", re.IGNORECASE))
    expect(heading).to_be_visible(timeout=JOB_TIMEOUT_MS)


def test_a_benchmark_times_each_model_engine_and_batch(app, project):
    app.open_screen(project, "benchmarks")
    app.click_button("New benchmark")
    app.fill_field("Batch sizes", "1.5")
    expect(app.get_button("Start")).to_be_disabled()
    app.get_field("Batch sizes").fill("1 3")
    app.get_field("Seconds per case").fill("0.05")
    assert app.find_axe_violations() == []
    app.click_button("Start")
    app.expect_text("95% interval of the drop", JOB_TIMEOUT_MS)
    rows = app.get_rows("All timings")
    expect(rows).to_have_count(8, timeout=JOB_TIMEOUT_MS)
    expect(rows.filter(has_text="Billhook").filter(has_text=re.compile(r"\d [mµ]s"))).to_have_count(
        4
    )


def test_a_model_matches_itself_on_two_engines_and_can_be_checked(app, project):
    original = app.server.get(f"models/{project['model_id']}")["name"]
    app.open_screen(project, "checks?view=compare")
    app.expect_text("The outputs differ")
    app.click_button("New comparison")
    app.select_option("Other model", original)
    app.select_option("Other engine", "Billhook")
    app.click_button("Start")
    app.expect_text("The outputs match", JOB_TIMEOUT_MS)

    app.page.get_by_text("Check one model").click()
    app.click_button("New check")
    app.select_option("Model", "Half")
    app.click_button("Start")
    expect(app.get_field("Shown check")).to_have_value(re.compile("Half"))
    expect(app.page.get_by_role("heading", name="warning")).to_be_visible(timeout=JOB_TIMEOUT_MS)
