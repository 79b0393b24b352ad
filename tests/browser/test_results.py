"""The Results screen. States that depend on timings are produced by editing the server's reply."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.page_object import JOB_TIMEOUT_MS


def patch_response(app, url_pattern, edit_body):
    def handle_route(route):
        body = route.fetch().json()
        edit_body(body)
        route.fulfill(json=body)

    app.page.route(url_pattern, handle_route)


def get_result(app, project):
    models = app.server.get(f"projects/{project['id']}/models")
    return next(model for model in models if model["origin"] == "plan")


def test_the_report_contains_samples_only_on_request(app, project):
    app.open_screen(project, "results")
    expect(app.page.get_by_role("article").get_by_role("img").first).to_be_visible()
    expect(app.get_rows("Drop by class").first).to_be_visible()
    for choice, has_samples in (("Without samples", False), ("With the changed samples", True)):
        app.click_button("Report")
        report = app.download_file(choice, "menuitem")
        assert report.suggested_filename != "report.html"
        assert ("data:image" in report.path().read_text()) == has_samples


def test_boxes_masks_and_entities_are_drawn_for_both_models(app, project):
    def add_annotations(changes):
        image_sample, text_sample = changes["samples"][:2]
        box = {"label": "cat", "score": 0.9, "left": 7, "top": 7, "right": 21, "bottom": 14}
        image_sample["original"].update(boxes=[box], labels=[])
        image_sample["changed"].update(mask=image_sample["image"], labels=[])
        # The emoji is one code point, but two UTF-16 units.
        text_sample.update(image=None, text="\N{GRINNING FACE} Ada <b>wrote</b>")
        entity = {"label": "PER", "score": 0.9, "start": 2, "end": 5, "text": "Ada"}
        text_sample["original"].update(entities=[entity], labels=[])

    patch_response(app, "**/changes", add_annotations)
    app.open_screen(project, "results")
    original = app.page.get_by_role("group", name="Original", exact=True)
    box = original.first.locator("[data-box=cat]").bounding_box()
    image = original.first.get_by_role("img").bounding_box()
    assert (box["x"] - image["x"]) / image["width"] == pytest.approx(0.25, abs=0.01)
    assert box["height"] / image["height"] == pytest.approx(0.25, abs=0.01)
    expect(app.page.get_by_role("img", name="Mask")).to_have_count(1)
    expect(original.nth(1).locator("mark")).to_have_text("AdaPER")
    expect(original.nth(1)).to_contain_text("<b>wrote</b>")
    assert app.find_axe_violations() == []


def test_the_standard_and_sparse_files_have_their_real_sizes_and_distinct_names(app, project):
    app.open_screen(project, "results?deploy=standard")
    app.click_button("Write this file")
    sparse_label = re.compile(r"^Sparse file")
    button = app.page.get_by_role("button", name=sparse_label)
    amount, unit = re.findall(r"\((.+) (.+)\)", button.inner_text(timeout=JOB_TIMEOUT_MS))[0]
    sparse, standard = app.download_file(sparse_label), app.download_file("Standard file")
    size = sparse.path().stat().st_size
    assert abs(float(amount) * {"kB": 1e3, "MB": 1e6}[unit] / size - 1) < 0.01
    assert len({"model.onnx", sparse.suggested_filename, standard.suggested_filename}) == 3
    app.expect_text(standard.suggested_filename)


def test_warnings_come_first_and_unreliable_timings_show_no_speedup(app, project):
    warning = "The timings disagree, so `speedup` is unknown."

    def add_timing_problem(model):
        report = model["report"]
        report.update(warnings=[warning], summary=f"{warning} The goal is met.")
        report["measured"].update(speedup=None, timing_problem=warning)

    patch_response(app, f"**/api/models/{get_result(app, project)['id']}", add_timing_problem)
    app.open_screen(project, "results")
    status = app.page.get_by_role("status").first
    expect(status).to_have_text("The timings disagree, so speedup is unknown.The goal is met.")
    expect(app.get_metric("Speed-up")).to_have_text("Unknown")


def test_the_leaderboard_marks_its_recommendation_and_draws_reliable_timings(app, project):
    def set_speedups(leaderboard):
        (group,) = leaderboard["groups"]
        for index, entry in enumerate(group["entries"]):
            entry["speedup"] = 4 / (index + 1)
            if entry["role"] == "result":
                group.update(recommended_index=index, reason="Half is the fastest.")

    patch_response(app, "**/leaderboard", set_speedups)
    app.open_screen(project, "results")
    app.expect_text("Half is the fastest.")
    rows = app.page.get_by_role("region", name="Leaderboard", exact=True).get_by_role("row")
    expect(rows.filter(has_text="recommended")).to_contain_text("Half")
    expect(rows.filter(has_text="Plain int8")).to_contain_text("ONNX Runtime")
    expect(app.get_chart("Leaderboard: speed against quality")).to_be_visible()


def test_speedups_are_labelled_with_their_engine_shape_and_cores(app, project):
    conditions = re.compile(r"in Billhook at 1 . 1 . 28 . 28 on \d+ cores?")
    app.open_screen(project, "plan")
    expect(app.page.get_by_role("row").filter(has_text="Half")).to_contain_text(conditions)
    app.expect_text(re.compile(f"Timed {conditions.pattern}"))

    def set_best_result(projects):
        projects[0]["best"] = {**get_result(app, project)["outcome"], "speedup": 2}

    patch_response(app, "**/api/projects?*", set_best_result)
    app.page.goto("/")
    expect(app.page.get_by_role("article").first).to_contain_text(conditions)


def test_a_running_search_shows_its_best_result_and_can_be_stopped(app, project):
    result = get_result(app, project)
    intermediate = {
        "basis": "measured",
        "model": "optimized",
        "runtime": "billhook",
        "seconds": 3,
        "sparsity": 0.7,
        "latency_ms": 0.1,
        "speedup": 2.5,
        "drop": 0.4,
    }
    running_job = {**result["job"], "state": "running", "intermediate": intermediate}

    def mark_running(models):
        next(model for model in models if model["id"] == result["id"]).update(
            ready=False, job=running_job
        )

    patch_response(app, f"**/api/projects/{project['id']}/models", mark_running)
    app.page.route("**/api/jobs", lambda route: route.fulfill(json=[running_job]))
    app.page.route("**/finish", lambda route: route.fulfill(json=running_job))
    app.open_screen(project, "results")
    expect(app.get_metric("Speed-up so far")).to_contain_text("2.50")
    with app.page.expect_request(f"**/api/jobs/{running_job['id']}/finish"):
        app.click_button("Stop and keep this")
    app.page.unroute_all(behavior="ignoreErrors")
