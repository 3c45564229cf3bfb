"""A real PostgreSQL on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.server import wait_for


class PostgreSQL:
    def __init__(self):
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
        if self.programs is None:
            pytest.skip("PostgreSQL is not installed")
        # It refuses to run as root, and no other account can enter pytest's folders.
        account = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
        self._folder, self._made = tempfile.mkdtemp(prefix="skyplan-postgresql-"), 0
        if account:
            shutil.chown(self._folder, "nobody")
        quiet = {"cwd": "/", "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **account}
        flags = ["-U", "skyplan", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self.programs / "initdb", *flags, self._folder], check=True, **quiet)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        flags = ["-D", self._folder, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        self._process = subprocess.Popen([self.programs / "postgres", *flags], **quiet)
        self._url = f"postgresql://skyplan@127.0.0.1:{port}"
        ready = [self.programs / "pg_isready", "-q", "-d", f"{self._url}/postgres"]
        wait_for(lambda: subprocess.run(ready).returncode == 0)

    def new_database(self):
        self._made += 1
        with psycopg.connect(f"{self._url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE test{self._made}")
        return f"{self._url}/test{self._made}"

    def close(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()
        shutil.rmtree(self._folder)
