"""Browser sessions and download links."""

from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from flask import Response, request
from marshmallow import Schema, fields, validate
from werkzeug.exceptions import LengthRequired, Unauthorized

from billhook.api.context import get_server
from billhook.api.credentials import DOWNLOAD_TICKET_SECONDS
from billhook.api.schemas import Blueprint, make_string_field
from billhook.web.security import get_bearer_token, is_valid_token

blueprint = Blueprint("sessions", "Credentials for browsers")

MAX_BODY_BYTES = 4096


class SignInSchema(Schema):
    token = fields.String(required=True)


class BrowserSessionSchema(Schema):
    session_token = make_string_field()
    expires_at = fields.DateTime(required=True)


class DownloadLinkRequestSchema(Schema):
    path = fields.String(
        required=True, validate=validate.Regexp("/api/", error="Must start with /api/.")
    )


class DownloadLinkSchema(Schema):
    url = fields.String(
        required=True, metadata={"description": f"Valid for {DOWNLOAD_TICKET_SECONDS} s"}
    )


def has_browser_credential() -> bool:
    """Return whether the current request has a valid session token or download ticket."""
    credentials = get_server().credentials
    if presented := get_bearer_token(request):
        is_server_token = is_valid_token(presented, credentials.token)
        return not is_server_token and credentials.is_valid_session(presented)
    if request.method not in ("GET", "HEAD") or "ticket" not in request.args:
        return False
    query = [pair for pair in request.args.items(multi=True) if pair[0] != "ticket"]
    target = _format_target(request.path, query)
    return credentials.is_valid_download_ticket(request.args["ticket"], target)


def _format_target(path: str, query: list[tuple[str, str]]) -> str:
    return f"{quote(path)}?{urlencode(sorted(query))}"


@blueprint.before_request  # type: ignore[untyped-decorator]
def limit_body_size() -> None:
    """Signing in needs no credential, and cheroot would buffer a chunk of any size."""
    request.max_content_length = MAX_BODY_BYTES
    if "Transfer-Encoding" in request.headers:
        raise LengthRequired


@blueprint.after_app_request  # type: ignore[untyped-decorator]
def delete_token_cookie(response: Response) -> Response:
    """Release 0.1.0 put the server's token in a cookie, which reaches every port of the host."""
    for name, value in request.cookies.items():
        if name.startswith("billhook") and is_valid_token(value, get_server().credentials.token):
            response.delete_cookie(name, path="/api")
    return response


@blueprint.post("/session")
@blueprint.arguments(SignInSchema, example={"token": "The token that the server printed"})
@blueprint.response(201, BrowserSessionSchema)
@blueprint.doc(security=[])
def sign_in(values: dict[str, str]) -> dict[str, Any]:
    """Exchange the server's token for a session token, to send as a bearer token"""
    session = get_server().credentials.create_session(values["token"].strip())
    if session is None:
        raise Unauthorized("That is not this server's token.")
    get_server().scheduler.prepare_next_job()
    return {"session_token": session[0], "expires_at": session[1]}


@blueprint.delete("/session")
@blueprint.response(204)
def sign_out() -> None:
    """Revoke the session token of this request"""
    get_server().credentials.revoke_sessions(get_bearer_token(request))


@blueprint.delete("/sessions")
@blueprint.response(204)
def revoke_sessions() -> None:
    """Revoke the session tokens of all browsers"""
    get_server().credentials.revoke_sessions()


@blueprint.post("/download-links")
@blueprint.arguments(DownloadLinkRequestSchema, example={"path": "/api/projects"})
@blueprint.response(200, DownloadLinkSchema)
def create_download_link(values: dict[str, str]) -> dict[str, str]:
    """Get a short-lived URL for one GET route, which a browser can open without a header"""
    path, _, query = values["path"].partition("?")
    target = _format_target(unquote(path), parse_qsl(query, keep_blank_values=True))
    ticket = get_server().credentials.create_download_ticket(target)
    return {"url": f"{target}{'' if target.endswith('?') else '&'}ticket={ticket}"}
