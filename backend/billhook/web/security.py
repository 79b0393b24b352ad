"""Authentication, and checks of Host and Origin. All of them run before a body is read."""

import hmac
import ipaddress
import socket
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

import flask
from werkzeug import Request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import BadRequest, Forbidden, Unauthorized

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
        "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class RequestValidator:
    """Accepts requests with `token`, to an IP address, localhost or one of `host_names`.

    Cookies are never credentials, because browsers send them to every port of a host.
    """

    def __init__(self, token: str, host_names: Iterable[str] = ()) -> None:
        self._token = token
        self._names = {name.lower() for name in ("localhost", socket.gethostname(), *host_names)}

    def check(self, request: Request, is_public: bool) -> None:
        """Check Host, Origin and, unless the request `is_public`, the token."""
        _check_host(request, self._names)
        _check_origin(request)
        if not is_public and not is_valid_token(get_bearer_token(request), self._token):
            raise Unauthorized(
                "The token is missing or wrong. Open the link that the server printed, "
                "or send the header 'Authorization: Bearer TOKEN'.",
                www_authenticate=WWWAuthenticate("bearer"),
            )


def install_request_validation(
    app: flask.Flask, token: str, host_names: Iterable[str], is_public: Callable[[], bool]
) -> None:
    """Validate each request to `app`, and add `SECURITY_HEADERS` to each response.

    `is_public` returns whether the current request may omit `token`.
    """
    validator = RequestValidator(token, host_names)
    app.before_request(lambda: validator.check(flask.request, is_public()))

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        for name, value in SECURITY_HEADERS.items():
            response.headers.setdefault(name, value)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def is_valid_token(presented: str, expected: str) -> bool:
    """Compare two tokens in constant time."""
    return hmac.compare_digest(presented.encode(errors="replace"), expected.encode())


def get_bearer_token(request: Request) -> str:
    """Return the token in the Authorization header, or an empty string."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    return credentials.strip() if scheme.lower() == "bearer" else ""


def _check_host(request: Request, names: set[str]) -> None:
    """Prevent DNS rebinding. That needs a DNS name, so any IP address is accepted."""
    name = ""
    try:
        name = urlsplit(f"//{request.host}").hostname or ""
        if name not in names:
            ipaddress.ip_address(name)
    except ValueError:
        raise BadRequest(
            f"The host name {name!r} is not allowed. Start the server with --allow-host."
        ) from None


def _check_origin(request: Request) -> None:
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2].lower() != request.host.lower():
        raise Forbidden(f"Cross-origin requests are rejected; got Origin {origin[:200]!r}.")
