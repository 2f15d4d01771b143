"""`gradblame open`: shows a saved report in the browser, with no server."""

import sys
import tempfile
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from gradblame.errors import InputError


def command(
    report: Annotated[Path, typer.Argument(help="A report from `gradblame run --json`.")],
) -> None:
    """Open a saved report in the browser, and print the path of the HTML file that shows it."""
    from gradblame.report.html import render_html
    from gradblame.report.reading import read_report

    try:
        data = report.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {report}: {error.strerror}.") from None
    page = write_temporary(render_html(read_report(data)))
    print(page, flush=True)
    open_in_browser(page)


def write_temporary(html: str) -> Path:
    """The file is readable by this user alone, and outlives us because the browser starts late."""
    with tempfile.NamedTemporaryFile(prefix="gradblame-", suffix=".html", delete=False) as file:
        file.write(html.encode())
    return Path(file.name)


def open_in_browser(page: Path) -> None:
    if not webbrowser.open(page.resolve().as_uri()):
        print(f"No browser was found. Copy {page} to a machine that has one.", file=sys.stderr)
