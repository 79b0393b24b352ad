"""Web UI latency, in Chromium against a real server.

python -m benchmarks.page [demo] [large]

demo   the first click to a measured faster model, in an empty home with no compiled kernels
large  with 1,000 layers: each screen, a drag on the plan, and reads while a job runs
"""

import io
import statistics
import sys
import tempfile
import time

import numpy as np

from benchmarks.scaling import TOKENS, WIDTH, build_residual_stack
from tests.browser.page_object import AppPage, launch_chromium
from tests.server_fixture import run_server

LAYER_COUNT = 1000
TIMEOUT_MS = 600_000

# A screen is rendered when it has this many charts, this element and no placeholder.
SCREENS = {
    "optimize": (0, "output"),
    "model": (0, "[aria-label=Layers] tr[aria-rowindex]"),
    "model?view=graph": (0, "[aria-label=Graph] button"),
    "data": (0, "output"),
    "profiles": (4, "output"),
    "plan": (2, "tr[aria-rowindex]"),
    "results": (2, "output"),
    "recipe": (1, "tr[aria-rowindex]"),
    "benchmarks": (0, "table"),
    "checks?view=compare": (1, "tr[aria-rowindex]"),
}

# Timed in the page, from the start of the navigation to the end of the frame that shows it.
RENDER_TIME_SCRIPT = """(([charts, selector]) => { window.renderTime = new Promise((resolve) => {
    const poll = () => document.querySelectorAll("main canvas").length >= charts
        && document.querySelector(selector) && !document.querySelector(".mantine-Skeleton-root")
        ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(poll);
    poll();
})})"""

# From the pointer's move to the end of the frame in which the metrics have changed.
DRAG_LATENCY_SCRIPT = """() => { window.dragLatency = new Promise((resolve) => {
    addEventListener("pointermove", ({timeStamp}) => {
        const readMetrics = () =>
            [...document.querySelectorAll("output")].map((output) => output.value).join();
        const before = readMetrics();
        const poll = () => readMetrics() !== before
            ? setTimeout(() => resolve(performance.now() - timeStamp))
            : performance.now() - timeStamp > 5000 ? resolve(null) : requestAnimationFrame(poll);
        poll();
    }, {once: true, capture: true});
})}"""


def format_percentiles(milliseconds):
    median, high, maximum = np.percentile(milliseconds, [50, 95, 100])
    return (
        f"median {median:.0f} ms, p95 {high:.0f} ms, worst {maximum:.0f} ms of {len(milliseconds)}"
    )


def time_demo(browser, server):
    app = AppPage(browser, server)
    app.page.set_default_timeout(TIMEOUT_MS)
    app.page.goto("/")
    app.expect_text("Engines", TIMEOUT_MS)
    start = time.perf_counter()
    app.click_button("Open the demo")
    app.click_button("Optimize")
    optimize_start = time.perf_counter()
    speedup = app.get_metric("Speed-up").inner_text()
    print(
        f"demo: {time.perf_counter() - start:.1f} s from the first click to a measured model "
        f"({optimize_start - start:.1f} s until it can be started): a speed-up of {speedup}, "
        f"with a drop of {app.get_metric('Quality drop').inner_text()}"
    )


def time_large_model(browser, server):
    project = server.post("projects", {"name": f"{LAYER_COUNT} layers"})
    path = f"projects/{project['id']}"
    server.upload(
        f"{path}/models",
        ("m.onnx", build_residual_stack(LAYER_COUNT).build_proto().SerializeToString()),
    )
    samples = np.random.default_rng(0).standard_normal((32, TOKENS, WIDTH), np.float32)
    np.savez(file := io.BytesIO(), x=samples)
    server.wait(server.upload(f"{path}/datasets", ("samples.npz", file.getvalue())))
    time_reads(server, path, server.post(f"{path}/profiles", {}))
    plan = server.post(f"{path}/plans", {"sparsity": 0.6})
    server.wait(server.post(f"plans/{plan['id']}/apply", {}))
    server.wait(server.post(f"{path}/comparisons", {}))
    time_screens(browser, server, project)
    time_drag(browser, server, project)


def time_reads(server, path, job):
    model = server.get(path)["model_id"]
    reads = ["jobs", "projects", path, f"{path}/models", f"{path}/profiles", f"models/{model}"]
    milliseconds = []
    while server.get("jobs", active="true"):
        for read in reads:
            start = time.perf_counter()
            server.request("GET", read).raise_for_status()
            milliseconds.append(1000 * (time.perf_counter() - start))
        time.sleep(0.25)
    server.wait(job)
    print(f"reads while the profile is made: {format_percentiles(milliseconds)}")


def time_screens(browser, server, project):
    """Each is a full page load. The first load has a cold browser cache."""
    app = AppPage(browser, server)
    for screen, (charts, selector) in SCREENS.items():
        page, milliseconds = app.context.new_page(), []
        page.add_init_script(f"{RENDER_TIME_SCRIPT}({[charts, selector]})")
        for _ in range(3):
            page.goto(f"/projects/{project['id']}/{screen}", wait_until="commit")
            milliseconds.append(page.evaluate("window.renderTime"))
        page.close()
        first, median = milliseconds[0], statistics.median(milliseconds)
        print(f"{screen}: first {first:.0f} ms, median {median:.0f} ms")


def time_drag(browser, server, project):
    app = AppPage(browser, server)
    app.open_screen(project, "plan")
    box, mouse = app.get_chart("Speed against quality").bounding_box(), app.page.mouse
    y = box["y"] + box["height"] / 2
    mouse.move(box["x"] + 0.3 * box["width"], y)
    mouse.down()
    app.page.wait_for_timeout(1000)
    milliseconds = []
    for fraction in np.linspace(0.32, 0.8, 25):
        app.page.evaluate(DRAG_LATENCY_SCRIPT)
        mouse.move(box["x"] + fraction * box["width"], y)
        milliseconds.append(app.page.evaluate("window.dragLatency"))
    latencies = [latency for latency in milliseconds if latency is not None]
    print(f"drag to updated plan: {format_percentiles(latencies)} ({len(milliseconds)} moves)")


def main():
    cases = {"demo": time_demo, "large": time_large_model}
    for name in sys.argv[1:] or cases:
        with (
            tempfile.TemporaryDirectory() as directory,
            run_server(f"{directory}/home", environment={"BILLHOOK_CACHE": directory}) as server,
            launch_chromium() as browser,
        ):
            cases[name](browser, server)


if __name__ == "__main__":
    main()
