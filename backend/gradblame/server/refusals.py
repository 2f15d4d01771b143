"""Reasons to refuse a request, besides bad input. Each message is written for the user."""


class Refused(Exception):
    status = 400
    headers: dict[str, str] | None = None


class SignedOut(Refused):
    status = 401

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.headers = {"WWW-Authenticate": "Bearer"}


class Forbidden(Refused):
    status = 403


class NotFound(Refused):
    status = 404


class Conflict(Refused):
    status = 409


class Expired(Refused):
    status = 410


class TooMany(Refused):
    status = 429

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.headers = {"Retry-After": str(retry_after)}
