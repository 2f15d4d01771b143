"""Opens the strongest sandbox that works on this machine, as an executor."""

import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from gradblame.execution.bubblewrap import Bubblewrap
from gradblame.execution.interpreter import inspect_interpreter
from gradblame.execution.job import Executor, Exit, Job, Sink
from gradblame.execution.limits import Watchdog
from gradblame.execution.policy import Launch
from gradblame.execution.settings import SandboxSettings
from gradblame.report.model import Isolation


@contextmanager
def open_sandbox(
    settings: SandboxSettings,
    *,
    weakest: Isolation = "full",
    hidden: Sequence[Path] = (),
    warm: int = 0,
) -> Iterator[Executor]:
    with ThreadPoolExecutor(1) as spawner:
        yield _Sandbox(settings, Bubblewrap(settings, hidden), spawner)


class _Sandbox:
    def __init__(
        self, settings: SandboxSettings, mechanism: Bubblewrap, spawner: ThreadPoolExecutor
    ) -> None:
        self.isolation = mechanism.isolation
        self._settings = settings
        self._mechanism = mechanism
        self._spawner = spawner
        self._launch = Launch(inspect_interpreter(Path(sys.executable)))

    def execute(self, job: Job, sink: Sink, cancel: threading.Event) -> Exit:
        with closing(self._spawner.submit(self._mechanism.start, self._launch).result()) as jail:
            return Watchdog(jail, job, sink, cancel, self._settings).run()
