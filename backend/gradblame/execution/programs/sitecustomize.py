"""Lets DataLoader workers hand tensors over in the reduced sandbox, which allows no sockets.

multiprocessing sends a file descriptor through a Unix socket. Here the receiver opens it through
/proc instead, and then deletes a marker file to tell the sender that it may close its copy.
"""

import fcntl
import os
import tempfile
import threading
from multiprocessing import resource_sharer

_offered: dict[str, int] = {}
_lock = threading.Lock()


class DescriptorThroughProc:
    def __init__(self, descriptor: int) -> None:
        marker_file, self._marker = tempfile.mkstemp(prefix="descriptor-")
        os.close(marker_file)
        with _lock:
            for marker in [marker for marker in _offered if not os.path.exists(marker)]:
                os.close(_offered.pop(marker))
            _offered[self._marker] = os.dup(descriptor)
            self._path = f"/proc/{os.getpid()}/fd/{_offered[self._marker]}"
        self._flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE

    def detach(self) -> int:
        try:
            return os.open(self._path, self._flags)
        finally:
            os.unlink(self._marker)


if __name__ == "sitecustomize":
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
    resource_sharer.DupFd = DescriptorThroughProc  # type: ignore[assignment, misc]
