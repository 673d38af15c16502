"""A real PostgreSQL server in a temporary folder."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.server import free_port


def programs():
    """The folder that holds initdb, or None. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Postgres:
    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="barcast-postgres-")), free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._numbers = itertools.count()

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", self.folder, *arguments]
        subprocess.run(command, user=self._user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -k {self.folder} -c listen_addresses=127.0.0.1 -c max_connections=200"
        self._run("pg_ctl", "start", "--wait", "-l", self.folder / "log", "-o", options)

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "--wait", "-m", mode)

    def new_database(self):
        """The URL of an empty database."""
        server, name = f"postgresql://barcast@127.0.0.1:{self.port}", f"test{next(self._numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def __enter__(self):
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "barcast", "-A", "trust", "-E", "SQL_ASCII", "--locale=C", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)
