import subprocess
import sys
from pathlib import Path

FRONTEND = Path(__file__).parents[2] / "frontend"


def test_the_types_in_the_page_match_the_api():
    schema = subprocess.check_output([sys.executable, "-m", "gradblame.server.openapi"])
    types = subprocess.check_output(
        [FRONTEND / "node_modules/.bin/openapi-typescript"], input=schema
    )
    current = types.strip() == (FRONTEND / "src/api/schema.d.ts").read_bytes().strip()
    assert current, "The API has changed: run `npm run types` in frontend/."
