"""A page object for the web UI that records console errors and requests to other hosts."""

import contextlib
import shutil
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

AXE_SCRIPT = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"
JOB_TIMEOUT_MS = 180_000
"""The timeout of a step that waits for a job, with a margin for a loaded machine."""


@contextlib.contextmanager
def launch_chromium():
    """Launch the system's Chromium or Chrome, or else the one from `playwright install`."""
    paths = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=next(paths, None))
        yield browser
        browser.close()


class AppPage:
    """One browser context. `errors` collects console errors and requests to other hosts."""

    def __init__(self, browser, server, *, signed_in=True, width=1280, height=800, theme="light"):
        self.server = server
        storage = []
        if signed_in:
            session = server.post("session", {"token": server.token})
            storage = [{"name": "billhook-session", "value": session["session_token"]}]
        self.context = browser.new_context(
            base_url=server.url,
            viewport={"width": width, "height": height},
            color_scheme=theme,
            reduced_motion="reduce",
            storage_state={"origins": [{"origin": server.url, "localStorage": storage}]},
        )
        self.errors = []
        self.expected_statuses = set()
        self.page = self.context.new_page()
        self.page.on("console", self._record_console_message)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("request", self._record_request)

    def _record_console_message(self, message):
        # Chromium logs every 4xx response, including those that the UI handles.
        expected = any(f"status of {status}" in message.text for status in self.expected_statuses)
        if message.type in ("error", "warning") and not expected:
            self.errors.append(f"{message.text} ({message.location['url']})")

    def _record_request(self, request):
        if not request.url.startswith((f"{self.server.url}/", "data:", "blob:")):
            self.errors.append(f"Unexpected request to {request.url}")

    def open_screen(self, project, screen):
        self.page.goto(f"/projects/{project['id']}/{screen}")

    def get_button(self, name, role="button"):
        return self.page.get_by_role(role, name=name, exact=True).last

    def click_button(self, name, role="button", timeout=None):
        self.get_button(name, role).click(timeout=timeout)

    def get_field(self, label):
        fields = self.page.locator("input:visible, textarea:visible, select:visible")
        return self.page.get_by_label(label, exact=True).and_(fields)

    def fill_field(self, label, text):
        """Type `text` and commit it by moving the focus."""
        field = self.get_field(label)
        field.fill(text)
        field.blur()

    def select_option(self, label, option):
        self.get_field(label).click()
        self.page.get_by_role("option", name=option).click()

    def upload_files(self, label, *files):
        """Set the file input `label` to `files`, each a path or a (name, content) pair."""
        pairs = [
            (file.name, file.read_bytes()) if isinstance(file, Path) else file for file in files
        ]
        self.page.get_by_label(label).set_input_files(
            [{"name": name, "mimeType": "", "buffer": content} for name, content in pairs]
        )

    def drop_on_home(self, *files):
        """Create a project from `files`, and return it once its first screen is open."""
        self.page.goto("/")
        self.upload_files("Drop a model", *files)
        self.page.wait_for_url("**/projects/*/*")
        return self.server.get(f"projects/{self.page.url.split('/')[-2]}")

    def download_file(self, name, role="button"):
        with self.page.expect_download() as download:
            self.page.get_by_role(role, name=name).click()
        return download.value

    def get_metric(self, label):
        return self.page.get_by_role("group", name=label, exact=True).locator("output")

    def get_chart(self, label):
        return self.page.get_by_role("img", name=label, exact=True).locator("canvas").first

    def get_rows(self, table):
        return self.page.get_by_role("region", name=table, exact=True).locator("tr[aria-rowindex]")

    def expect_text(self, text, timeout=None):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible(
            timeout=timeout
        )

    def find_axe_violations(self):
        """Return the serious and critical axe-core violations of the current page."""
        self.page.evaluate(AXE_SCRIPT.read_text(encoding="utf-8"))
        # Wait for transitions: a dialog that is fading in fails the contrast rule.
        violations = self.page.evaluate(
            """async () => {
                const finite = document.getAnimations()
                    .filter((animation) => animation.effect.getTiming().iterations !== Infinity);
                await Promise.allSettled(finite.map((animation) => animation.finished));
                return (await axe.run({resultTypes: ["violations"]})).violations;
            }"""
        )
        return [
            f"{violation['id']}: {node['html'][:200]} {node['failureSummary']}"
            for violation in violations
            if violation["impact"] in ("serious", "critical")
            for node in violation["nodes"]
        ]
