"""A probe in the test's own process."""

import contextlib
import os
from pathlib import Path

from gradblame.diagnosis.trace import Trace as CollectedTrace
from gradblame.probe.files import Files
from gradblame.probe.probe import Probe
from gradblame.probe.selftest import check_torch
from gradblame.probe.trace import Trace

HERE = Path(__file__).parent


@contextlib.contextmanager
def watching():
    """Yields the probe and its trace. This folder counts as the user's."""
    trace = CollectedTrace()
    probe = Probe(Trace(trace.feed, Files(os.fspath(HERE))), {}, check_torch())
    try:
        yield probe, trace
    finally:
        probe.remove()
    assert trace.damage is None
    assert [notice.message for notice in trace.notices if notice.code == "probe_fault"] == []
