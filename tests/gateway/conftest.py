import asyncio
import contextlib

import aiohttp
import pytest

from counterfoil.ledger.interface import Query
from counterfoil.ledger.opening import open_ledger
from tests.support.gateway import LEGACY, running_gateway, write_config
from tests.support.gateway_http import HttpCaller
from tests.support.issuer import running_issuer
from tests.support.upstream import RawServer


class Bench:
    """Scriptable servers, and gateways in front of them that share one config and one ledger."""

    def __init__(self, directory, stack):
        self.directory = directory
        self.config = directory / "mcp.json"
        self.ledger = directory / "ledger.db"
        self.entries = {}
        self._stack = stack

    def server(self, name="desk", *, http=False, **settings):
        server = self._stack.enter_context(RawServer(self.directory / name, **settings))
        self.entries[name] = (server.listen() if http else server).entry
        return server

    def configure(self, **counterfoil):
        # Most tests end with a call that is held on purpose, which is not worth waiting for.
        write_config(self.config, self.entries, **{"drain": 0.1} | counterfoil)

    async def serve(self, *options, version=LEGACY, capabilities=None, **counterfoil):
        self.configure(**counterfoil)
        return await self._stack.enter_async_context(
            running_gateway(
                self.config, self.ledger, *options, version=version, capabilities=capabilities
            )
        )

    async def serve_client(self, name, *options, **counterfoil):
        """A gateway that a legacy client of this name has greeted."""
        gateway = await self.serve(*options, version=None, **counterfoil)
        gateway.version = LEGACY
        await gateway.greet(name)
        return gateway

    async def serve_http(self, **counterfoil):
        gateway = await self.serve("--http", "127.0.0.1:0", **counterfoil)
        self.url = await gateway.url()
        self.http = await self._stack.enter_async_context(aiohttp.ClientSession())
        return gateway

    def caller(self, version=LEGACY, **options):
        return HttpCaller(self.http, self.url, version, **options)

    async def histories(self):
        """Everything in the ledger, oldest first."""
        ledger = await open_ledger(self.ledger, create=False)
        try:
            return [await ledger.history(each.id) for each in (await ledger.select(Query()))[::-1]]
        finally:
            await ledger.close()

    async def recorded(self, fact):
        """Wait for evidence of this kind, and return it."""
        async with asyncio.timeout(60):
            while True:
                for history in await self.histories():
                    if found := [entry for entry in history.evidence if entry.kind == fact]:
                        return found[0]
                await asyncio.sleep(0.02)


@pytest.fixture
def issuer():
    with running_issuer() as server:
        yield server


@pytest.fixture
async def bench(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        yield Bench(tmp_path, stack)
