"""The life of a probe process: load torch, take a job, run it, and end as Python would."""

import atexit
import contextlib
import faulthandler
import json
import os
import signal
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from .patches import drop_own_frames
from .script import Script

if TYPE_CHECKING:
    from .probe import Probe

_UNSUPPORTED_STATUS = 70


def main(arguments: list[str]) -> None:
    job_pipe, trace_pipe = int(arguments[0]), int(arguments[1])
    os.set_inheritable(trace_pipe, False)
    state = _Ending()
    # Registered before anyone else's, so it runs after the script's threads and exit handlers.
    atexit.register(state.at_exit)
    hint = _load_torch(trace_pipe, warm="--warm" in arguments)
    from .files import Files
    from .probe import Probe
    from .trace import Trace, send_to

    with open(job_pipe, "rb") as pipe:
        message = pipe.read()
    if not message.strip():
        os._exit(0)  # started ahead, and not needed after all
    job = json.loads(message)
    script = Script(job)
    script.prepare()
    trace = Trace(send_to(trace_pipe), Files(script.root))
    trace.source(script.filename)
    probe = state.probe = Probe(trace, job["instruments"], hint)
    state.hurried = job["confined"]
    faulthandler.enable(trace_pipe, all_threads=False)
    signal.signal(signal.SIGUSR1, state.on_stop_signal)
    os.register_at_fork(after_in_child=lambda: state.in_forked_child(probe))
    state.run(script)


def _load_torch(trace_pipe: int, warm: bool) -> str:
    version = None
    try:
        import torch

        version = torch.__version__
        from .selftest import check_torch

        hint = check_torch()
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        event = {"event": "unsupported", "torch": version, "reason": reason}
        os.write(trace_pipe, json.dumps(event).encode() + b"\n")
        os._exit(_UNSUPPORTED_STATUS)
    if warm:
        # The first optimizer loads the compiler, which takes as long as torch itself.
        parameter = torch.zeros(1, requires_grad=True)
        parameter.sum().backward(torch.ones(()))  # type: ignore[no-untyped-call]
        torch.optim.Adam([parameter]).step()
        if "numpy" in sys.modules:
            import numpy.random  # noqa: F401
    return hint


class _Ending:
    def __init__(self) -> None:
        self.probe: Probe | None = None
        self.hurried = False
        """Skip the interpreter's teardown, which takes a second."""
        self._status = 0

    def run(self, script: Script) -> None:
        assert self.probe is not None
        try:
            script.run()
        except SystemExit as stop:
            if stop.code not in (None, 0):
                self._status = stop.code if isinstance(stop.code, int) else 1
                self._finish(stop)
            raise
        except BaseException as error:
            self._finish(error)
            drop_own_frames(error)
            sys.excepthook(type(error), error, error.__traceback__)
            self._status = 130 if isinstance(error, KeyboardInterrupt) else 1
            raise SystemExit(self._status) from None

    def _finish(self, error: BaseException | None) -> None:
        if self.probe is not None:
            self.probe.finish_with(error)

    def at_exit(self) -> None:
        self._finish(None)
        if self.hurried:
            _exit_now(self._status)
        if self.probe is not None:
            self.probe.remove()

    def on_stop_signal(self, number: int, frame: FrameType | None) -> None:
        if self.probe is not None:
            self.probe.finish_with(None, self.probe.recorder.stacks.capture(frame)[0])
        _exit_now(128 + number)

    def in_forked_child(self, probe: "Probe") -> None:
        """A data loader's worker must not write into its parent's trace."""
        self.probe, self.hurried = None, False
        probe.recorder.trace.send = lambda line: None
        faulthandler.disable()
        probe.remove()


def _exit_now(status: int) -> None:
    streams: list[Any] = [sys.stdout, sys.stderr]
    for stream in streams:
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(status)
