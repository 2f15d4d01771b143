"""A chore that a background thread repeats, whatever goes wrong with one round of it."""

import logging
import threading
from collections.abc import Callable

from gradblame.server.store.database import UNAVAILABLE

log = logging.getLogger(__name__)


class Routine:
    def __init__(self, name: str, seconds: float, chore: Callable[[], None]) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(
            target=self._repeat, args=(name, seconds, chore), name=name, daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        # A round can be stuck on a database that has gone away.
        self._thread.join(5)

    def _repeat(self, name: str, seconds: float, chore: Callable[[], None]) -> None:
        connected = True
        while not self._stopped.is_set():
            try:
                chore()
                connected = True
            except UNAVAILABLE as error:
                if connected:
                    log.warning("database unavailable", extra={"chore": name, "error": str(error)})
                connected = False
            except Exception:
                log.exception("chore failed", extra={"chore": name})
            self._stopped.wait(seconds)
