"""Runs a job on this machine, as the user and with no limits, as `python SCRIPT` would."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Any

import psutil

from gradblame.errors import InputError
from gradblame.execution.interrupts import Interrupts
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
from gradblame.execution.startup import startup_variables
from gradblame.execution.terminal import Outputs
from gradblame.report.model import Isolation, Problem

_GRACE_SECONDS = 3
_UNATTENDED_GRACE_SECONDS = 10
_CANCELLED = Problem(cause="cancelled", message="The run was interrupted.")
_STILL_RUNNING = "gradblame: the script is still running. Ctrl-C again stops it, with a report."
# Nobody is there to close a later execution's windows or to answer its debugger.
_UNATTENDED = {"MPLBACKEND": "agg", "PYTHONBREAKPOINT": "0"}


class LocalExecutor:
    isolation: Isolation = "none"

    def __init__(self, python: str = sys.executable) -> None:
        self._python = python

    def execute(self, job: Job, sink: Sink, cancel: threading.Event) -> Exit:
        with contextlib.ExitStack() as held:
            interrupts = held.enter_context(contextlib.closing(Interrupts(cancel)))
            outputs = held.enter_context(contextlib.closing(Outputs()))
            options = outputs.options if job.first else {"stdin": subprocess.DEVNULL}
            probe = held.enter_context(contextlib.closing(self._start(job, options)))
            if job.first:
                outputs.attach(probe.process)
            supervisor = _Supervisor(probe.process, job, cancel, interrupts)
            held.callback(supervisor.end_descendants)

            def supervise() -> None:
                outputs.follow_size()
                supervisor.check()

            status = pump(probe, job.message(), sink, supervise)
        return Exit(status, supervisor.problem or (_CANCELLED if cancel.is_set() else None))

    def _start(self, job: Job, options: dict[str, Any]) -> ProbeProcess:
        variables = {**PROBE_ENVIRONMENT, **os.environ, **_set_before_torch(job)}
        try:
            # Without -u, Python would hold back what it writes to our pipe.
            return ProbeProcess(
                [self._python, "-u", str(PROBE_LAUNCHER)],
                env=variables if job.first else {**variables, **_UNATTENDED},
                **options,
            )
        except OSError as error:
            raise InputError(f"Cannot start {self._python}: {error.strerror}.") from error


def _set_before_torch(job: Job) -> dict[str, str]:
    """The probe loads torch first, so it must start with what the script would have set by then."""
    entry = job.project.entry
    code = job.project.files.get(entry, b"")
    if job.folder and not (code or job.module):
        with contextlib.suppress(OSError):
            code = (job.folder / entry).read_bytes()
    project = job.project.model_copy(update={"files": {entry: code}, "environment": {**os.environ}})
    return startup_variables(project) or {}


class _Supervisor:
    def __init__(
        self,
        process: "subprocess.Popen[bytes]",
        job: Job,
        cancel: threading.Event,
        interrupts: Interrupts,
    ) -> None:
        self.problem: Problem | None = None
        self._process = process
        self._first = job.first
        self._cancel = cancel
        self._interrupts = interrupts
        self._deadline = time.monotonic() + (math.inf if job.timeout is None else job.timeout)
        self._hint_at = math.inf
        self._signals = [signal.SIGUSR1, signal.SIGKILL]
        self._descendants: list[psutil.Process] = []

    def check(self) -> None:
        now = time.monotonic()
        self._interrupts.pass_on(self._process)
        if self.problem is None and self._cancel.is_set():
            self.problem, self._deadline = _CANCELLED, now + self._time_to_wind_up()
            self._hint_at = now + _GRACE_SECONDS if self._deadline == math.inf else math.inf
        if now >= self._hint_at:
            self._hint_at = math.inf
            print(_STILL_RUNNING, file=sys.stderr)
        insisted = len(self._interrupts.received) > 1 and signal.SIGUSR1 in self._signals
        if (now >= self._deadline or insisted) and self._signals:
            self.problem = self.problem or Problem(cause="limit", message="The time ran out.")
            with contextlib.suppress(psutil.Error):
                self._descendants += psutil.Process(self._process.pid).children(recursive=True)
            self._process.send_signal(self._signals.pop(0))
            self._deadline, self._hint_at = now + _GRACE_SECONDS, math.inf

    def end_descendants(self) -> None:
        """A script that we stopped has had no chance to end its own children."""
        for process in self._descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _time_to_wind_up(self) -> float:
        """The script gets the signal too, and may be saving a checkpoint."""
        if not (self._first and self._interrupts.received):
            return 0
        attended = self._interrupts.received[0] == signal.SIGINT and os.isatty(0)
        return math.inf if attended else _UNATTENDED_GRACE_SECONDS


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
        try:
            ours.write(chunk)
            ours.flush()
        except BrokenPipeError:  # as after `| head`; the report is still wanted
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), ours.fileno())
        self._sink.output(stream, chunk)
