"""The gateway processes of a campaign, and a call to one of them that may get no reply."""

import asyncio
import itertools
import json
import re
from asyncio.subprocess import PIPE

import aiohttp

from tests.support.gateway import DEADLINE_SECONDS, LEGACY, MODERN, serve_command
from tests.support.gateway_http import HttpCaller

WARM_UP = {"name": "peek_ticket", "arguments": {"operation_id": "none"}}


class StdioNode:
    """A gateway as a desktop client runs it, with a legacy caller."""

    options = ()
    hears_replies_after_stop = True

    def __init__(self, process):
        self.process = process
        self._ids = itertools.count(1)
        self._replies = {}
        self._reader = None

    @classmethod
    async def start(cls, config, ledger):
        command = serve_command(config, ledger, *cls.options)
        stderr = PIPE if cls.options else None
        node = cls(
            await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=stderr)
        )
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                await node._greet()
                # A gateway lists tools from memory, so only a call shows that it is at work.
                if await node.call(WARM_UP, None) is None:
                    raise RuntimeError("A gateway ended as it started. Its error is on stderr.")
        except BaseException:
            await node.kill()
            raise
        return node

    async def call(self, params, stop_after):
        """The reply, or None if the gateway died or the call was stopped first."""
        id, reply = self._send("tools/call", params)
        await asyncio.wait([reply], timeout=stop_after)
        if not reply.done():
            self._write(method="notifications/cancelled", params={"requestId": id})
            # A reply that crossed the Stop comes before the answer to this.
            await self._send("ping", {})[1]
        return reply.result() if reply.done() else None

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.ended()

    async def ended(self):
        await self.process.wait()
        self.process.stdin.close()
        if self._reader:
            await self._reader

    async def close_connections(self):
        """Its pipes end with the process."""

    async def _greet(self):
        self._reader = asyncio.create_task(self._read())
        await self._send("initialize", {"protocolVersion": LEGACY, "capabilities": {}})[1]
        self._write(method="notifications/initialized")

    def _send(self, method, params):
        id, reply = next(self._ids), asyncio.get_running_loop().create_future()
        if self._reader.done():
            reply.set_result(None)
        else:
            self._replies[id] = reply
            self._write(id=id, method=method, params=params)
        return id, reply

    def _write(self, **message):
        if not self.process.stdin.is_closing():
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _read(self):
        while (line := await self.process.stdout.readline()).endswith(b"\n"):
            message = json.loads(line)
            if "method" not in message:
                self._replies.pop(message["id"]).set_result(message)
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result(None)


class HttpNode(StdioNode):
    """A gateway as a team runs it, with a modern caller, whose Stop is to close the stream."""

    options = ("--http", "127.0.0.1:0")
    hears_replies_after_stop = False
    _caller = None

    async def call(self, params, stop_after):
        try:
            async with asyncio.timeout(stop_after):
                return await self._caller.request("tools/call", params)
        except (aiohttp.ClientError, TimeoutError, IndexError):
            return None

    async def close_connections(self):
        if self._caller:
            await self._caller.http.close()

    async def _greet(self):
        url = None
        while url is None:
            if not (line := await self.process.stderr.readline()):
                raise RuntimeError("A gateway ended as it started.")
            url = re.search(r"http://\S+/mcp", line.decode())
        self._reader = asyncio.create_task(self.process.stderr.read())
        http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._caller = HttpCaller(http, url[0], MODERN)
