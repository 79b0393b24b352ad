from playwright.sync_api import expect


def get_yaml_block(app):
    return app.page.get_by_role("region", name="recipe.yaml")


def test_edits_update_the_preview_and_round_trip_through_import(app, project):
    app.open_screen(project, "recipe")
    app.click_button("Propose from your training")
    app.get_field("Fine-tuning epochs").fill("20")
    app.get_field("Initial learning rate").fill("0.02")
    app.click_button("Propose")
    expect(get_yaml_block(app)).to_contain_text("end_epoch: 20")
    app.page.get_by_role("slider", name="End of pruning").press("ArrowRight")
    expect(get_yaml_block(app)).to_contain_text("end_epoch: 13")
    app.page.reload()
    expect(app.get_field("Prune until epoch")).to_have_value("13")

    recipe = app.download_file("Download recipe").path().read_bytes()
    assert b"end_epoch: 13" in recipe
    assert app.download_file("Layers as CSV").suggested_filename.endswith("layers.csv")
    app.upload_files("Recipe to import", ("mine.yaml", recipe))
    expect(app.get_field("Shown plan")).to_have_value("mine.yaml")
    expect(app.get_field("Prune until epoch")).to_have_value("13")


def test_a_corrected_name_survives_a_download_and_an_import(app, project):
    app.expected_statuses.add(422)
    app.open_screen(project, "recipe")
    name_field = app.get_rows("Parameter names").nth(3).get_by_role("textbox")
    name_field.fill(app.get_rows("Parameter names").nth(2).get_by_role("textbox").input_value())
    name_field.press("Enter")
    expect(name_field).to_have_attribute("aria-invalid", "true")
    expect(app.get_button("Download recipe")).to_be_disabled()

    app.page.reload()
    name_field.fill("renamed.weight")
    name_field.press("Enter")
    expect(get_yaml_block(app)).to_contain_text("renamed.weight")
    recipe = app.download_file("Download recipe").path().read_bytes()
    app.upload_files("Recipe to import", ("mine.yaml", recipe))
    expect(app.get_field("Shown plan")).to_have_value("mine.yaml")
    imported, original = (
        app.server.get(f"plans/{plan['id']}")["plan"]["layers"][3]["sparsity"]
        for plan in app.server.get(f"projects/{project['id']}/plans")
    )
    assert imported == original > 0


def test_partly_typed_numbers_are_never_committed(app, project):
    app.open_screen(project, "recipe")
    app.fill_field("Epochs", "40")
    app.select_option("Learning rate", "cosine")
    app.get_field("Prune until epoch").clear()
    app.get_field("Prune until epoch").press_sequentially("30")
    app.page.keyboard.press("Enter")
    expect(app.get_field("Decay from epoch")).to_have_value("30")

    app.get_field("Weight decay").press_sequentially("5e-")
    app.page.keyboard.press("Tab")
    expect(app.get_button("Download recipe")).to_be_disabled()
    expect(get_yaml_block(app)).not_to_contain_text("weight_decay")
    app.get_field("Weight decay").fill("5e-4")
    assert "weight_decay: 0.0005" in app.download_file("Download recipe").path().read_text()


def test_an_impossible_schedule_is_explained_and_not_exported(app, project):
    app.expected_statuses.add(422)
    app.open_screen(project, "recipe")
    expect(get_yaml_block(app)).to_be_visible()
    app.fill_field("Prune until epoch", "999")
    expect(app.get_field("Prune until epoch")).to_have_attribute("aria-invalid", "true")
    app.fill_field("Prune until epoch", "0")
    app.expect_text("pruning_start < pruning_end")
    expect(app.page.get_by_role("button", name="Download recipe")).to_be_disabled()


def test_concurrent_edits_report_a_conflict(open_app, project):
    first, second = open_app(), open_app()
    second.expected_statuses.add(409)
    for app, epochs in ((first, "30"), (second, "40")):
        app.open_screen(project, "recipe")
        app.fill_field("Epochs", epochs)
    first.click_button("Save changes")
    expect(first.page.get_by_role("button", name="Save changes")).to_be_hidden()
    second.click_button("Save changes")
    second.expect_text("changed elsewhere while you edited it")
    expect(second.get_field("Epochs")).to_have_value("40")
    second.click_button("Load that version")
    expect(second.get_field("Epochs")).to_have_value("30")
