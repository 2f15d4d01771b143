"""Speaks the probe's protocol without torch, whose import would cost each test three seconds."""

import base64
import json
import os
import runpy
import signal
import sys
from pathlib import Path

job_pipe, trace_pipe = map(int, sys.argv[1:3])


def leave(number, frame):
    os.write(trace_pipe, b"asked to stop\n")
    os._exit(1)


signal.signal(signal.SIGUSR1, leave)
with open(job_pipe) as pipe:
    job = json.load(pipe)
for name, data in job["files"].items():
    Path(name).write_bytes(base64.b64decode(data))
given = {"TRACE": trace_pipe, "WARM": "--warm" in sys.argv}
runpy.run_path(job["entry"], given, "__main__")
