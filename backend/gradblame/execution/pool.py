"""Keeps single-use sandboxes started ahead, with torch loaded.

They are warmed one at a time, and not while that would take a core from an execution that someone
is waiting for. A process cannot take back a lowered priority, so it is stopped instead.
"""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gradblame.execution.jail import Jail
from gradblame.execution.policy import COMPUTE_THREADS, CORES
from gradblame.execution.pump import TICK

# The trace is diagnosed and shown just after an execution ends.
QUIET_AFTER_JOB = 0.3
LONGEST_RETRY = 300

logger = logging.getLogger(__name__)


class Pool:
    def __init__(self, start: Callable[[], Jail], size: int) -> None:
        self._start = start
        self._size = size
        self._jails: list[Jail] = []
        self._changed = threading.Condition()
        self._awaited = 0
        self._quiet_until = 0.0
        self._retry = 1.0
        self._closed = False
        self._keeper = threading.Thread(target=self._keep, name="sandbox-pool", daemon=True)
        self._keeper.start()

    def ready(self) -> int:
        with self._changed:
            return sum(jail.alive() and jail.probe.listening() for jail in self._jails)

    def take(self, *, first: bool) -> Jail | None:
        """A later execution leaves the oldest one for the next run's first."""
        with self._changed:
            living = [jail for jail in self._jails if jail.alive()]
            for jail in living[:1] if first else living[1:2]:
                self._jails.remove(jail)
                jail.signal_probe(signal.SIGCONT)
                self._changed.notify()
                return jail
            return None

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        with self._changed:
            self._awaited += 1
            self._changed.notify()
        try:
            yield
        finally:
            with self._changed:
                self._awaited -= 1
                self._quiet_until = max(self._quiet_until, time.monotonic() + QUIET_AFTER_JOB)
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._keeper.join()
        for jail in self._jails:
            jail.close()

    def _keep(self) -> None:
        with self._changed:
            while not self._closed:
                self._changed.wait(TICK if self._tend() else 1)

    def _tend(self) -> bool:
        """Take one step towards a full pool, and say whether there is more to do."""
        for dead in [jail for jail in self._jails if not jail.alive()]:
            self._jails.remove(dead)
            dead.close()
            self._back_off(f"it ended with status {dead.probe.process.returncode}")
        core_is_free = self._awaited * COMPUTE_THREADS < CORES
        warming = [jail for jail in self._jails if not jail.probe.listening()]
        # Signal them all, as one may have become ready just as it was stopped.
        for jail in self._jails:
            if core_is_free or jail in warming:
                jail.signal_probe(signal.SIGCONT if core_is_free else signal.SIGSTOP)
        if warming:
            return True
        if len(self._jails) >= self._size:
            self._retry = 1.0
            return False
        if core_is_free and time.monotonic() >= self._quiet_until:
            try:
                self._jails.append(self._start())
            except OSError as error:
                self._back_off(str(error))
        return True

    def _back_off(self, reason: str) -> None:
        logger.warning("A sandbox that was started ahead is lost: %s", reason)
        self._quiet_until = time.monotonic() + self._retry
        self._retry = min(2 * self._retry, LONGEST_RETRY)
