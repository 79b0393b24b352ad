import io
import re
import zipfile

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from billhook import demo
from tests.browser.page_object import JOB_TIMEOUT_MS


def test_the_layer_table_sorts_searches_and_filters(app, project):
    layers = app.server.get(f"models/{project['model_id']}")["summary"]["layers"]
    largest = max(layers, key=lambda layer: layer["elements"])
    app.open_screen(project, "model")
    rows = app.get_rows("Layers")
    expect(rows).to_have_count(len(layers))
    app.click_button("Weights")
    rows.first.click()
    expect(app.page.get_by_role("complementary")).to_contain_text(largest["id"])

    app.select_option("Filter", "Conv")
    expect(rows).to_have_count(sum(layer["op_type"] == "Conv" for layer in layers))
    app.select_option("Filter", "All layers")
    app.get_field("Search the layers").fill(largest["id"].upper())
    app.page.reload()
    expect(rows).to_have_count(1)

    app.page.get_by_text("Graph", exact=True).click()
    graph = app.page.get_by_role("region", name="Graph")
    expect(graph.get_by_role("button", pressed=True)).to_contain_text(largest["op_type"])


def test_new_input_shapes_update_the_mac_count(app, project):
    app.open_screen(project, "model")
    before = app.get_metric("MACs").inner_text()
    app.click_button("Edit shapes")
    app.get_field("Shape of image").fill("10 x 1 x 28 x 28")
    app.click_button("Apply shapes")
    app.expect_text("10 × 1 × 28 × 28", JOB_TIMEOUT_MS)  # noqa: RUF001
    macs = [float(text.rstrip("M")) for text in (before, app.get_metric("MACs").inner_text())]
    assert round(macs[1] / macs[0]) == 10


def test_images_are_rejected_without_a_preset_and_accepted_after_selecting_one(app, project):
    images = io.BytesIO()
    with zipfile.ZipFile(images, "w") as archive:
        for index, image in enumerate(np.load(demo.SAMPLES_PATH)["image"][:12, 0]):
            with archive.open(f"{index}.png", "w") as member:
                pixels = 255 * (image - image.min()) / np.ptp(image)
                Image.fromarray(pixels.astype(np.uint8)).save(member, "PNG")
    app.open_screen(project, "data")
    app.click_button("Add samples")
    app.upload_files("Drop samples", ("images.zip", images.getvalue()))
    app.expect_text("Images need the preprocessing", JOB_TIMEOUT_MS)
    app.select_option("Preset", "unit")
    app.click_button("Check again")
    expect(app.get_metric("Samples")).to_have_text("12", timeout=JOB_TIMEOUT_MS)
    preview = app.page.get_by_role("img", name=re.compile(r"\.png$")).first
    expect(preview).to_have_js_property("naturalWidth", 28)


def test_a_profile_is_cancelled_retried_and_compared(app, project):
    app.open_screen(project, "profiles")
    app.click_button("New profile")
    app.select_option("Measure", "Speed only")
    app.get_field("Cores").fill("1")
    assert app.find_axe_violations() == []
    app.click_button("Start")
    expect(app.page.get_by_role("dialog")).to_be_hidden()
    app.click_button("Cancel")
    app.expect_text("cancelled")
    app.click_button("Retry")
    app.expect_text("on 1 core", JOB_TIMEOUT_MS)

    app.select_option("Profile to compare with", "Speed and loss")
    expect(app.get_chart("Time in both profiles")).to_be_visible()
    app.page.get_by_role("slider", name="Sparsity").press("Home")
    app.expect_text("Each layer at 0% sparsity.")
    app.get_chart("Time by layer").click(position={"x": 150, "y": 100})
    expect(app.page.get_by_role("complementary")).to_contain_text("Measured time")

    # The plan pairs the new speed-only profile with the earlier loss profile, and says so.
    app.page.get_by_role("main").get_by_role("link", name="Plan").click()
    expect(app.get_field("Speed profile")).to_have_value(re.compile("1 core"))
    app.expect_text(re.compile("Timed in Billhook at .* on 1 core"))
