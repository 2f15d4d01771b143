import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gradblame.execution import pool
from gradblame.execution.startup import startup_variables
from gradblame.intake.project import Project
from tests.sandbox.harness import Result, every_level, execute, sandbox, wait_until


@every_level
def test_warm_sandbox_is_used_once_and_replaced(level):
    code = "import os; print(WARM, os.listdir('.')); open('left', 'w')"
    with sandbox(level, warm=1) as executor:
        for _ in range(2):
            wait_until(executor.pool.ready)
            assert execute(executor, code).stdout == "True ['script.py']\n"


def test_later_executions_leave_one_for_the_next_run(monkeypatch):
    monkeypatch.setattr(pool, "CORES", 1)
    with sandbox(warm=2) as executor:
        wait_until(lambda: executor.pool.ready() == 2)
        with executor.pool.giving_way():
            later = [execute(executor, "print(WARM)", first=False).stdout for _ in range(2)]
            assert later == ["True\n", "False\n"]
            assert execute(executor, "print(WARM)").stdout == "True\n"


def test_refill_waits_for_the_job_that_needs_the_cores(monkeypatch):
    monkeypatch.setattr(pool, "CORES", 1)
    result, cancel = Result(), threading.Event()
    with sandbox(warm=1) as executor, ThreadPoolExecutor() as threads:
        wait_until(executor.pool.ready)
        code = "import time; print('started'); time.sleep(50)"
        threads.submit(execute, executor, code, result=result, cancel=cancel)
        wait_until(lambda: result.stdout)
        time.sleep(1)
        ready_meanwhile = executor.pool.ready()
        cancel.set()
        wait_until(executor.pool.ready)
    assert ready_meanwhile == 0


def test_sandbox_that_dies_waiting_is_replaced_and_the_rest_end_on_closing():
    before = set(psutil.Process().children())
    with sandbox(warm=1) as executor:
        wait_until(executor.pool.ready)
        (waiting,) = set(psutil.Process().children()) - before
        waiting.kill()
        wait_until(lambda: not waiting.is_running() and executor.pool.ready())
        assert execute(executor, "print(WARM)").stdout == "True\n"
        wait_until(executor.pool.ready)
    assert set(psutil.Process().children()) <= before


def test_variable_read_at_start_makes_a_cold_start():
    code = "print(WARM, b'MKL_NUM_THREADS=1' in open('/proc/self/environ', 'rb').read())"
    with sandbox(warm=1) as executor:
        wait_until(executor.pool.ready)
        assert (
            execute(executor, code, environment={"MKL_NUM_THREADS": "1"}).stdout == "False True\n"
        )


@pytest.mark.parametrize(
    ("code", "environment", "expected"),
    [
        ("import torch", {"KERAS_BACKEND": "torch"}, None),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '0'", {}, None),
        ("import torch", {"OMP_NUM_THREADS": "1", "EPOCHS": "2"}, {"OMP_NUM_THREADS": "1"}),
        ("os.environ['OMP_NUM_THREADS'] = '1'\nimport torch", {}, {"OMP_NUM_THREADS": "1"}),
        ("import torch.nn\nos.environ['OMP_NUM_THREADS'] = '1'", {}, {}),
        ("os.environ['OMP_NUM_THREADS'] = str(n)", {}, {}),
        ("environ.update({'KMP_A': '1'}, MKL_B='2')", {}, {"KMP_A": "1", "MKL_B": "2"}),
        ("os.environ.setdefault('TORCH_LOGS', 'a')", {"TORCH_LOGS": "b"}, {"TORCH_LOGS": "b"}),
        ("os.environ['PYTHONHASHSEED'] = '3'", {}, {}),
    ],
)
def test_variables_needed_before_torch_loads(code, environment, expected):
    project = Project(entry="a.py", files={"a.py": code.encode()}, environment=environment)
    assert startup_variables(project) == expected
