"""Tries each way of confining a script, and explains the ones that do not work here."""

import contextlib
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from gradblame.errors import SetupError
from gradblame.execution.bubblewrap import Bubblewrap
from gradblame.execution.interpreter import Interpreter
from gradblame.execution.jail import Mechanism
from gradblame.execution.policy import PROGRAMS, Launch
from gradblame.execution.reduced import Landlock, Unconfined
from gradblame.execution.settings import SandboxSettings
from gradblame.report.model import Isolation

STRONGEST_FIRST: dict[Isolation, Callable[[SandboxSettings, Sequence[Path]], Mechanism]] = {
    "full": Bubblewrap,
    "reduced": Landlock,
    "none": Unconfined,
}
TITLES: dict[Isolation, str] = {
    "full": "The full sandbox (bubblewrap)",
    "reduced": "The reduced sandbox (Landlock and seccomp)",
    "none": "Running with no sandbox",
}
LONGEST_TRIAL = 60

# A kernel setting, the value that keeps bubblewrap from working, and what to do about it.
KERNEL_REMEDIES = (
    (
        "/proc/sys/kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces. Load its profile for bubblewrap: "
        "sudo apt-get install apparmor-profiles && sudo ln -s "
        "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
        "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict",
    ),
    (
        "/proc/sys/kernel/unprivileged_userns_clone",
        "0",
        "Allow user namespaces with: sudo sysctl kernel.unprivileged_userns_clone=1",
    ),
    (
        "/proc/sys/user/max_user_namespaces",
        "0",
        "Allow user namespaces with: sudo sysctl user.max_user_namespaces=15000",
    ),
)
CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")


def strongest_mechanism(
    settings: SandboxSettings, interpreter: Interpreter, weakest: Isolation, hidden: Sequence[Path]
) -> Mechanism:
    reasons = []
    for isolation in STRONGEST_FIRST:
        try:
            return try_mechanism(isolation, settings, interpreter, hidden)
        except SetupError as error:
            reasons.append(f"{TITLES[isolation]} does not work here. {error}")
        if isolation == weakest:
            break
    raise SetupError("\n".join(reasons))


def try_mechanism(
    isolation: Isolation,
    settings: SandboxSettings,
    interpreter: Interpreter,
    hidden: Sequence[Path] = (),
) -> Mechanism:
    """Run an empty program under it. Raises SetupError with the remedy if that fails."""
    try:
        mechanism = STRONGEST_FIRST[isolation](settings, hidden)
        trial = mechanism.start(Launch(interpreter, PROGRAMS / "__init__.py"))
        with contextlib.closing(trial):
            _, errors = trial.probe.process.communicate(timeout=LONGEST_TRIAL)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"It could not be started: {error}.") from error
    if status := trial.probe.process.returncode:
        lines = errors.decode(errors="replace").strip().splitlines() or [f"exit status {status}"]
        remedy = _bubblewrap_remedy(lines[-1]) if isolation == "full" else ""
        raise SetupError(f"It failed with: {lines[-1]}\n{remedy}".strip())
    return mechanism


def _bubblewrap_remedy(complaint: str) -> str:
    if "Unknown option" in complaint:
        return "Install bubblewrap 0.8 or later."
    if any(Path(mark).exists() for mark in CONTAINER_MARKS):
        return (
            "Run the container as a user other than root, with --security-opt for each of "
            "seccomp=unconfined, apparmor=unconfined and systempaths=unconfined. "
            "Never use --privileged."
        )
    for setting, blocking, remedy in KERNEL_REMEDIES:
        with contextlib.suppress(OSError):
            if Path(setting).read_text().strip() == blocking:
                return remedy
    return "It needs bubblewrap 0.8 or later and a kernel that lets users create user namespaces."
