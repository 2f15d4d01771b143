"""Names a process after its machine, so that a health check can look for its heartbeat."""

import os
import secrets
import socket

import sqlalchemy as sa

from gradblame.errors import SetupError
from gradblame.server.settings import ServerSettings
from gradblame.server.store.attempts import Attempts
from gradblame.server.store.database import Database


def new_process_id() -> str:
    # A restarted container has the same name and process id.
    return f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(4)}"


def require_local_worker(settings: ServerSettings) -> None:
    attempts = Attempts(Database(settings), settings.worker_timeout, settings.max_attempts)
    try:
        workers = attempts.live_workers()
    except sa.exc.DBAPIError as error:
        raise SetupError(f"Cannot read the database: {str(error.orig).strip()}") from None
    if not any(worker.startswith(f"{socket.gethostname()}/") for worker in workers):
        raise SetupError("No worker on this machine has been heard from lately.")
