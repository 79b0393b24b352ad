"""The Flask application: its configuration, request hooks and routes."""

import importlib.metadata
from collections.abc import Iterable

import flask_smorest
from flask import Flask, request
from werkzeug.routing import PathConverter

from billhook.api import (
    archives,
    benchmarks,
    checks,
    comparisons,
    compilations,
    datasets,
    demo,
    frontend,
    imports,
    jobs,
    leaderboard,
    model_downloads,
    models,
    optimizations,
    parameter_names,
    plans,
    profiles,
    projects,
    recipes,
    sessions,
    system,
)
from billhook.api.context import Server, close_read_session
from billhook.api.errors import ErrorSchema, install_error_handlers
from billhook.api.idempotency import install_idempotency_keys
from billhook.api.openapi import SPEC_OPTIONS, complete_spec
from billhook.web.security import install_request_validation

RESOURCES = (
    *(system, projects, demo, imports, archives, models, model_downloads, parameter_names),
    *(datasets, optimizations, leaderboard, profiles, plans, recipes),
    *(benchmarks, checks, comparisons, compilations, jobs, sessions),
)


class Api(flask_smorest.Api):  # type: ignore[misc]
    """flask-smorest's API with our error schema."""

    ERROR_SCHEMA = ErrorSchema


class FrontendPathConverter(PathConverter):
    """Matches any path outside /api, whose unknown routes must remain errors."""

    regex = r"(?!api(?:/|$))[^/].*?"
    part_isolating = False


def create_app(server: Server, host_names: Iterable[str] = ()) -> Flask:
    """Return the application of `server`, which also answers to `host_names`."""
    app, _ = build_routes()
    app.extensions["billhook"] = server
    app.config.update(MAX_CONTENT_LENGTH=server.limits.json_bytes)
    app.teardown_request(close_read_session)
    install_request_validation(app, server.credentials.token, host_names, _may_omit_token)
    install_idempotency_keys(app)
    install_error_handlers(app)
    return app


def _may_omit_token() -> bool:
    """Public routes hold no data. Browsers present a credential derived from the token."""
    return (
        request.blueprint in (frontend.blueprint.name, "api-docs")
        or request.endpoint == "sessions.sign_in"
        or sessions.has_browser_credential()
    )


def build_routes() -> tuple[Flask, Api]:
    """Return an application with all routes but no server, which suffices for OpenAPI."""
    app = Flask(__name__, static_folder=None)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.url_map.converters["frontend"] = FrontendPathConverter
    app.url_map.merge_slashes = False
    app.config.update(
        API_TITLE="Billhook",
        API_VERSION=importlib.metadata.version("billhook"),
        API_SPEC_OPTIONS=SPEC_OPTIONS,
        OPENAPI_VERSION="3.1.0",
        OPENAPI_URL_PREFIX="/api",
    )
    api = Api(app)
    for resource in RESOURCES:
        api.register_blueprint(resource.blueprint)
    app.register_blueprint(frontend.blueprint)
    complete_spec(api.spec)
    return app, api
