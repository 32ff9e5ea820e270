import asyncio
import itertools

import pytest

from counterfoil.sources.mcp.endpoints import HttpEndpoint, StdioEndpoint
from counterfoil.sources.mcp.source import McpSource
from tests.support.upstream import RawServer


@pytest.fixture
async def sources():
    """Makes sources, and closes them afterwards."""
    made = []

    def make(endpoint, **options):
        made.append(McpSource("raw", endpoint, **options))
        return made[-1]

    yield make
    await asyncio.gather(*(source.close() for source in made))


@pytest.fixture
def servers(tmp_path):
    made, numbers = [], itertools.count()

    def make(**settings):
        made.append(RawServer(tmp_path / f"server-{next(numbers)}", **settings))
        return made[-1]

    yield make
    for server in made:
        server.stop()


@pytest.fixture
def pair(servers, sources):
    """Makes a raw server, and a source for it. `transport` is "stdio" or an HTTP framing."""

    def make(transport="stdio", *, endpoint=None, credentials=None, **settings):
        server = servers(framing=transport, **settings)
        if transport == "stdio":
            place = StdioEndpoint(command=server.command, args=server.args, **(endpoint or {}))
        else:
            place = HttpEndpoint(**{"url": server.listen().url, **(endpoint or {})})
        return server, sources(place, credentials=credentials)

    return make
