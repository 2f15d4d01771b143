"""Small reports to send to a server, for tests that need no script to run."""

import pytest

SCRIPT = """\
import torch
x = torch.ones(2, requires_grad=True)
y = x.exp()
y += 1
y.sum().backward()
"""
PATCH = "--- a/train.py\n+++ b/train.py\n@@ -3,2 +3,2 @@\n y = x.exp()\n-y += 1\n+y = y + 1\n"

# For behaviour that does not touch what differs between the databases.
sqlite_only = pytest.mark.parametrize("idle", ["sqlite"], indirect=True)


def report(summary="`y` was changed after `exp` saved it.", text=SCRIPT, **fields):
    finding = {
        "kind": "saved_tensor_modified",
        "summary": summary,
        "origin": {"file": "train.py", "line": 3},
        "culprit": {"file": "train.py", "line": 4},
        "fixes": [{"title": "Add out of place", "patch": PATCH, "verdict": "exact"}],
    }
    return {
        "format": 1,
        "outcome": "findings",
        "entry": "train.py",
        "sources": [{"path": "train.py", "text": text}],
        "findings": [finding],
        **fields,
    }


def link_token(client, run_id, **options):
    response = client.post(f"/api/runs/{run_id}/share", json=options)
    return response.raise_for_status().json()["url"].rpartition("/")[2]
