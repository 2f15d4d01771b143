"""A throwaway PostgreSQL on a free loopback port."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

MEMORY = Path("/dev/shm")


def _programs():
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    assert found, "These tests need PostgreSQL's initdb and pg_ctl. scripts/test installs them."
    return found[-1].resolve().parent


class Postgres:
    def __init__(self, *, on_disk=False):
        # Deleting thousands of synced files can take longer than the tests that made them.
        in_memory = not on_disk and MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 2**30
        parent = MEMORY if in_memory else None
        # Not under pytest's folder, which only its owner may enter: PostgreSQL refuses to be root.
        self._folder = Path(tempfile.mkdtemp(prefix="gradblame-postgres-", dir=parent))
        self._user = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        password = secrets.token_hex(16)
        (self._folder / "password").write_text(password)
        self._address = f"postgresql://gradblame:{password}@127.0.0.1:{self._port}"
        options = "--username=gradblame --pwfile=password --auth=scram-sha-256 --no-sync"
        self._call("initdb", *options.split(), "--encoding=UTF8", "--locale=C.UTF-8")
        self.start()

    def _call(self, program, *arguments):
        command = [_programs() / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, **self._user)
        assert done.returncode == 0, done.stderr.decode()

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -c unix_socket_directories=''"
        self._call("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def crash(self):
        self._call("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(f"{self._address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._address}/{name}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)
