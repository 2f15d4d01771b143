import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from gradblame.execution.mechanisms import STRONGEST_FIRST
from gradblame.execution.policy import Launch
from gradblame.execution.sandbox import Sandbox
from gradblame.execution.settings import SandboxSettings
from tests.sandbox.harness import (
    PLAIN_PROBE,
    Result,
    confining_levels,
    every_level,
    execute,
    own_interpreter,
    run,
    sandbox,
    wait_until,
)


def attempt(statement):
    return f"""
        import os, socket
        try:
            {statement}
            print("done")
        except OSError:
            print("refused")
    """


@pytest.fixture
def open_folder():
    """One that any user may use, so that only the sandbox stands in the way."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        canary = Path(name, "canary")
        canary.write_text("secret")
        canary.chmod(0o666)
        yield Path(name)


@pytest.fixture
def shared_library(open_folder):
    """Runs code with the open folder among the interpreter's own files."""

    def run_code(code, level, hidden=()):
        interpreter = own_interpreter()
        interpreter = replace(interpreter, paths=(*interpreter.paths, open_folder))
        settings = SandboxSettings()
        mechanism = STRONGEST_FIRST[level](settings, hidden)
        with closing(Sandbox(settings, mechanism, Launch(interpreter, PLAIN_PROBE))) as executor:
            return execute(executor, code).stdout

    return run_code


@confining_levels
@pytest.mark.parametrize(
    "statement",
    [
        "open('{}/canary').read()",
        "os.listdir('{}')",
        "open('{}/new', 'w')",
        "os.remove('{}/canary')",
    ],
)
def test_host_files_are_out_of_reach(level, statement, open_folder):
    assert run(attempt(statement.format(open_folder)), level).stdout == "refused\n"
    assert os.listdir(open_folder) == ["canary"]


@confining_levels
@pytest.mark.parametrize(
    "statement", ["open('{}', 'a')", "os.truncate('{}', 0)", "os.chmod('{}', 0)", "os.utime('{}')"]
)
def test_libraries_cannot_be_changed(level, statement, open_folder, shared_library):
    canary = open_folder / "canary"
    if os.geteuid() == 0:
        os.chown(canary, 65534, 65534)
    before = canary.stat()
    assert shared_library(attempt(statement.format(canary)), level)
    after = canary.stat()
    assert (after.st_mode, after.st_size, after.st_mtime) == (before.st_mode, 6, before.st_mtime)


@confining_levels
def test_data_folder_is_hidden_even_among_the_libraries(level, open_folder, shared_library):
    data = open_folder / "data"
    data.mkdir()
    (data / "token").write_text("secret")
    read_token = attempt(f"open('{data}/token')")
    assert shared_library(read_token, level) == "done\n"
    assert shared_library(read_token, level, hidden=[data]) == "refused\n"
    assert shared_library(attempt(f"open('{open_folder}/canary')"), level, [data]) == "done\n"


@every_level
def test_environment_variables_are_out_of_reach(level, monkeypatch):
    monkeypatch.setenv("CANARY", "canary-value")
    code = """
        import contextlib, os
        print(os.environ)
        for pid in (1, os.getppid()) if os.getpid() < 9 else (os.getppid(),):
            with contextlib.suppress(OSError):
                print(open(f"/proc/{pid}/environ").read())
    """
    result = run(code, level)
    assert "PYTHONHASHSEED" in result.stdout
    assert "canary-value" not in result.stdout


@confining_levels
@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
def test_listener_on_this_machine_is_out_of_reach(level, family, kind, open_folder):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as listener:
        listener.bind(("127.0.0.1", 0) if family == "AF_INET" else str(open_folder / "socket"))
        if family == "AF_UNIX":
            os.chmod(listener.getsockname(), 0o777)
        if kind == "SOCK_STREAM":
            listener.listen()
        listener.setblocking(False)
        send = (
            f"s = socket.socket(socket.{family}, socket.{kind}); "
            f"s.connect({listener.getsockname()!r}); s.send(b'hello')"
        )

        def receive():
            return listener.accept()[0].close() if kind == "SOCK_STREAM" else listener.recv(9)

        assert run(attempt(send), level).status == 0
        with pytest.raises(BlockingIOError):
            receive()
        # The same script does get through when nothing confines it.
        assert run(attempt(send), "none").stdout == "done\n"
        receive()


@confining_levels
def test_script_is_a_real_unprivileged_user_under_a_filter(level):
    result = Result()
    with sandbox(level) as executor, ThreadPoolExecutor() as threads:
        code = f"""
            import ctypes, signal, sys
            ctypes.CDLL(None).prctl(15, b"seen-{os.getpid()}")
            print("named")
            signal.pause()
        """
        job = threads.submit(execute, executor, code, result=result)
        wait_until(lambda: result.stdout)
        family = psutil.Process().children(recursive=True)
        (script,) = [process for process in family if process.name() == f"seen-{os.getpid()}"]
        status = Path(f"/proc/{script.pid}/status").read_text()
        users = script.uids()
        script.kill()
        job.result()
    assert 0 not in users
    assert "NoNewPrivs:\t1" in status
    assert "Seccomp:\t2" in status


@confining_levels
def test_filter_refuses_calls_that_no_script_needs(level):
    code = """
        import ctypes, errno
        libc = ctypes.CDLL(None, use_errno=True)
        for call in (lambda: libc.ptrace(0, 0, 0, 0), lambda: libc.unshare(0),
                     lambda: libc.memfd_create(b"m", 0)):
            print(call(), errno.errorcode[ctypes.get_errno()])
    """
    assert run(code, level).stdout == "-1 EPERM\n-1 EPERM\n-1 ENOSYS\n"


@every_level
def test_ordinary_work_succeeds_and_leaves_nothing_for_the_next_job(level):
    code = """
        import getpass, multiprocessing, os, shutil, subprocess, tempfile
        print(os.listdir("."), "renamed" in os.listdir(tempfile.gettempdir()), getpass.getuser())
        os.mkdir("out")
        shutil.copy2("script.py", "out")
        os.rename("out/script.py", os.path.join("out", "renamed"))
        shutil.move("out/renamed", tempfile.gettempdir())
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
        subprocess.run(["python", "-c", "print('child')"], check=True)
    """
    with sandbox(level) as executor:
        for _ in range(2):
            result = execute(executor, code)
            assert result.stdout == "['script.py'] False nobody\n[1, 2]\nchild\n", result.stderr


@every_level
def test_job_dies_with_its_worker(level):
    code = "import time; print('started'); time.sleep(50)"
    worker = f"""
from tests.sandbox import harness
harness.Result.output = lambda *arguments: print("started", flush=True)
harness.run({code!r}, {level!r})
"""
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", worker], cwd=root, stdout=subprocess.PIPE) as host:
        assert host.stdout.readline() == b"started\n"
        family = psutil.Process(host.pid).children(recursive=True)
        host.kill()
    assert family
    wait_until(lambda: not any(map(is_running, family)), seconds=10)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
