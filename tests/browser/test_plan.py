import itertools
import re

import numpy as np
from playwright.sync_api import expect

from billhook import demo
from tests.browser.page_object import JOB_TIMEOUT_MS
from tests.browser.task_models import encode_arrays


def open_saved_plan(app, project):
    (plan,) = app.server.get(f"projects/{project['id']}/plans")
    app.open_screen(project, f"plan?plan={plan['id']}")
    expect(app.get_field("Goal")).to_have_value("50")
    return plan


def test_the_plan_follows_a_drag_and_the_keys_and_survives_a_reload(app, project):
    open_saved_plan(app, project)
    box = app.get_chart("Speed against quality").bounding_box()
    mouse, middle = app.page.mouse, box["y"] + box["height"] / 2
    mouse.move(box["x"] + 0.3 * box["width"], middle)
    mouse.down()
    mouse.move(box["x"] + 0.85 * box["width"], middle, steps=8)
    expect(app.get_metric("Sparsity")).to_have_text(re.compile(r"^[7-9]\d"))
    mouse.up()

    dragged = float(app.get_field("Goal").input_value())
    app.page.get_by_role("slider", name="Position on the curve").press("ArrowLeft")
    app.page.reload()
    assert dragged - 5 < float(app.get_field("Goal").input_value()) < dragged
    app.expect_text("with unsaved changes")
    app.click_button("Discard changes")
    expect(app.get_field("Goal")).to_have_value("50")


def test_each_arrow_key_press_raises_a_speedup_goal(app, project):
    open_saved_plan(app, project)
    app.select_option("Kind of goal", "Speed-up")
    app.expect_text("Faster")
    slider = app.page.get_by_role("slider", name="Position on the curve")
    slider.press("Home")
    values = []
    for _ in range(int(slider.get_attribute("aria-valuemax"))):
        slider.press("ArrowRight")
        values.append(float(app.get_field("Goal").input_value()))
    assert all(previous < value for previous, value in itertools.pairwise(values))
    assert slider.get_attribute("aria-valuenow") == slider.get_attribute("aria-valuemax")


def test_an_invalid_goal_blocks_the_actions(app, project):
    open_saved_plan(app, project)
    app.fill_field("Goal", "abc")
    app.expect_text("Enter a number")
    for action in ("Apply", "Make a recipe", "Save version"):
        expect(app.get_button(action)).to_be_disabled()
    app.get_field("Goal").press("Escape")
    expect(app.get_button("Apply")).to_be_enabled()


def test_a_failed_preview_request_is_retried(app, project):
    app.expected_statuses.add(503)
    open_saved_plan(app, project)
    app.page.route("**/plans/preview", lambda route: route.fulfill(status=503), times=1)
    app.fill_field("Goal", "70")
    expect(app.get_metric("Sparsity")).to_have_text(re.compile(r"^(69|70)"))
    expect(app.get_button("Save version")).to_be_enabled()


def test_an_unreachable_goal_reports_the_best_reachable_goal(app, project):
    app.expected_statuses.add(422)
    app.open_screen(project, "plan")
    app.select_option("Kind of goal", "Speed-up")
    app.fill_field("Goal", "900")
    app.page.reload()
    app.expect_text("The best reachable goal")
    expect(app.get_rows("Planned layers").first).to_be_visible()
    apply = app.get_button("Apply")
    expect(apply).to_be_disabled()
    app.fill_field("Goal", "0.1")
    expect(apply).to_be_enabled()


def test_pins_and_exclusions_are_kept_in_a_version_that_can_be_compared(app, project):
    open_saved_plan(app, project)
    rows = app.get_rows("Planned layers")
    rows.nth(2).get_by_role("textbox").fill("33")
    app.page.keyboard.press("Enter")
    expect(rows.nth(2).get_by_role("combobox")).to_have_value("pinned")
    for row in (0, 1):
        rows.nth(row).get_by_role("checkbox").check()
    app.click_button("Exclude")
    expect(rows.nth(1).get_by_role("textbox")).to_have_value("0")

    app.click_button("Save version")
    app.get_field("Name").fill("Careful")
    app.get_field("Notes").fill("The first layers stay.")
    app.get_button("Save").dblclick()
    app.expect_text("3 overrides")
    assert len(app.server.get(f"projects/{project['id']}/plans")) == 2
    saved = app.server.get(f"projects/{project['id']}/plans")[0]
    layers = app.server.get(f"plans/{saved['id']}")["plan"]["layers"]
    assert (saved["name"], saved["notes"]) == ("Careful", "The first layers stay.")
    assert [layer["sparsity"] for layer in layers[:3]] == [0, 0, 0.33]

    app.select_option("Version to compare with", "Half")
    expect(app.get_rows("Layers that differ").filter(has_text="33%, pinned")).to_have_count(1)


def test_int8_is_profiled_from_the_plan_and_a_layer_is_kept_in_float(app, project):
    open_saved_plan(app, project)
    app.click_button("Try int8 or another pattern")
    app.select_option("Precision", "Float and int8")
    app.click_button("Start")
    app.expect_text("All at 70% in int8", JOB_TIMEOUT_MS)
    app.page.get_by_role("main").get_by_role("link", name="Plan").click()
    app.select_option("Kind of goal", "Sparsity")
    app.expect_text("6 in int8")
    app.get_field("Precision of block2.conv").select_option("float")
    app.expect_text("5 in int8")
    assert app.find_axe_violations() == []


def test_pinning_all_layers_skips_those_that_cannot_be_pruned(app, project):
    request = {"kind": "loss", "pattern": "2:4"}
    profile = app.server.post(f"projects/{project['id']}/profiles", request)
    app.server.wait(profile)
    app.open_screen(project, f"plan?profile={profile['id']}")
    app.page.get_by_role("checkbox", name="Select all listed layers").check()
    app.click_button("Pin at")
    app.expect_text("that cannot be pruned")
    expect(app.get_rows("Planned layers").nth(2).get_by_role("combobox")).to_have_value("pinned")
    expect(app.get_metric("Sparsity")).to_have_text(re.compile(r"^(49|50)"))


def test_the_test_dataset_survives_saving_and_is_named_in_the_result(app, project):
    images = np.load(demo.SAMPLES_PATH)["image"][:40, :, :, ::-1]
    samples = ("mirrored.npz", encode_arrays(image=images))
    app.server.wait(app.server.upload(f"projects/{project['id']}/datasets", samples))
    open_saved_plan(app, project)
    app.select_option("Test dataset", "mirrored.npz")
    app.click_button("Save version")
    app.click_button("Save")
    expect(app.page.get_by_role("dialog")).to_be_hidden()
    expect(app.get_field("Test dataset")).to_have_value("mirrored.npz")
    app.click_button("Apply")
    app.expect_text("on 40 test samples of mirrored.npz", JOB_TIMEOUT_MS)
    # The two results were scored on different samples, so they are not ranked together.
    expect(app.get_field("Conditions")).to_have_value(re.compile("mirrored.npz"))
