"""Prints the OpenAPI schema, from which the page's types are generated."""

import json

from gradblame.server.app import build_api

if __name__ == "__main__":
    print(json.dumps(build_api().openapi(), indent=2))
