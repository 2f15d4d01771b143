"""The ways to run a script without namespaces: Landlock with seccomp, or limits alone."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gradblame.errors import SetupError
from gradblame.execution.folders import delete_folder, folder_size
from gradblame.execution.jail import Jail
from gradblame.execution.policy import (
    PROGRAMS,
    UNPRIVILEGED_ID,
    Launch,
    open_to_everyone,
    resource_limits,
)
from gradblame.execution.programs.supervisor import OLDEST_LANDLOCK, landlock_version
from gradblame.execution.seccomp import reduced_filter
from gradblame.execution.settings import SandboxSettings
from gradblame.report.model import Isolation

KERNEL_FILES = {
    **dict.fromkeys(("/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat"), "read"),
    **dict.fromkeys(("/dev/random", "/dev/urandom", "/dev/zero"), "read"),
    "/dev/null": "write",
    "/dev/shm": "share",
}


class Unconfined:
    """A temporary folder, a clean environment and the limits, which a script could evade."""

    isolation: Isolation = "none"
    _import_paths: tuple[Path, ...] = ()

    def __init__(self, settings: SandboxSettings, hidden: Sequence[Path]) -> None:
        self._settings = settings

    def start(self, launch: Launch) -> Jail:
        folder = Path(tempfile.mkdtemp(prefix="gradblame-")).resolve()
        try:
            for name in ("project", "tmp"):
                (folder / name).mkdir()
            plan = {
                "command": [str(launch.interpreter.executable), str(launch.program)],
                "environment": launch.environment(
                    folder / "tmp", *self._import_paths, launch.packages
                ),
                "limits": self._limits(),
                "confinement": self._confinement(launch, folder),
                "parent": os.getpid(),
                "folder": str(folder),
            }
            command = [sys.executable, "-IS", str(PROGRAMS / "supervisor.py"), json.dumps(plan)]
            return _FolderJail(command, launch, folder, self._settings.disk_limit)
        except BaseException:
            delete_folder(folder)
            raise

    def _limits(self) -> dict[str, int]:
        if sys.platform != "linux":
            return resource_limits(self._settings, tasks=None)
        # The kernel counts all of the user's threads, so here it only backs up the watchdog.
        running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
        return resource_limits(self._settings, tasks=running + 4 * self._settings.process_limit)

    def _confinement(self, launch: Launch, folder: Path) -> dict[str, Any] | None:
        return None


class Landlock(Unconfined):
    isolation: Isolation = "reduced"
    _import_paths = (PROGRAMS,)

    def __init__(self, settings: SandboxSettings, hidden: Sequence[Path]) -> None:
        if sys.platform != "linux" or landlock_version() < OLDEST_LANDLOCK:
            raise SetupError("It needs Linux 6.2 or later, with Landlock enabled.")
        super().__init__(settings, hidden)
        self._hidden = [path.resolve() for path in hidden]
        self._filter = reduced_filter()

    def _confinement(self, launch: Launch, folder: Path) -> dict[str, Any]:
        readable = [*launch.readable(), launch.program.parent, PROGRAMS]
        readable += [launch.packages] if launch.packages else []
        paths = {str(part): "read" for path in readable for part in self._visible(path.resolve())}
        for path in (folder, *folder.iterdir()) if os.geteuid() == 0 else ():
            os.chown(path, UNPRIVILEGED_ID, UNPRIVILEGED_ID)
        return {
            "paths": {**paths, **KERNEL_FILES, str(folder): "write"},
            "filter": self._filter.hex(),
            "user": UNPRIVILEGED_ID,
            "keep_search": not open_to_everyone([*readable, folder]),
        }

    def _visible(self, path: Path) -> Iterator[Path]:
        """Landlock can only allow, so allow all that lies around a hidden folder."""
        if not any(hidden.is_relative_to(path) for hidden in self._hidden):
            yield path
        elif path not in self._hidden:
            for child in path.iterdir():
                if not child.is_symlink():
                    yield from self._visible(child)


class _FolderJail(Jail):
    def __init__(self, command: Sequence[str], launch: Launch, folder: Path, room: int) -> None:
        super().__init__(command, launch, supervisors=1, cwd=folder / "project")
        self._folder = folder
        self._room = room

    def disk_used(self) -> int:
        return folder_size(self._folder, self._room)

    def close(self) -> None:
        super().close()
        delete_folder(self._folder)
