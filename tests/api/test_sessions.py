"""Browser credentials: never the server's token, never a cookie, and revocable."""

import time
from contextlib import closing

from billhook.api.credentials import DOWNLOAD_TICKET_SECONDS, Credentials
from billhook.store.store import Store


def sign_in(server, client):
    response = client.post(f"{server.url}/api/session", json={"token": f" {server.token}\n"})
    assert server.token not in response.text + str(response.headers)
    return {"Authorization": f"Bearer {response.json()['session_token']}"}


def test_no_cookie_is_set_or_accepted(server, client):
    client.get(server.login_url)
    client.post(f"{server.url}/api/session", json={"token": server.token})
    assert not client.cookies

    cookies = {f"billhook-{server.url.rpartition(':')[2]}": server.token}
    response = client.get(f"{server.url}/api/projects", cookies=cookies)
    assert response.status_code == 401
    assert "Max-Age=0" in response.headers["Set-Cookie"]


def test_only_the_servers_token_creates_a_session(server, client):
    url = f"{server.url}/api/session"
    session_token = sign_in(server, client)["Authorization"].removeprefix("Bearer ")
    for token, status in (("wrong", 401), (session_token, 401), ("long" * 2000, 413)):
        assert client.post(url, json={"token": token}).status_code == status


def test_sessions_are_revoked_singly_or_together(server, client):
    first, second = sign_in(server, client), sign_in(server, client)

    def get_statuses():
        url = f"{server.url}/api/projects"
        return [client.get(url, headers=headers).status_code for headers in (first, second)]

    assert get_statuses() == [200, 200]
    client.delete(f"{server.url}/api/session", headers=first)
    assert get_statuses() == [401, 200]
    server.call("DELETE", "sessions")
    assert get_statuses() == [401, 401]


def test_a_download_link_authorizes_one_get_route(server, client, project):
    plan = server.post(f"{project}/plans", {"sparsity": 0.5})
    path = f"/api/plans/{plan['id']}/recipe?format=csv"
    url = server.url + server.post("download-links", {"path": path})["url"]
    assert "fc1.weight" in client.get(url).text
    assert client.get(url.replace("csv", "yaml")).status_code == 401
    assert client.get(url.replace("/recipe", "")).status_code == 401

    url = server.url + server.post("download-links", {"path": f"/api/{project}"})["url"]
    assert (client.get(url).status_code, client.delete(url).status_code) == (200, 401)


def test_tickets_expire_and_a_new_server_token_revokes_sessions(tmp_path, monkeypatch):
    with closing(Store(tmp_path)) as store:
        credentials = Credentials("secret", store)
        launch_ticket = credentials.create_launch_ticket()
        session_token, _ = credentials.create_session(launch_ticket)
        assert credentials.create_session(launch_ticket) is None
        assert Credentials("secret", store).is_valid_session(session_token)
        assert not Credentials("changed", store).is_valid_session(session_token)

        ticket = credentials.create_download_ticket("/api/x?")
        assert credentials.is_valid_download_ticket(ticket, "/api/x?")
        later = time.time() + DOWNLOAD_TICKET_SECONDS + 1
        monkeypatch.setattr(time, "time", lambda: later)
        assert not credentials.is_valid_download_ticket(ticket, "/api/x?")
