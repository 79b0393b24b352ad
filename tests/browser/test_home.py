import numpy as np
from playwright.sync_api import expect

from tests.browser.page_object import JOB_TIMEOUT_MS
from tests.browser.task_models import build_classifier_files, build_one_layer_model, encode_arrays
from tests.graph.fake_hub import run_fake_hub
from tests.jobs.cluster import run_cluster
from tests.jobs.polling import wait_until
from tests.models.builder import ModelBuilder
from tests.server_fixture import run_server

MARKUP = "<img src=x onerror=alert(1)> 100% & {a|b}"


def test_dropped_files_become_a_project_whose_names_stay_text(app):
    builder = ModelBuilder()
    hidden = builder.add_node(
        "MatMul",
        builder.add_input("x", [2, 16], ["batch", 16]),
        builder.add_weight(MARKUP, [16, 16]),
    )
    builder.add_output(
        builder.add_node(
            "MatMul", builder.add_node("Relu", hidden), builder.add_weight("second", [16, 4])
        )
    )
    samples = encode_arrays(x=np.random.default_rng(0).normal(size=(40, 16)).astype("f"))
    app.drop_on_home(
        ("<b>tiny.onnx", builder.build_proto().SerializeToString()), ("samples.npz", samples)
    )
    app.click_button("Plan", "link")
    expect(app.page.get_by_role("banner")).to_contain_text("<b>tiny")
    app.click_button("Profile the model")
    app.get_rows("Planned layers").filter(has_text=MARKUP).get_by_text(MARKUP).click(
        timeout=JOB_TIMEOUT_MS
    )
    expect(app.page.get_by_role("complementary")).to_contain_text("Zero pattern")

    app.click_button("Profiles", "link")
    app.get_chart("Time by layer").hover(position={"x": 150, "y": 100})
    expect(app.page.get_by_role("img", name="Time by layer")).to_contain_text(MARKUP)
    expect(app.page.locator("img[src=x]")).to_have_count(0)


def test_the_server_sorts_dropped_images_and_the_class_list_into_the_samples(app):
    project = app.drop_on_home(*build_classifier_files("TIFF"))
    expect(app.get_metric("The original's score")).to_have_text("100.0", timeout=JOB_TIMEOUT_MS)
    model = app.server.get(f"models/{project['model_id']}")
    assert not [file for file in model["files"] if file["name"].endswith(".tiff")]


def test_a_bad_file_is_explained_and_can_be_replaced(app):
    app.drop_on_home(("notes.onnx", b"These are not the weights."))
    expect(app.page.get_by_role("main").get_by_role("alert")).to_contain_text(
        "notes.onnx", timeout=JOB_TIMEOUT_MS
    )
    assert app.find_axe_violations() == []
    expect(app.page.get_by_role("button", name="Retry")).to_have_count(0)
    app.page.get_by_role("main").get_by_role("button", name="Dismiss").click()
    expect(app.page.get_by_role("main").get_by_role("alert")).to_have_count(0)
    app.upload_files("Drop a model", ("good.onnx", build_one_layer_model(4)))
    app.click_button("Model", "link")
    expect(app.get_metric("Parameters")).to_have_text("32", timeout=JOB_TIMEOUT_MS)
    for screen, next_step in {"Plan": "Add samples", "Results": "Optimize the model"}.items():
        app.click_button(screen, "link")
        expect(app.page.get_by_role("link", name=next_step)).to_be_visible()


def test_a_project_is_renamed_exported_deleted_and_imported(app, project):
    app.open_screen(project, "model")
    app.click_button(f"More for {project['name']}")
    app.click_button("Rename or describe", "menuitem")
    app.get_field("Name").fill(MARKUP)
    app.get_field("Description").fill("Für das Café")
    assert app.find_axe_violations() == []
    app.click_button("Save")
    app.click_button("Billhook", "link")
    app.get_field("Search the projects").fill("FÜR DAS CAFÉ")
    expect(app.page.get_by_role("article")).to_have_count(1)

    app.click_button(f"More for {MARKUP}")
    archive = app.download_file("Export as an archive", "menuitem")
    app.click_button(f"More for {MARKUP}")
    app.click_button("Delete", "menuitem")
    app.expect_text("This cannot be undone")
    app.click_button("Delete")
    app.expect_text("No project matches")

    app.drop_on_home(("backup.zip", archive.path().read_bytes()))
    expect(app.page.get_by_role("banner")).to_contain_text(MARKUP)
    app.click_button("Results", "link")
    app.expect_text("Leaderboard")


def test_a_model_is_chosen_from_a_repository(open_app, tmp_path):
    (repository := tmp_path / "repository").mkdir()
    for name, width in (("model.onnx", 4), ("wide.onnx", 9)):
        (repository / name).write_bytes(build_one_layer_model(width))
    with (
        run_fake_hub(repository) as hub,
        run_server(tmp_path / "home", environment={"HF_ENDPOINT": hub}) as server,
    ):
        app = open_app(server)
        app.expected_statuses.add(422)
        app.page.goto("/")
        field = app.get_field("Hugging Face model")
        field.fill("nets")
        field.press("Enter")
        app.expect_text("OWNER/NAME")
        field.fill("acme/nets")
        field.press("Enter")
        expect(app.page.get_by_role("radio", name="wide.onnx")).to_be_visible()

        field.fill("acme/other")
        expect(app.page.get_by_role("radio")).to_have_count(0)
        app.click_button("Import")
        expect(app.page.get_by_role("alert")).to_contain_text("acme/other")
        assert server.get("projects") == []

        field.fill("https://huggingface.co/acme/nets/tree/main")
        app.page.get_by_role("radio", name="wide.onnx").check()
        assert app.find_axe_violations() == []
        app.click_button("Import")
        app.click_button("Model", "link")
        expect(app.get_metric("Parameters")).to_have_text("72", timeout=JOB_TIMEOUT_MS)

        for path in repository.iterdir():
            path.unlink()
        app.page.goto("/")
        field.fill("acme/nets")
        field.press("Enter")
        app.expect_text("acme/nets has no ONNX file")
        app.page.close()


def test_workers_are_listed_and_one_is_chosen(open_app, tmp_path):
    with (
        run_cluster(tmp_path) as (address, _, tls),
        run_server(tmp_path / "home", "--cluster", address, environment=tls) as server,
    ):
        wait_until(lambda: len(server.get("workers")) == 2)
        app = open_app(server)
        app.page.goto("/")
        expect(app.page.get_by_role("row").filter(has_text="free")).to_have_count(2)
        app.upload_files("Drop a model", ("model.onnx", build_one_layer_model(4)))
        app.page.get_by_role("link", name="Benchmarks").click()
        app.page.get_by_role("button", name="New benchmark").click(timeout=JOB_TIMEOUT_MS)
        app.select_option("Worker", "two:")
        app.click_button("Start")
        app.expect_text("on two")
        app.page.close()
