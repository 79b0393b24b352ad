"""The web UI's static files, and the API's documentation page."""

from pathlib import Path

import flask
from werkzeug import Response
from werkzeug.exceptions import NotFound

STATIC_DIRECTORY = Path(__file__).parent / "static"
YEAR_SECONDS = 365 * 24 * 3600
# On Windows, `mimetypes` reads the registry, which often maps .js to text/plain.
CONTENT_TYPES = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".webmanifest": "application/manifest+json",
}

blueprint = flask.Blueprint("frontend", __name__)

DOCS_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Billhook's API</title>
<link rel="icon" href="/logo.svg"><link rel="stylesheet" href="/swagger/swagger-ui.css">
<div id="docs"></div>
<script src="/swagger/swagger-ui-bundle.js"></script><script src="/api/docs.js"></script></html>
"""
DOCS_SCRIPT = """SwaggerUIBundle({
  url: "/api/openapi.json",
  dom_id: "#docs",
  validatorUrl: null,
  showMutatedRequest: false,
  requestInterceptor(request) {
    const token = localStorage.getItem("billhook-session");
    if (token) request.headers.Authorization ??= `Bearer ${token}`;
    return request;
  },
});
"""


@blueprint.get("/")
@blueprint.get("/<frontend:path>")
def serve_frontend(path: str = "") -> Response:
    """Serve a static file or, for the web UI's own routes, index.html."""
    try:
        mimetype = CONTENT_TYPES.get(Path(path).suffix)
        response = flask.send_from_directory(STATIC_DIRECTORY, path, mimetype=mimetype)
    except NotFound:
        if path.startswith("assets/"):
            raise
        if not (STATIC_DIRECTORY / "index.html").exists():
            raise NotFound("The web UI is not built. Run `make run` in the checkout.") from None
        response = flask.send_from_directory(STATIC_DIRECTORY, "index.html")
    if path.startswith("assets/"):  # Their names contain a content hash.
        response.headers["Cache-Control"] = f"max-age={YEAR_SECONDS}, immutable"
    response.headers["Referrer-Policy"] = "strict-origin"  # The query may hold the token.
    return response


@blueprint.get("/api/docs")
def serve_docs_page() -> str:
    """Serve Swagger UI."""
    return DOCS_PAGE


@blueprint.get("/api/docs.js")
def serve_docs_script() -> Response:
    """Serve the script separately, because the content security policy forbids inline scripts."""
    return Response(DOCS_SCRIPT, mimetype="text/javascript")
