"""Print the OpenAPI description: `python -m billhook.api.spec`."""

import json

from billhook.api.app import build_routes

if __name__ == "__main__":
    print(json.dumps(build_routes()[1].spec.to_dict(), indent=1))
