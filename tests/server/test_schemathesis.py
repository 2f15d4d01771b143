"""Requests generated from the OpenAPI schema, valid and not, never get a 5xx.

By default it is a short run on PostgreSQL, which refuses more values than SQLite. FUZZ_EXAMPLES=100
asks for more examples, both databases, and whole reports, which are slow to generate.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.reports import link_token, report
from tests.servers import Server

EXAMPLES = os.environ.get("FUZZ_EXAMPLES")
DATABASES = ["sqlite", "postgres"] if EXAMPLES else ["postgres"]


@pytest.mark.parametrize("database_url", DATABASES, indirect=True)
def test_schemathesis_finds_no_server_error(tmp_path, database_url):
    settings = {"database_url": database_url, "requests_per_minute": 10**6}
    with Server(tmp_path, "--no-worker", **settings) as server:
        # Most ids that it makes up find nothing, so half of the time it is given real ones.
        run_id = server.client.publish(report())
        token = link_token(server.client, server.client.publish(report()))
        (tmp_path / "schemathesis.toml").write_text(
            f"""
            [dictionaries]
            runs = {{ values = ["{run_id}"] }}
            links = {{ values = ["{token}"] }}
            [parameters]
            "path.id" = {{ dictionary = "runs", probability = 0.5 }}
            "body.parent" = {{ dictionary = "runs", probability = 0.5 }}
            "path.token" = {{ dictionary = "links", probability = 0.5 }}
            """
        )
        command = [
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{server.url}/api/openapi.json"),
            *("--header", f"Authorization: Bearer {server.token}"),
            *("--checks", "not_a_server_error,response_schema_conformance"),
            *(
                "--phases",
                "fuzzing",
                "--mode",
                "all",
                "--max-examples",
                EXAMPLES or "12",
                "--seed",
                "1",
            ),
            *("--suppress-health-check", "all", "--request-timeout", "60"),
            # The stream of a queued run has no end here, and deleting would take the real id away.
            *("--exclude-operation-id", "follow_run", "--exclude-operation-id", "delete_run"),
            *(() if EXAMPLES else ("--exclude-operation-id", "publish_report")),
        ]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        statuses = {record["status"] for record in server.logged("request")}
        assert {200, 201, 204, 404, 422} <= statuses
        for text in ("%00", "%ff", "%F0%9F%92%A5", "x" * 5000):
            assert server.client.get(f"/api/runs/{text}/events").status_code == 404
            assert server.client.delete(f"/api/runs/{text}").status_code == 404
        assert '"level": "error"' not in server.log()
