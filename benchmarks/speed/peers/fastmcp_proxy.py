"""The FastMCP proxy at its best: one connected client that every call reuses, on uvloop.

Arguments: a config file, and a port to serve HTTP on instead of stdio.
"""

import json
import sys
from pathlib import Path

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main(config, port=None):
    (entry,) = json.loads(Path(config).read_text())["mcpServers"].values()
    async with Client(
        entry.get("url") or StdioTransport(entry["command"], entry["args"])
    ) as client:
        proxy = create_proxy(client)
        if port is None:
            await proxy.run_async(show_banner=False, log_level="ERROR")
        else:
            options = {"json_response": True, "uvicorn_config": {"access_log": False}}
            await proxy.run_async(
                "http", show_banner=False, port=int(port), log_level="ERROR", **options
            )


uvloop.run(main(*sys.argv[1:]))
