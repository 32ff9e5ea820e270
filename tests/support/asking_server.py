"""An MCP server whose tool asks a question. With `legacy`, it knows no `server/discover`."""

import json
import os
import sys
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel


class Floor(BaseModel):
    floor: int


async def ask_floor():
    return Elicit("Which floor?", Floor)


def build(bookings):
    server = MCPServer("asking", log_level="CRITICAL")

    @server.tool()
    async def book(where: Annotated[Floor, Resolve(ask_floor)], ctx: Context) -> str:
        await ctx.report_progress(1, 2, "half")
        bookings.append(where.floor)
        version = ctx.request_context.protocol_version
        return f"booking {len(bookings)}: floor {where.floor} in {version}"

    return server


def turn_away_the_probe():
    """Answer the first line here, so that the SDK's server meets a legacy client."""
    line = b""
    while not line.endswith(b"\n"):
        line += os.read(0, 1)
    error = {"code": -32601, "message": "Method not found"}
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "error": error}), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "legacy":
        turn_away_the_probe()
    build([]).run()
