"""Two real gateways on one PostgreSQL, and a proxy that loses a commit's acknowledgement."""

import asyncio
import contextlib
from urllib.parse import urlsplit

import aiohttp
import psycopg

from counterfoil.ledger.opening import open_ledger
from tests.support.gateway import (
    COUNTERFOIL,
    DEADLINE_SECONDS,
    MODERN,
    running_gateway,
    write_config,
)
from tests.support.gateway_http import HttpCaller


async def until(probe):
    async with asyncio.timeout(DEADLINE_SECONDS):
        while not (found := await probe()):
            await asyncio.sleep(0.02)
    return found


class Cluster:
    """The node `first` reaches the database through `proxy`, and `second` directly."""

    def __init__(self, desk, url, title):
        self.desk, self.url, self.title = desk, url, title

    async def start(self, stack, directory):
        desk = self.desk
        config = write_config(
            directory / "mcp.json", {"desk": desk.entry}, servers={"desk": desk.policy}
        )
        self.proxy = await stack.enter_async_context(CommitCutter(self.url))
        self.processes = [
            await stack.enter_async_context(running_gateway(config, url, "--http", "127.0.0.1:0"))
            for url in (self.proxy.url, self.url)
        ]
        http = await stack.enter_async_context(aiohttp.ClientSession())
        self.first, self.second = [
            HttpCaller(http, await each.url(), MODERN) for each in self.processes
        ]
        self.ledger = await open_ledger(self.url, create=False)
        stack.push_async_callback(self.ledger.close)
        stack.callback(desk.barriers.release_all)

    def create(self, caller, tool="create_plain_ticket", key=None):
        meta = {"_meta": {"counterfoil/key": key}} if key else {}
        return asyncio.create_task(caller.call(tool, {"title": self.title}, **meta))

    async def held(self, point, caller, tool="create_plain_ticket", key=None, **hold):
        """A call that the desk holds at `point`, and the barrier that lets it go."""
        barrier = self.desk.hold(point, self.title, **hold)
        call = self.create(caller, tool, key)
        await barrier.wait_async()
        return call, barrier

    async def recorded(self, fact):
        """The history of the first operation, once it has this fact."""

        async def probe():
            histories = await self.ledger.histories("", 1)
            return [each for each in histories if fact in [e.kind for e in each.evidence]]

        return (await until(probe))[0]

    async def desk_saw(self, field):
        async def probe():
            return getattr(self.desk.arrivals(self.title)[0], field)

        return await until(probe)

    def counts(self):
        """How many creates reached the desk, and how many tickets it has."""
        return len(self.desk.arrivals(self.title)), len(self.desk.tickets(self.title))

    def end_lease(self, owner):
        with psycopg.connect(self.url, autocommit=True) as db:
            db.execute("UPDATE counterfoil.owners SET lease_ends = now() WHERE id = %s", [owner])

    async def command(self, *arguments):
        process = await asyncio.create_subprocess_exec(
            *COUNTERFOIL, *arguments, "--ledger", self.url, stdout=asyncio.subprocess.PIPE
        )
        output, _ = await process.communicate()
        assert process.returncode == 0, output


class CommitCutter:
    """Once `armed`, lets the next commit land and cuts the connection before its answer."""

    _COMMIT = b"expected_sequence"
    _READY_AND_IDLE = b"Z\0\0\0\x05I"

    def __init__(self, url):
        self._target = urlsplit(url)
        self.armed = False
        self.cuts = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{port}{self._target.path}?sslmode=disable"
        return self

    async def __aexit__(self, *error):
        self._server.close()

    async def _serve(self, from_node, to_node):
        with contextlib.closing(to_node), contextlib.suppress(OSError):
            from_db, to_db = await asyncio.open_connection("127.0.0.1", self._target.port)
            doomed = asyncio.Event()
            requests = asyncio.create_task(self._pass_requests(from_node, to_db, doomed))
            try:
                withheld = b""
                while data := await from_db.read(65536):
                    if not doomed.is_set():
                        to_node.write(data)
                    elif (withheld := withheld + data).endswith(self._READY_AND_IDLE):
                        self.cuts += 1
                        return
            finally:
                requests.cancel()

    async def _pass_requests(self, from_node, to_db, doomed):
        with contextlib.closing(to_db), contextlib.suppress(OSError):
            while data := await from_node.read(65536):
                if self.armed and self._COMMIT in data:
                    self.armed = False
                    doomed.set()
                to_db.write(data)
