"""The ticket desk as a test sees it: start it, hold it, and count what it really did."""

import copy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from counterfoil.destination import Keys
from counterfoil.operations.policy import ADVERTISED_POLICY
from counterfoil.testing.barriers import Barrier, Barriers
from counterfoil.testing.closing import Closing
from counterfoil.testing.journal import KitError, KitEvent, open_database

KEYS = Keys("create_ticket")
POLICY = {"tools": {"create_ticket": KEYS.advertise("find_ticket")[ADVERTISED_POLICY]}}

SCHEMA = """
CREATE TABLE IF NOT EXISTS tickets (id INTEGER PRIMARY KEY, title TEXT NOT NULL, key TEXT);
CREATE TABLE IF NOT EXISTS outages (tool TEXT PRIMARY KEY);
"""


@dataclass(frozen=True)
class Ticket:
    id: int
    title: str
    key: str | None


@dataclass(frozen=True)
class Arrival:
    """A create that reached the desk, whatever became of it."""

    tool: str
    title: str
    key: str | None
    request_id: str | int
    protocol_version: str
    trace_id: str | None
    ticket: int | None
    """The ticket that this very arrival committed."""
    cancelled_at: str | None
    """Where the desk saw it cancelled: `before_commit` or `after_commit`."""
    ended: Literal["finished", "stopped", "refused"] | None
    """None while its worker runs, or if the desk was killed under it."""


class TicketDesk(Closing):
    """An MCP server whose state is in `directory`. Any number of its processes may share that."""

    def __init__(self, directory: str | Path) -> None:
        self.barriers = Barriers(directory)
        self.directory = self.barriers.directory
        self.process: subprocess.Popen[str] | None = None
        """The HTTP server, once `serve` has started it."""
        self._url = ""
        self._db = open_database(self.directory / "desk.db", SCHEMA)

    @property
    def command(self) -> list[str]:
        """Runs the desk on stdio."""
        return [sys.executable, "-Pm", "counterfoil.testing.desk_server", str(self.directory)]

    @property
    def entry(self) -> dict[str, Any]:
        """The desk in `mcpServers`: by URL once `serve` was called, and else on stdio."""
        if self._url:
            return {"type": "http", "url": self._url}
        return {"command": self.command[0], "args": self.command[1:]}

    @property
    def policy(self) -> dict[str, Any]:
        """The server policy that gives `create_ticket` its key and its fencing lookup."""
        return copy.deepcopy(POLICY)

    def serve(self) -> str:
        """Serve HTTP on loopback and return the URL. A desk that was killed gets its port back."""
        if self.process is None or self.process.poll() is not None:
            self._end_process()
            port = self._url.rpartition(":")[2].removesuffix("/mcp") or "0"
            pipe = subprocess.PIPE
            command = [*self.command, "--http", port]
            # It ends with its stdin, so it need not see the terminal's Ctrl-C.
            self.process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, text=True, start_new_session=True
            )
            self._url = self.process.stdout.readline().strip() if self.process.stdout else ""
            if not self._url:
                raise KitError("The ticket desk did not start. Its error is on stderr.")
        return self._url

    def hold(
        self,
        point: Literal["before_commit", "after_commit"],
        title: str | None = None,
        *,
        ignore_cancel: bool = False,
    ) -> Barrier:
        """Hold the next create, or the next with this title.

        With `ignore_cancel` it outlasts a cancellation or its client's death, and goes on when it
        is released, as work that was handed to another system does.
        """
        if point not in ("before_commit", "after_commit"):
            raise ValueError(f"The desk holds at before_commit or after_commit, not {point!r}.")
        return self.barriers.arm(point, title, ignores_cancel=ignore_cancel)

    def switch_lookup(self, *, on: bool) -> None:
        """While it is off, both lookups answer with an error."""
        off = "INSERT OR IGNORE INTO outages VALUES ('lookup')"
        self._db.execute("DELETE FROM outages" if on else off)

    def tickets(self, title: str | None = None) -> list[Ticket]:
        sql = "SELECT id, title, key FROM tickets WHERE title = coalesce(?, title) ORDER BY id"
        return [Ticket(*row) for row in self._db.execute(sql, (title,)).fetchall()]

    def empty(self) -> None:
        """Remove the tickets, so that the next is number 1 again."""
        self._db.execute("DELETE FROM tickets")

    def arrivals(self, title: str | None = None) -> list[Arrival]:
        """Every create that came, in order, with repeats and refusals."""
        fields: dict[int, dict[str, Any]] = {}
        for event in self._events():
            if event.kind == "arrived":
                fields[event.sequence] = dict.fromkeys(("ticket", "cancelled_at", "ended"))
            if (own := fields.get(event.data.get("arrival", event.sequence))) is not None:
                own.update({k: v for k, v in event.data.items() if k in Arrival.__annotations__})
        return [Arrival(**own) for own in fields.values() if title in (None, own["title"])]

    def lookups(self) -> list[dict[str, Any]]:
        """Each lookup's `tool`, `key` and `answer`: `found`, `absent`, `fenced` or `down`."""
        return [event.data for event in self._events() if event.kind == "lookup"]

    def close(self) -> None:
        self._end_process()
        self.barriers.close()
        self._db.close()

    def _events(self) -> list[KitEvent]:
        return [event for event in self.barriers.journal.events() if event.place == "server"]

    def _end_process(self) -> None:
        if self.process is not None:
            with self.process:
                self.process.kill()
