"""The full sandbox: bubblewrap's namespaces around an empty root, and a seccomp filter."""

import contextlib
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from gradblame.errors import SetupError
from gradblame.execution.jail import Jail
from gradblame.execution.policy import UNPRIVILEGED_ID, Launch, open_to_everyone, resource_limits
from gradblame.execution.seccomp import full_filter
from gradblame.execution.settings import SandboxSettings
from gradblame.report.model import Isolation

WORKING_FOLDER = Path("/sandbox/project")
PROGRAM_FOLDER = Path("/sandbox/probe")
PACKAGES_FOLDER = Path("/sandbox/site-packages")
WRITABLE_FOLDERS = (Path("/tmp"), Path("/dev/shm"), WORKING_FOLDER)

# An empty file takes no space in a tmpfs, but does take the kernel's memory.
BYTES_PER_FILE = 1024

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

Binds = dict[Path, Path]
"""The path on the host for each path in the sandbox."""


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

            prefix = self._leave_root(binds) if os.geteuid() == 0 else []
            command = [*prefix, self._bwrap, *ISOLATION_OPTIONS, *self._mounts(binds)]
            for path, text in SYNTHETIC_FILES.items():
                command += ["--ro-bind-data", descriptor_for(text.encode()), path]
            command += ["--remount-ro", "/dev", "--remount-ro", "/"]
            command += ["--uid", str(UNPRIVILEGED_ID), "--gid", str(UNPRIVILEGED_ID)]
            command += ["--seccomp", descriptor_for(self._filter)]
            command += ["--chdir", str(WORKING_FOLDER), "--", *self._inside(launch)]
            # Each bwrap stays as a monitor, and the inner one adds an init process.
            supervisors = 3 if self._bwrap in prefix else 2
            return _NamespaceJail(
                command, launch, supervisors=supervisors, pass_fds=descriptors, cwd="/"
            )

    def _mounts(self, binds: Binds) -> list[str]:
        options = ["--proc", "/proc", "--dev", "/dev"]
        # These come first, because an interpreter may lie beneath /tmp.
        for folder in WRITABLE_FOLDERS:
            options += ["--size", str(int(self._settings.disk_limit)), "--tmpfs", str(folder)]
        for inside, source in binds.items():
            options += ["--ro-bind", str(source), str(inside)]
            for hidden in self._hidden:
                if hidden.is_relative_to(source.resolve()) and hidden.is_dir():
                    cover = str(inside / hidden.relative_to(source.resolve()))
                    options += ["--tmpfs", cover, "--remount-ro", cover]
        return options

    def _inside(self, launch: Launch) -> list[str]:
        limits = {**resource_limits(self._settings), "nproc": self._settings.process_limit}
        variables = launch.environment(Path("/tmp"), launch.packages and PACKAGES_FOLDER)
        return [
            self._prlimit,
            *(f"--{name}={int(value)}" for name, value in limits.items()),
            # After prlimit, so that a variable such as LD_PRELOAD cannot get ahead of the limits.
            "/usr/bin/env",
            *(f"{name}={value}" for name, value in variables.items()),
            str(launch.interpreter.executable),
            str(PROGRAM_FOLDER / launch.program.name),
        ]

    def _leave_root(self, binds: Binds) -> list[str]:
        """The start of a command that runs the rest of it as an unprivileged user."""
        user = UNPRIVILEGED_ID
        setpriv = _find("setpriv", package="util-linux", folders="/usr/bin:/bin")
        command = [setpriv, f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        sources = [*binds.values(), Path(self._bwrap)]
        if open_to_everyone(sources):
            return command
        # Something lies under a private folder such as /root. While still root, build a tree
        # that has the same paths under open folders. A conda bwrap needs its own libraries.
        sources += filter(Path.exists, [Path(self._bwrap).resolve().parent.parent / "lib"])
        outer = [self._bwrap, "--die-with-parent", "--bind", "/proc", "/proc"]
        outer += ["--dev-bind", "/dev", "/dev", "--dir", "/tmp"]
        for source in sorted(set(sources)):
            if set(source.parents).isdisjoint(sources):
                outer += ["--dir", str(source.parent), "--ro-bind", str(source), str(source)]
        return [*outer, "--", *command]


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
