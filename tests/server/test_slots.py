"""Reruns and trials of fixes make way for other runs' first executions."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gradblame.server.slots import Slots


class Execution:
    def __init__(self, pool, slots, name, first):
        self.started, self.done, self.cancel = (threading.Event() for _ in range(3))
        self.future = pool.submit(self._hold, slots, name, first)

    def _hold(self, slots, name, first):
        with slots.hold(name, first=first, cancel=self.cancel) as granted:
            if granted:
                self.started.set()
                self.done.wait(30)
            return granted

    def waits(self):
        return not self.started.wait(0.2)

    def runs(self):
        return self.started.wait(30)


@pytest.fixture
def start():
    executions = []
    with ThreadPoolExecutor(8) as pool:

        def start(slots, name, *, first):
            executions.append(Execution(pool, slots, name, first))
            return executions[-1]

        yield start
        for execution in executions:
            execution.cancel.set()
            execution.done.set()


def test_a_first_execution_waits_for_one_trial_at_most(start):
    slots = Slots(1)
    trial = start(slots, "a", first=False)
    assert trial.runs()
    next_trial = start(slots, "b", first=False)
    slots.expect("c")
    first = start(slots, "c", first=True)
    assert first.waits()
    trial.done.set()
    assert first.runs() and next_trial.waits()
    first.done.set()
    assert next_trial.runs()


def test_no_trial_starts_while_runs_are_queued(start):
    slots = Slots(1)
    slots.set_backlog(True)
    trial = start(slots, "a", first=False)
    assert trial.waits()
    slots.set_backlog(False)
    assert trial.runs()


def test_trials_leave_one_of_several_slots_free(start):
    slots = Slots(2)
    assert start(slots, "a", first=False).runs()
    waiting = start(slots, "b", first=False)
    assert waiting.waits()
    assert start(slots, "c", first=True).runs()
    waiting.cancel.set()
    assert waiting.future.result(30) is False
