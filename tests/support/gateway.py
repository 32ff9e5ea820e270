"""Drives a `counterfoil serve` process with raw JSON-RPC, so a test decides every byte and id."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import sys
from pathlib import Path

LEGACY = "2025-11-25"
MODERN = "2026-07-28"
COUNTERFOIL = [sys.executable, "-c", "from counterfoil.cli import main; main()"]
DEADLINE_SECONDS = 60


def write_config(path, servers, /, **counterfoil):
    """Write a client's config, with `counterfoil` as the policy. The file appears whole."""
    draft = Path(f"{path}.draft")
    draft.write_text(json.dumps({"mcpServers": servers, "counterfoil": counterfoil}))
    return draft.replace(path)


def serve_command(config, ledger, *options):
    return [*COUNTERFOIL, "serve", "--config", str(config), "--ledger", str(ledger), *options]


def modern_meta(capabilities=None):
    return {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": capabilities or {},
    }


def operation_of(reply):
    """What a reply to `tools/call` says of its operation: id, outcome and replayed."""
    return reply["result"]["_meta"]["counterfoil/operation"]


def text_of(reply):
    return "\n".join(part.get("text", "") for part in reply["result"]["content"])


class Feed:
    """Things in their order of arrival. A test takes the first that matches, or waits for it."""

    def __init__(self):
        self.items = []
        self._changed = asyncio.Event()
        self._ended = False

    def add(self, item):
        self.items.append(item)
        self._changed.set()

    def end(self):
        self._ended = True
        self._changed.set()

    async def find(self, matches):
        async with asyncio.timeout(DEADLINE_SECONDS):
            while not (found := [item for item in self.items if matches(item)]):
                if self._ended:
                    raise EOFError("the stream ended without what the test waits for")
                self._changed.clear()
                await self._changed.wait()
        return found[0]

    async def take(self, matches):
        item = await self.find(matches)
        self.items.remove(item)
        return item


class Gateway:
    """A gateway process. `messages` holds what it wrote and no one took; `log`, its stderr."""

    def __init__(self, process, version, capabilities):
        self.process = process
        self.version = version
        self.capabilities = capabilities or {}
        self.greeting = None
        self.messages = Feed()
        self.log = Feed()
        self._ids = itertools.count(1000)
        self._readers = [
            asyncio.create_task(self._read(process.stdout, self.messages, json.loads)),
            asyncio.create_task(self._read(process.stderr, self.log, bytes.decode)),
        ]

    async def _read(self, stream, feed, parse):
        try:
            while line := await stream.readline():
                feed.add(parse(line))
        finally:
            feed.end()

    def write(self, message):
        """Send one line: bytes as they are, anything else as JSON."""
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")

    def notify(self, method, params=None):
        self.write({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def send(self, method, params=None, *, id=None):
        """Send a request without waiting, and return its id."""
        id = next(self._ids) if id is None else id
        params = dict(params or {})
        if self.version == MODERN:
            params["_meta"] = modern_meta(self.capabilities) | params.get("_meta", {})
        self.write({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        return id

    def send_call(self, tool, arguments=None, *, id=None, key=None, meta=None, **more):
        meta = (meta or {}) | ({"counterfoil/key": key} if key else {})
        params = {"name": tool, "arguments": arguments or {}, **more}
        return self.send("tools/call", params | ({"_meta": meta} if meta else {}), id=id)

    def cancel(self, id):
        self.notify("notifications/cancelled", {"requestId": id, "reason": "the user pressed Stop"})

    def answer(self, request, result):
        self.write({"jsonrpc": "2.0", "id": request["id"], "result": result})

    async def reply(self, id):
        """The whole message that answers a request."""
        return await self.messages.take(
            lambda item: isinstance(item, dict) and "method" not in item and item.get("id") == id
        )

    async def incoming(self, method):
        """The next notification or request of this method from the gateway."""
        return await self.messages.take(
            lambda item: isinstance(item, dict) and item.get("method") == method
        )

    async def logged(self, pattern):
        return re.search(pattern, await self.log.find(lambda line: re.search(pattern, line)))

    async def request(self, method, params=None):
        return await self.reply(self.send(method, params))

    async def call(self, tool, arguments=None, **options):
        return await self.reply(self.send_call(tool, arguments, **options))

    async def tool_names(self):
        return [tool["name"] for tool in (await self.request("tools/list"))["result"]["tools"]]

    async def url(self):
        """The address of a gateway that was started with `--http 127.0.0.1:0`."""
        return (await self.logged(r"http://\S+/mcp"))[0]

    async def greet(self, client="test"):
        if self.version == MODERN:
            self.greeting = (await self.request("server/discover"))["result"]
            return
        hello = {
            "protocolVersion": self.version,
            "capabilities": self.capabilities,
            "clientInfo": {"name": client, "version": "1"},
        }
        self.greeting = (await self.request("initialize", hello))["result"]
        self.notify("notifications/initialized")

    async def exited(self):
        async with asyncio.timeout(DEADLINE_SECONDS):
            return await self.process.wait()

    async def kill(self):
        self.process.kill()
        await self.exited()

    async def close(self):
        if self.process.returncode is None:
            self.process.terminate()
        try:
            await self.exited()
        except TimeoutError:
            await self.kill()
            raise
        finally:
            for reader in self._readers:
                reader.cancel()
            self.process.stdin.close()
            sys.stderr.write("".join(self.log.items))


@contextlib.asynccontextmanager
async def running_gateway(config, ledger, *options, version=LEGACY, capabilities=None, env=None):
    """Start a gateway and greet it in `version`. With None, or `--http`, nothing is sent."""
    process = await asyncio.create_subprocess_exec(
        *serve_command(config, ledger, *options),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=os.environ | (env or {}),
        limit=2**28,
    )
    gateway = Gateway(process, version, capabilities)
    try:
        if version and "--http" not in options:
            await gateway.greet()
        yield gateway
    finally:
        await gateway.close()
