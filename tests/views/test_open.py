import os
import stat
import subprocess
from pathlib import Path

import pytest

from tests.servers import gradblame
from tests.views.reports import unrolled


def open_report(folder, content):
    """Runs `gradblame open` with a browser that notes the address it is given."""
    browser = folder / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {folder}/opened\n')
    browser.chmod(0o755)
    if content is not None:
        (folder / "report.json").write_text(content)
    return subprocess.run(
        gradblame("open", folder / "report.json"),
        env=os.environ | {"BROWSER": str(browser), "TMPDIR": str(folder)},
        capture_output=True,
        text=True,
    )


def test_a_report_opens_from_a_private_file(tmp_path):
    report = unrolled()
    result = open_report(tmp_path, report.model_dump_json())
    page = Path(result.stdout.strip())
    assert (tmp_path / "opened").read_text().strip() == page.as_uri()
    assert report.findings[0].summary in page.read_text()
    assert stat.S_IMODE(page.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "Cannot read"), ("{", "it is not JSON"), ('{"format": 2}', "Upgrade gradblame")],
)
def test_a_bad_report_is_refused_by_name(tmp_path, content, message):
    result = open_report(tmp_path, content)
    assert result.returncode == 2
    assert message in " ".join(result.stderr.split())
    assert not (tmp_path / "opened").exists()
