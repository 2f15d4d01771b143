"""The API's routes and their types. The handlers follow."""

from typing import Annotated, Any

from fastapi import FastAPI, File, Form, Response, UploadFile

from gradblame.server import schemas as s


def build_api() -> FastAPI:
    api = FastAPI(title="gradblame", responses={"4XX": {"model": s.Refusal}})

    def declare(method: str, path: str, model: Any, status: int = 200, body: Any = None) -> None:
        def handler(data: Any = None) -> Response:
            raise NotImplementedError

        def bare() -> Response:
            raise NotImplementedError

        handler.__annotations__["data"] = body
        api.add_api_route(
            "/api" + path,
            handler if body else bare,
            methods=[method],
            response_model=model,
            status_code=status,
        )

    @api.post("/api/runs", status_code=202)
    def create_run(
        file: Annotated[list[UploadFile] | None, File()] = None,
        entry: Annotated[str | None, Form()] = None,
        arguments: Annotated[str | None, Form()] = None,
        environment: Annotated[str | None, Form()] = None,
        requirements: Annotated[str | None, Form()] = None,
        interpreter: Annotated[str | None, Form()] = None,
        title: Annotated[str | None, Form()] = None,
        rerun: Annotated[bool | None, Form()] = None,
        fix: Annotated[bool | None, Form()] = None,
        parent: Annotated[str | None, Form()] = None,
        parent_share: Annotated[str | None, Form()] = None,
    ) -> s.Created:
        raise NotImplementedError

    declare("GET", "/health", s.Health)
    declare("GET", "/runs", list[s.RunSummary])
    declare("GET", "/runs/{id}", s.Run)
    declare("PATCH", "/runs/{id}", None, 204, s.RunChanges)
    declare("DELETE", "/runs/{id}", None, 204)
    declare("POST", "/runs/{id}/cancel", None, 204)
    declare("POST", "/runs/{id}/apply", s.Created, 202, s.FixChoice)
    declare("GET", "/runs/{id}/events", s.Events)
    declare("GET", "/runs/{id}/export/{format}", None)
    declare("GET", "/runs/{id}/share", s.Sharing)
    declare("POST", "/runs/{id}/share", s.ShareLink, 200, s.ShareOptions)
    declare("DELETE", "/runs/{id}/share", None, 204)
    declare("GET", "/shared/{token}", s.SharedRun)
    declare("GET", "/shared/{token}/export/{format}", None)
    declare("POST", "/reports", s.Published, 201)
    declare("GET", "/examples", list[s.Example])
    declare("GET", "/session", s.Session)
    declare("POST", "/session", s.Session, 200, s.SignIn)
    declare("DELETE", "/session", None, 204)
    declare("POST", "/session/invitation", s.Session, 200, s.Acceptance)
    declare("GET", "/tokens", list[s.Token])
    declare("POST", "/tokens", s.NewToken, 201, s.TokenRequest)
    declare("DELETE", "/tokens/{id}", None, 204)
    declare("GET", "/invitations", list[s.Invitation])
    declare("POST", "/invitations", s.NewInvitation, 201, s.InvitationRequest)
    declare("DELETE", "/invitations/{id}", None, 204)
    declare("GET", "/members", list[s.Member])
    declare("DELETE", "/members/{id}", None, 204)
    return api
