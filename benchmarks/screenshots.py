"""Take the screenshots in docs/images, in Chromium against a real server.

python -m benchmarks.screenshots MODEL_DIRECTORY SAMPLES [--name NAME] [--time-budget MINUTES]

results.png shows the given model, optimized for the default goal. It ends above the samples.
plan.png shows the demo. Both contain timings, so run this on an idle machine.
"""

import argparse
import tempfile
from pathlib import Path

from tests.browser.page_object import AppPage, launch_chromium
from tests.server_fixture import run_server

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs/images"
RENDER_DELAY_MS = 1500


def validate_timings(server, model):
    server.wait(model)
    if problem := server.get(f"models/{model['id']}")["report"]["measured"]["timing_problem"]:
        raise SystemExit(f"The timings are not fit to show: {problem}.")


def capture_result(app, arguments):
    directory, server = arguments.model_directory, app.server
    files = [
        (path.relative_to(directory).as_posix(), path.read_bytes())
        for path in directory.rglob("*")
        if path.is_file()
    ]
    project = server.upload("imports", *files, arguments.samples)["project"]
    project_path = f"projects/{project['id']}"
    server.call("PATCH", project_path, json={"name": arguments.name or directory.name})
    server.wait_for_all()
    request = {"time_budget_minutes": arguments.time_budget}
    model = server.post(f"{project_path}/optimizations", request)
    server.wait_for_all()
    validate_timings(server, model)
    app.open_screen(project, "results")
    deploy_panel = app.page.locator("section", has=app.page.get_by_role("heading", name="Deploy"))
    deploy_panel.wait_for()
    app.page.wait_for_timeout(RENDER_DELAY_MS)
    box = deploy_panel.bounding_box()
    bottom = box["y"] + box["height"] + 12
    clip = {"x": 0, "y": 0, "width": app.page.viewport_size["width"], "height": bottom}
    app.page.screenshot(path=arguments.out / "results.png", clip=clip)


def capture_plan(app, arguments):
    server = app.server
    project = server.post("projects/demo")
    server.wait_for_all()
    plan = server.post(f"projects/{project['id']}/plans", {"sparsity": 0.7})
    validate_timings(server, server.post(f"plans/{plan['id']}/apply", {}))
    app.page.set_viewport_size({"width": 1440, "height": 800})
    app.open_screen(project, "plan")
    app.get_chart("Speed against quality").wait_for()
    app.page.wait_for_timeout(RENDER_DELAY_MS)
    app.page.screenshot(path=arguments.out / "plan.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_directory", type=Path)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--name", help="the project's name; by default the directory's")
    parser.add_argument("--time-budget", type=float, metavar="MINUTES")
    parser.add_argument("--out", type=Path, default=IMAGE_DIRECTORY)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as data_directory,
        run_server(data_directory) as server,
        launch_chromium() as browser,
    ):
        app = AppPage(browser, server, width=1440, height=1100)
        capture_result(app, arguments)
        capture_plan(app, arguments)


if __name__ == "__main__":
    main()
