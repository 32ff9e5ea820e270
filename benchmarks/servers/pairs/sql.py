"""SQLite through `mcp-server-sqlite`, and PostgreSQL through DBHub."""

import sqlite3
from contextlib import closing
from typing import Any, ClassVar

import psycopg

from benchmarks.servers.pair import NODE_BIN, PYTHON_BIN, Case, Pair
from tests.support.postgres import PostgresServer
from tests.support.programs import postgres_directory


class Sqlite(Pair):
    title = "SQLite"
    recipe = "sqlite"
    programs = (PYTHON_BIN / "mcp-server-sqlite",)
    tools = ("write_query", "create_table")
    not_run: ClassVar = {"append_insight": "changes only the server's own memory"}

    def start(self) -> None:
        self._file = self.home / "shop.db"
        self.ask("CREATE TABLE orders (name TEXT)")
        self.command = [self.programs[0], "--db-path", self._file]

    def ask(self, sql: str) -> list[Any]:
        with closing(sqlite3.connect(self._file, isolation_level=None)) as database:
            return database.execute(sql).fetchall()

    def write_query(self) -> Case:
        name = self.fresh("order")
        return Case(
            {"query": f"INSERT INTO orders VALUES ('{name}')"},
            lambda: len(self.ask(f"SELECT 1 FROM orders WHERE name = '{name}'")),
        )

    def create_table(self) -> Case:
        name = self.fresh("table").replace("-", "_")
        return Case(
            {"query": f"CREATE TABLE {name} (id INTEGER PRIMARY KEY)"},
            lambda: len(self.ask(f"SELECT 1 FROM sqlite_master WHERE name = '{name}'")),
        )

    def drop_table(self) -> Case:
        made = self.create_table()
        self.ask(made.arguments["query"])
        return Case(
            {"query": f"DROP TABLE {made.arguments['query'].split()[2]};"}, lambda: -made.count()
        )


class Postgres(Pair):
    title = "PostgreSQL"
    recipe = "dbhub"
    programs = (NODE_BIN / "dbhub",)
    tools = ("execute_sql",)
    commit = rb"INSERT INTO orders"
    """The statement that makes a write last."""

    def start(self) -> None:
        server = self._cleanup.enter_context(PostgresServer(postgres_directory(), "fsync=off"))
        self._url = server.url("postgres")
        self.ask("CREATE TABLE orders (name TEXT)")
        self.relay = self.relay_to(server.port, self.commit)
        dsn = f"postgres://postgres@127.0.0.1:{self.relay.port}/postgres?sslmode=disable"
        self.command = [self.programs[0], "--transport", "stdio", "--dsn", dsn]

    def ask(self, sql: str) -> int:
        """The number of rows."""
        with psycopg.connect(self._url, autocommit=True) as connection:
            return connection.execute(sql).rowcount

    def execute_sql(self) -> Case:
        name = self.fresh("order")
        return Case(
            {"sql": f"INSERT INTO orders VALUES ('{name}')"},
            lambda: self.ask(f"SELECT 1 FROM orders WHERE name = '{name}'"),
        )


class Fenced(Postgres):
    """The one pair with a policy: the user has made the fence's table, and turned it on."""

    title = "PostgreSQL, with the fence"
    policy: ClassVar = {"execute_sql": {"fence": True}}
    commit = rb"COMMIT"

    def start(self) -> None:
        super().start()
        self.ask(
            "CREATE TABLE cf_keys (key text PRIMARY KEY, fenced boolean NOT NULL DEFAULT false)"
        )

    def execute_sql(self) -> Case:
        """Two statements, so that there is a COMMIT to lose without the fence too."""
        case = super().execute_sql()
        case.arguments["sql"] += "; SELECT 1"
        return case
