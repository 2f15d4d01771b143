"""The full sandbox: bubblewrap's namespaces around an empty root, and a seccomp filter."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from gradblame.errors import SetupError
from gradblame.execution.folders import BYTES_PER_FILE
from gradblame.execution.jail import Jail
from gradblame.execution.policy import (
    PROGRAMS,
    UNPRIVILEGED_ID,
    Launch,
    open_to_everyone,
    resource_limits,
)
from gradblame.execution.seccomp import full_filter
from gradblame.execution.settings import SandboxSettings
from gradblame.report.model import Isolation

WORKING_FOLDER = Path("/sandbox/project")
PROGRAM_FOLDER = Path("/sandbox/probe")
PACKAGES_FOLDER = Path("/sandbox/site-packages")
WRITABLE_FOLDERS = (Path("/tmp"), Path("/dev/shm"), WORKING_FOLDER)

ISOLATION_OPTIONS = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--unshare-cgroup-try", "--disable-userns", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--clearenv", "--hostname", "sandbox"),
)

SYNTHETIC_FILES = {
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "/etc/passwd": f"nobody:x:{UNPRIVILEGED_ID}:{UNPRIVILEGED_ID}::/tmp:/bin/sh\n",
    "/etc/group": f"nobody:x:{UNPRIVILEGED_ID}:\n",
}


class Bubblewrap:
    isolation: Isolation = "full"

    def __init__(self, settings: SandboxSettings, hidden: Sequence[Path]) -> None:
        if sys.platform != "linux":
            raise SetupError("bubblewrap runs only on Linux.")
        self._settings = settings
        self._hidden = [path.resolve() for path in hidden]
        self._bwrap = _find("bwrap", package="bubblewrap")
        self._prlimit = _find("prlimit", package="util-linux", folders="/usr/bin:/bin")
        self._filter = full_filter()

    def start(self, launch: Launch) -> Jail:
        binds = {path: path for path in launch.readable()}
        binds[PROGRAM_FOLDER] = launch.program.parent
        if launch.packages:
            binds[PACKAGES_FOLDER] = launch.packages
        with contextlib.ExitStack() as files:
            descriptors = []

            def descriptor_for(data: bytes) -> str:
                file = files.enter_context(open(os.memfd_create("gradblame"), "r+b", buffering=0))
                file.write(data)
                file.seek(0)
                descriptors.append(file.fileno())
                return str(file.fileno())

            command, staged = self._become_bwrap(binds.values())
            command += [*ISOLATION_OPTIONS, *self._mounts(binds, staged)]
            for path, text in SYNTHETIC_FILES.items():
                command += ["--ro-bind-data", descriptor_for(text.encode()), path]
            command += ["--remount-ro", "/dev", "--remount-ro", "/"]
            command += ["--uid", str(UNPRIVILEGED_ID), "--gid", str(UNPRIVILEGED_ID)]
            command += ["--seccomp", descriptor_for(self._filter)]
            command += ["--chdir", str(WORKING_FOLDER), "--", *self._inside(launch)]
            # bwrap stays as a monitor, and adds an init process.
            return _NamespaceJail(command, launch, supervisors=2, pass_fds=descriptors, cwd="/")

    def _mounts(self, binds: dict[Path, Path], staged: dict[Path, Path]) -> list[str]:
        options = ["--proc", "/proc", "--dev", "/dev"]
        # These come first, because an interpreter may lie beneath /tmp.
        for folder in WRITABLE_FOLDERS:
            options += ["--size", str(int(self._settings.disk_limit)), "--tmpfs", str(folder)]
        for inside, source in binds.items():
            options += ["--ro-bind", str(staged.get(source, source)), str(inside)]
            for hidden in self._hidden:
                if hidden.is_relative_to(source.resolve()) and hidden.is_dir():
                    cover = str(inside / hidden.relative_to(source.resolve()))
                    options += ["--tmpfs", cover, "--remount-ro", cover]
        return options

    def _inside(self, launch: Launch) -> list[str]:
        # The init process counts too.
        limits = resource_limits(self._settings, tasks=self._settings.process_limit + 1)
        variables = launch.environment(Path("/tmp"), launch.packages and PACKAGES_FOLDER)
        return [
            self._prlimit,
            *(f"--{name}={value}" for name, value in limits.items()),
            # After prlimit, so that a variable such as LD_PRELOAD cannot get ahead of the limits.
            "/usr/bin/env",
            *(f"{name}={value}" for name, value in variables.items()),
            str(launch.interpreter.executable),
            str(PROGRAM_FOLDER / launch.program.name),
        ]

    def _become_bwrap(self, sources: Collection[Path]) -> tuple[list[str], dict[Path, Path]]:
        """The start of the command, and the other path at which it finds any of the sources."""
        bwrap = Path(self._bwrap).resolve()
        if os.geteuid() != 0:
            return [str(bwrap)], {}
        staged = {}
        if not open_to_everyone([*sources, bwrap]):
            # With its whole prefix, as a bwrap from conda loads libraries from beside itself.
            prefix = bwrap.parent.parent
            staged = {path: Path(f"/tmp/{n}") for n, path in enumerate({*sources, prefix})}
            bwrap = staged[prefix] / bwrap.relative_to(prefix)
        plan = {"user": UNPRIVILEGED_ID, "staged": {str(to): str(at) for at, to in staged.items()}}
        program = str(PROGRAMS / "leave_root.py")
        return [sys.executable, "-IS", program, json.dumps(plan), str(bwrap)], staged


class _NamespaceJail(Jail):
    def disk_used(self) -> int:
        processes = self.processes()
        # Once the probe exists, the mounts are in place for good.
        if len(processes) <= self.supervisors:
            return 0
        init = processes[self.supervisors - 1]
        used = 0
        for folder in WRITABLE_FOLDERS:
            with contextlib.suppress(OSError):
                usage = os.statvfs(f"/proc/{init.pid}/root{folder}")
                used += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
                used += (usage.f_files - usage.f_ffree) * BYTES_PER_FILE
        return used


def _find(program: str, *, package: str, folders: str | None = None) -> str:
    if path := shutil.which(program, path=folders):
        return path
    raise SetupError(
        f"{program} is not installed. Install it with: sudo apt-get install {package} "
        f"(or dnf, pacman or zypper, where the package has the same name)."
    )
