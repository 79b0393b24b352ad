"""Additions to the OpenAPI description that flask-smorest derives from the schemas."""

import json
import re
from typing import Any

from apispec import APISpec

SPEC_OPTIONS = {
    "security": [{"token": []}],
    "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
}


def complete_spec(spec: APISpec) -> None:
    """Mark every field of a response as required, and give every JSON body an example."""
    description = spec.to_dict()
    schemas = description["components"]["schemas"]
    operations = [operation for path in description["paths"].values() for operation in path.items()]
    bodies = [body.get("requestBody") for method, body in operations if method != "parameters"]
    for body in filter(None, bodies):
        # Without one, Swagger UI fills each optional field with a placeholder that is invalid.
        body["content"].get("application/json", {}).setdefault("example", {})
    pending, request_schemas = _find_references(bodies), {"Error"}
    while pending:
        request_schemas.add(name := pending.pop())
        pending |= _find_references(schemas[name]) - request_schemas
    for name in schemas.keys() - request_schemas:
        schemas[name]["required"] = list(schemas[name]["properties"])


def _find_references(fragment: Any) -> set[str]:
    return set(re.findall(r'"#/components/schemas/(\w+)"', json.dumps(fragment, default=str)))
