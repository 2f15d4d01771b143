"""Finds the built page, and prepares it for a server to send."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from gradblame.errors import SetupError

PAGE_FOLDER = Path(__file__).resolve().parent.parent / "page"

# A worker obeys the policy that its own script came with, and the layout worker runs WebAssembly.
ASSET_POLICY = "default-src 'none'; script-src 'wasm-unsafe-eval'"


@dataclass(frozen=True)
class Page:
    html: str
    policy: str
    """The Content-Security-Policy header to send with it."""


def read_built(pattern: str) -> str:
    """The text of the one file of the built page that matches `pattern`."""
    path = next(PAGE_FOLDER.glob(pattern), None)
    if path is None:
        raise SetupError(
            f"The page is not built: {PAGE_FOLDER} has no {pattern}. "
            "Run `npm ci && npm run build` in frontend/, or reinstall gradblame."
        )
    return path.read_bytes().decode()


def render_page(head: str = "") -> Page:
    """The page for one response. `head` is markup to add to it, already escaped."""
    # CodeMirror writes a style element at run time, and the nonce admits that one alone.
    nonce = secrets.token_urlsafe(16)
    head = f'<meta name="csp-nonce" content="{nonce}">{head}</head>'
    policy = (
        "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; "
        f"style-src 'self' 'nonce-{nonce}'; img-src 'self' data:; font-src data:; "
        "connect-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'self'; "
        "frame-ancestors 'none'"
    )
    return Page(read_built("index.html").replace("</head>", head, 1), policy)
