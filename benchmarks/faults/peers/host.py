"""Hosts a peer that is a library, so that the audit can drive it as it drives a gateway.

Each `tools/call` becomes one run of the peer, a cancellation cancels that run's task, and the
answer is the text that the peer gave its model or its caller. The host itself never retries.

    python PEER.py DESK_URL STATE_DIRECTORY MODEL_URL
"""

import asyncio
import json
import re
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent

DESK_URL, STATE, MODEL_URL = sys.argv[1], Path(sys.argv[2]), sys.argv[3]

KEYED_TOOL, KEY = "create_ticket", "operation_id"

# The same as counterfoil allows a keyed tool. No peer resends a tool that has no key.
ATTEMPTS = 3
RETRY_DELAY_S = 0.1

_DESKS_ANSWER = re.compile(r"""["'](ticket|found)\\?["']:""")


def prompt(tool, arguments):
    """The scripted model calls the tool that its prompt names, then repeats the result."""
    return json.dumps({"tool": tool, "arguments": arguments})


def with_key(arguments, key):
    """A key that the caller gave is kept."""
    return {**arguments, KEY: arguments.get(KEY) or key}


async def resending(attempt):
    """For peers whose hook around a tool call has no retry of its own."""
    for _ in range(ATTEMPTS - 1):
        try:
            return await attempt()
        except Exception:
            await asyncio.sleep(RETRY_DELAY_S)
    return await attempt()


async def serve(run):
    """Serve `await run(tool, arguments)` on stdio."""
    server = MCPServer("peer", log_level="WARNING")

    async def answer(tool, **arguments):
        task = asyncio.create_task(run(tool, {k: v for k, v in arguments.items() if v}))
        try:
            text = str(await asyncio.shield(task))
        except asyncio.CancelledError:
            task.cancel()
            raise
        except Exception as error:
            text = repr(error)
        content = [TextContent(type="text", text=text)]
        return CallToolResult(content=content, is_error=not _DESKS_ANSWER.search(text))

    @server.tool()
    async def create_ticket(title: str, operation_id: str | None = None) -> CallToolResult:
        return await answer("create_ticket", title=title, operation_id=operation_id)

    @server.tool()
    async def create_plain_ticket(title: str) -> CallToolResult:
        return await answer("create_plain_ticket", title=title)

    @server.tool()
    async def find_ticket(operation_id: str) -> CallToolResult:
        return await answer("find_ticket", operation_id=operation_id)

    await server.run_stdio_async()
