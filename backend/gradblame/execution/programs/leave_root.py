"""Runs a command as a user with no privileges: `python -I -S leave_root.py PLAN COMMAND...`.

That user may need paths beneath a private folder such as /root. The JSON plan's `staged` maps a
name in /tmp to each such path, and they are bound there in a mount namespace of the command's own.
"""

import ctypes
import json
import os
import sys

CLONE_NEWNS = 0x20000
MS_BIND, MS_REC, MS_SLAVE = 0x1000, 0x4000, 0x80000

libc = ctypes.CDLL(None, use_errno=True)


def mount(source: str, target: str, kind: str, flags: int) -> None:
    if libc.mount(source.encode(), target.encode(), kind.encode(), ctypes.c_ulong(flags), None):
        sys.exit(f"cannot mount {target}: {os.strerror(ctypes.get_errno())}")


def stage(staged: dict[str, str]) -> None:
    if libc.unshare(CLONE_NEWNS):
        sys.exit("root can make no mount namespace here, and gradblame lies in a private folder")
    mount("none", "/", "", MS_REC | MS_SLAVE)
    # Opened first, because some may lie beneath /tmp.
    sources = {target: os.open(source, os.O_PATH) for target, source in staged.items()}
    mount("staging", "/tmp", "tmpfs", 0)
    for target, descriptor in sources.items():
        source = f"/proc/self/fd/{descriptor}"
        if os.path.isdir(source):
            os.mkdir(target)
        else:
            os.mknod(target)
        mount(source, target, "", MS_BIND | MS_REC)


if __name__ == "__main__":
    plan = json.loads(sys.argv[1])
    if plan["staged"]:
        stage(plan["staged"])
    os.setgroups([])
    os.setgid(plan["user"])
    os.setuid(plan["user"])
    os.execve(sys.argv[2], sys.argv[2:], {})
