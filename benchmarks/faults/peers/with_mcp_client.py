"""The official client. A keyed call gets a key, and is sent again on a new connection."""

import asyncio
import uuid

from host import DESK_URL, KEYED_TOOL, resending, serve, with_key
from mcp import Client


async def call(tool, arguments):
    async with Client(DESK_URL) as client:
        return (await client.call_tool(tool, arguments)).content[0].text


async def run(tool, arguments):
    if tool != KEYED_TOOL:
        return await call(tool, arguments)
    keyed = with_key(arguments, str(uuid.uuid4()))
    return await resending(lambda: call(tool, keyed))


if __name__ == "__main__":
    asyncio.run(serve(run))
