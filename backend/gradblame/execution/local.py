"""Runs a job on this machine, as the user and with no limits, as `python SCRIPT` would."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

from gradblame.errors import InputError
from gradblame.execution.job import (
    PROBE_ENVIRONMENT,
    PROBE_LAUNCHER,
    Executor,
    Exit,
    Job,
    Sink,
    Stream,
)
from gradblame.execution.pump import ProbeProcess, pump
from gradblame.report.model import Isolation, Problem

_GRACE_SECONDS = 3


class LocalExecutor:
    isolation: Isolation = "none"

    def __init__(self, python: str = sys.executable) -> None:
        self._python = python

    def execute(self, job: Job, sink: Sink, cancel: threading.Event) -> Exit:
        try:
            probe = ProbeProcess(
                [self._python, str(PROBE_LAUNCHER)],
                # Its output goes through a pipe, which Python would buffer.
                env={**PROBE_ENVIRONMENT, "PYTHONUNBUFFERED": "1", **os.environ},
                stdin=None if job.first else subprocess.DEVNULL,
            )
        except OSError as error:
            raise InputError(f"Cannot start {self._python}: {error.strerror}.") from error
        supervisor = _Supervisor(probe, job.timeout, cancel)
        with contextlib.closing(probe):
            status = pump(probe, job.message(), sink, supervisor.check)
        return Exit(status, supervisor.problem or (_CANCELLED if cancel.is_set() else None))


_CANCELLED = Problem(cause="cancelled", message="The run was interrupted.")


class _Supervisor:
    def __init__(self, probe: ProbeProcess, timeout: float | None, cancel: threading.Event) -> None:
        self.problem: Problem | None = None
        self._process = probe.process
        self._cancel = cancel
        self._deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        self._signals = [signal.SIGUSR1, signal.SIGKILL]

    def check(self) -> None:
        now = time.monotonic()
        if self.problem is None and self._cancel.is_set():
            # Ctrl-C has reached the script too, which may want to save its work first.
            self.problem, self._deadline = _CANCELLED, now + _GRACE_SECONDS
        if now >= self._deadline and self._signals:
            self.problem = self.problem or Problem(cause="limit", message="The time ran out.")
            self._process.send_signal(self._signals.pop(0))
            self._deadline = now + _GRACE_SECONDS


class Echoing:
    """Passes the first execution's output on to our own streams, byte for byte."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.isolation = executor.isolation

    def execute(self, job: Job, sink: Sink, cancel: threading.Event) -> Exit:
        return self._executor.execute(job, _Echo(sink) if job.first else sink, cancel)


class _Echo:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def trace(self, chunk: bytes) -> None:
        self._sink.trace(chunk)

    def output(self, stream: Stream, chunk: bytes) -> None:
        ours = getattr(sys, stream).buffer
        with contextlib.suppress(BrokenPipeError):
            ours.write(chunk)
            ours.flush()
        self._sink.output(stream, chunk)
