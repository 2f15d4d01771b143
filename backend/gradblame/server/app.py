"""Assembles the routes, and turns every failure into a response with a `detail` string."""

import logging

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from gradblame import __version__
from gradblame.errors import InputError, SetupError
from gradblame.intake.upload import AmbiguousEntry, TooLarge
from gradblame.server.guard import Guard
from gradblame.server.refusals import Refused
from gradblame.server.routes import (
    accounts,
    general,
    oidc,
    pages,
    runs,
    session,
    shares,
    submissions,
)
from gradblame.server.schemas import Refusal, storable
from gradblame.server.services import Services
from gradblame.server.store.database import UNAVAILABLE

log = logging.getLogger(__name__)

_REFUSALS = {
    "description": "Refused, with the reason",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}},
}


def build_api() -> FastAPI:
    """The routes alone, which is enough for the schema."""
    api = FastAPI(
        title="gradblame",
        version=__version__,
        openapi_url="/api/openapi.json",
        # Those pages load scripts from another origin.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": _REFUSALS},
        generate_unique_id_function=lambda route: route.name,
    )
    api.include_router(general.router, responses={503: {"model": Refusal}})
    for module in (submissions, runs, shares, session, accounts, oidc, pages):
        api.include_router(module.router)
    return api


def build_app(services: Services) -> ASGIApp:
    app = build_api()
    app.state.services = services
    app.mount("/assets", pages.Assets())
    oidc.connect_provider(app, services.settings)
    expected = (Refused, InputError, SetupError, HTTPException, RequestValidationError)
    # With a handler for Exception, an unexpected error is still raised, and so logged.
    for kind in (*expected, ClientDisconnect, *UNAVAILABLE, Exception):
        app.add_exception_handler(kind, _explain)
    return Guard(app, services.settings)


def _explain(request: Request, error: Exception) -> Response:
    match error:
        case Refused():
            return _refusal(error.status, str(error), error.headers)
        case AmbiguousEntry():
            return _refusal(422, str(error), candidates=list(error.candidates))
        case InputError():
            return _refusal(413 if isinstance(error, TooLarge) else 422, str(error))
        case RequestValidationError():
            first = error.errors()[0]
            field = ".".join(str(part) for part in first["loc"])
            return _refusal(422, f"The request is not valid at `{field:.200}`: {first['msg']}.")
        case HTTPException(status_code=404) if _wants_page(request):
            return pages.page_response(404)
        case HTTPException():
            return _refusal(error.status_code, error.detail, dict(error.headers or {}))
        case ClientDisconnect():
            return _refusal(400, "The request was cut off.")
        case SetupError():
            return _refusal(503, str(error))
    if isinstance(error, UNAVAILABLE):
        log.warning("database unavailable", extra={"error": str(error)})
        return _refusal(503, "The database is not available. Try again.", {"Retry-After": "2"})
    return _refusal(500, "gradblame itself failed. The server's log has the error.")


def _wants_page(request: Request) -> bool:
    path = request.scope["path"]
    accepts_html = "text/html" in request.headers.get("accept", "")
    return accepts_html and not path.startswith(("/api/", "/assets/"))


def _refusal(
    status: int,
    detail: str,
    headers: dict[str, str] | None = None,
    candidates: list[str] | None = None,
) -> Response:
    body = Refusal(detail=storable(detail), candidates=candidates)
    return JSONResponse(body.model_dump(exclude_none=True), status, headers)
