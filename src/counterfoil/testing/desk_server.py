"""The ticket desk's process: an MCP server on the official SDK, with its keys in `destination`.

Transactions run on the event loop, so a cancellation falls before a commit or after it.
"""

import argparse
import asyncio
import os
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from typing_extensions import TypedDict

from counterfoil.background import Background
from counterfoil.destination import DestinationError, Finding
from counterfoil.testing.barriers import Barriers
from counterfoil.testing.desk import KEYS, SCHEMA
from counterfoil.testing.journal import open_database, trace_id_of


class Created(TypedDict):
    ticket: int
    title: str


@dataclass
class Job:
    """One create in progress."""

    arrival: int
    title: str
    key: str | None
    trace_id: str | None
    point: str = "before_commit"
    ignores_cancel: bool = False


class Clerk:
    """Does the desk's work, and writes each step in the journal."""

    def __init__(self, directory: Path) -> None:
        self._barriers = Barriers(directory)
        self._db = open_database(directory / "desk.db", SCHEMA)
        self._workers = Background(quiet=True)
        KEYS.create_table(self._db)

    async def create(self, tool: str, title: str, key: str | None, ctx: Context) -> Created:
        request = ctx.request_context
        trace_id = trace_id_of((request.params or {}).get("_meta"))
        arrival = self._barriers.journal.add(
            "server",
            "arrived",
            tool=tool,
            title=title,
            key=key,
            request_id=request.request_id,
            protocol_version=request.protocol_version,
            trace_id=trace_id,
        )
        job = Job(arrival, title, key, trace_id)
        worker = self._workers.start(self._work(job))
        worker.add_done_callback(lambda _: self._ended(job, worker))
        try:
            return await asyncio.shield(worker)
        except asyncio.CancelledError:
            self._note(job, "cancelled", cancelled_at=job.point)
            if not job.ignores_cancel:
                worker.cancel()
            raise

    def look_up(self, tool: str, ask: Callable[[Any, str], Finding], key: str) -> Finding:
        note = self._barriers.journal.add
        if self._db.execute("SELECT 1 FROM outages").fetchall():
            note("server", "lookup", tool=tool, key=key, answer="down")
            raise ToolError("The lookup is down.")
        try:
            finding = ask(self._db, key)
        except DestinationError as error:
            raise ToolError(str(error)) from error
        answer = "found" if finding["found"] else "fenced" if finding["fenced"] else "absent"
        note("server", "lookup", tool=tool, key=key, answer=answer)
        return finding

    async def finish(self) -> None:
        """Wait for the work that outlived its client."""
        await self._workers.wait()

    async def _work(self, job: Job) -> Created:
        await self._pass(job)
        inserted: list[int] = []

        def insert() -> Created:
            sql = "INSERT INTO tickets (title, key) VALUES (?, ?) RETURNING id"
            inserted.extend(self._db.execute(sql, (job.title, job.key)).fetchall()[0])
            return Created(ticket=inserted[0], title=job.title)

        try:
            created = KEYS.once(self._db, job.key, job.title, insert)
        except DestinationError as error:
            raise ToolError(str(error)) from error
        if inserted:
            self._note(job, "committed", ticket=inserted[0])
        job.point = "after_commit"
        await self._pass(job)
        return created

    async def _pass(self, job: Job) -> None:
        about = {"arrival": job.arrival, "trace_id": job.trace_id}
        if passage := self._barriers.reach("server", job.point, job.title, **about):
            job.ignores_cancel = passage.ignores_cancel
            await passage.pause()

    def _ended(self, job: Job, worker: asyncio.Task[Created]) -> None:
        how = "stopped" if worker.cancelled() else "refused" if worker.exception() else "finished"
        self._note(job, "ended", ended=how)

    def _note(self, job: Job, kind: str, **data: Any) -> None:
        about = {"arrival": job.arrival, "trace_id": job.trace_id}
        self._barriers.journal.add("server", kind, **about, **data)


def build_server(clerk: Clerk) -> MCPServer:
    server = MCPServer("ticket-desk", log_level="WARNING")

    @server.tool(meta=KEYS.advertise("find_ticket"))
    async def create_ticket(title: str, ctx: Context, operation_id: str | None = None) -> Created:
        """Create a ticket. Calls with the same operation_id create it once."""
        return await clerk.create("create_ticket", title, operation_id, ctx)

    @server.tool()
    async def create_plain_ticket(title: str, ctx: Context) -> Created:
        """Create a ticket. Every call creates another."""
        return await clerk.create("create_plain_ticket", title, None, ctx)

    @server.tool(annotations=ToolAnnotations(idempotent_hint=True, destructive_hint=False))
    async def find_ticket(operation_id: str) -> Finding:
        """Find the ticket of an operation_id. If there is none, that id can never create one."""
        return clerk.look_up("find_ticket", KEYS.fence, operation_id)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def peek_ticket(operation_id: str) -> Finding:
        """Say whether an operation_id has created a ticket so far."""
        return clerk.look_up("peek_ticket", KEYS.look_up, operation_id)

    return server


async def _serve_stdio(clerk: Clerk) -> None:
    try:
        await build_server(clerk).run_stdio_async()
    finally:
        await clerk.finish()


def _serve_http(clerk: Clerk, port: int) -> None:
    import uvicorn

    def end_with_parent() -> None:
        sys.stdin.read()
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    # A crash campaign abandons a session with every gateway that it kills.
    app = build_server(clerk).streamable_http_app(max_sessions=None)
    listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    config = uvicorn.Config(
        app, log_level="critical", timeout_keep_alive=3600, timeout_graceful_shutdown=0
    )
    uvicorn.Server(config).run([listener])


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the ticket desk.")
    parser.add_argument("directory", type=Path, help="where it keeps its tickets")
    parser.add_argument("--http", type=int, metavar="PORT", help="serve HTTP until stdin closes")
    options = parser.parse_args()
    clerk = Clerk(options.directory)
    if options.http is None:
        asyncio.run(_serve_stdio(clerk))
    else:
        _serve_http(clerk, options.http)


if __name__ == "__main__":
    main()
