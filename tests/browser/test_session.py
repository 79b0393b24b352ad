"""Signing in and out, and installing the web UI as an app."""

from playwright.sync_api import expect


def test_without_a_session_the_token_is_requested(open_app, web_server):
    app = open_app(signed_in=False)
    app.expected_statuses.add(401)
    app.page.goto("/jobs")
    app.get_field("Token").fill("wrong")
    app.click_button("Open")
    expect(app.get_field("Token")).to_have_attribute("aria-invalid", "true")
    assert app.find_axe_violations() == []
    app.get_field("Token").fill(web_server.login_url)
    app.click_button("Open")
    app.expect_text("The latest jobs of all projects")


def test_a_link_with_the_token_keeps_its_screen_and_stores_only_a_revocable_session(
    open_app, web_server, project
):
    app = open_app(signed_in=False)
    app.expected_statuses.add(401)
    screen_url = f"{web_server.url}/projects/{project['id']}/model?view=graph"
    app.page.goto(f"{screen_url}&token={web_server.token}")
    expect(app.page.get_by_role("region", name="Graph")).to_be_visible()
    assert app.page.url == screen_url
    assert app.context.cookies() == []
    assert web_server.token not in str(app.context.storage_state())

    headers = {"Authorization": "Bearer " + app.page.evaluate("localStorage['billhook-session']")}
    app.click_button("Session")
    app.click_button("Sign out", "menuitem")
    expect(app.get_field("Token")).to_be_visible()
    assert app.context.request.get("/api/projects", headers=headers).status == 401


def test_chromium_finds_the_app_installable(app):
    app.page.goto("/")
    session = app.context.new_cdp_session(app.page)
    assert session.send("Page.getAppManifest")["errors"] == []
    errors = session.send("Page.getInstallabilityErrors")["installabilityErrors"]
    # A Playwright context is an incognito profile, in which nothing can be installed.
    assert {error["errorId"] for error in errors} <= {"in-incognito"}
    assert "standalone" in session.send("Page.getAppManifest")["data"]
