"""Lets Ctrl-C or a termination request reach a local script exactly once."""

import contextlib
import signal
import subprocess
import threading
import time
from types import FrameType
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_DELIVERY_SECONDS = 0.25


class Interrupts:
    """Catches the signals until it is closed.

    A terminal signals our whole process group, and `kill` only us. Passing a signal on in the first
    case would interrupt the script's own clean-up. A handler cannot tell the two apart, so an idle
    process in the group serves as a witness: it dies in the first case only.
    """

    def __init__(self, cancel: threading.Event) -> None:
        self.received: list[int] = []
        self._cancel = cancel
        self._first_at: float | None = None
        self._before: dict[int, Any] = {}
        self._witness: subprocess.Popen[bytes] | None = None
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._note) for number in _SIGNALS}
            with contextlib.suppress(OSError):
                self._witness = subprocess.Popen(
                    ["/bin/cat"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )

    def pass_on(self, process: "subprocess.Popen[bytes]") -> None:
        if self._first_at is not None and time.monotonic() > self._first_at + _DELIVERY_SECONDS:
            self._first_at = None
            if self._witness is None or self._witness.poll() is None:
                process.send_signal(self.received[0])

    def close(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        if self._witness is not None:
            self._witness.kill()
            self._witness.communicate()

    def _note(self, number: int, frame: FrameType | None) -> None:
        if not self.received:
            self._first_at = time.monotonic()
        self.received.append(number)
        self._cancel.set()
