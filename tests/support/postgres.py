"""A private PostgreSQL server on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg


def sql(url, statement, *values):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else None


class PostgresServer:
    def __init__(self, programs, *settings):
        self._settings = "".join(f" -c {setting}" for setting in settings)
        self._programs = programs
        self._reused = None
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        self._home = Path(tempfile.mkdtemp(prefix="counterfoil-postgres-"))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]

    def __enter__(self):
        if self._user:
            shutil.chown(self._home, self._user)
        self._run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self._home)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        options += self._settings
        self._run("pg_ctl", "start", "--wait", "-l", str(self._home / "log"), "-o", options)

    def stop(self):
        """Stop as a crash would: no checkpoint, and every connection cut."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def emptied_database(self):
        """The same database each time, which is much quicker than making one."""
        self._reused = self._reused or self.new_database()
        with psycopg.connect(self._reused, autocommit=True) as connection:
            connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE datname = current_database() AND pid <> pg_backend_pid();"
                "DROP SCHEMA IF EXISTS counterfoil, public CASCADE; CREATE SCHEMA public"
            )
        return self._reused

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._home / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._home, check=True, capture_output=True)
