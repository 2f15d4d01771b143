"""Gives a local script a terminal wherever we have one, so that its output can still be kept."""

import contextlib
import io
import os
import pty
import subprocess
import termios
from typing import Any

_OUTPUT_FLAGS = 1


class Outputs:
    """Stands in for our standard output and error, each by a pseudo-terminal or a pipe."""

    def __init__(self) -> None:
        self.options: dict[str, Any] = {}
        """For `Popen`."""
        self._terminals: list[tuple[str, int, io.FileIO, io.FileIO]] = []
        self._files = contextlib.ExitStack()
        streams = {"stdout": 1, "stderr": 2}
        with contextlib.suppress(OSError):
            if os.path.sameopenfile(1, 2):  # only one channel keeps the two in order
                self.options["stderr"] = subprocess.STDOUT
                del streams["stderr"]
        for name, ours in streams.items():
            if os.isatty(ours):
                self._open_terminal(name, ours)
        self.follow_size()

    def attach(self, process: "subprocess.Popen[bytes]") -> None:
        for name, _, reader, _ in self._terminals:
            setattr(process, name, reader)

    def follow_size(self) -> None:
        for _, ours, _, writer in self._terminals:
            with contextlib.suppress(termios.error):
                termios.tcsetwinsize(writer, termios.tcgetwinsize(ours))

    def close(self) -> None:
        self._files.close()

    def _open_terminal(self, name: str, ours: int) -> None:
        # We keep the script's end open too, or reading would fail once the script had closed it.
        reader, writer = (self._files.enter_context(io.FileIO(end, "r+")) for end in pty.openpty())
        modes = termios.tcgetattr(writer)
        modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # the real terminal translates the line ends
        termios.tcsetattr(writer, termios.TCSANOW, modes)
        self.options[name] = writer
        self._terminals.append((name, ours, reader, writer))
