"""A raw MCP client for a gateway's `--http`, so a test decides each header and connection."""

import itertools
import json

from tests.support.gateway import LEGACY, MODERN, modern_meta


async def events_of(response):
    """The id and the message of each server-sent event that has data."""
    fields = {}
    async for line in response.content:
        name, _, value = line.decode().rstrip("\r\n").partition(": ")
        if line.strip():
            fields[name] = value
            continue
        if fields.get("data"):
            yield fields.get("id"), json.loads(fields["data"])
        fields = {}


async def messages_of(response):
    if response.content_type == "application/json":
        return [await response.json()]
    return [message async for _, message in events_of(response)]


class HttpCaller:
    def __init__(self, http, url, version=LEGACY, *, token=None, capabilities=None):
        self.http, self.url, self.version = http, url, version
        self.capabilities = capabilities or {}
        self.headers = {"Accept": "application/json, text/event-stream"}
        if token:
            self.headers["Authorization"] = f"Bearer {token}"
        self._ids = itertools.count(1)

    async def greet(self):
        if self.version != MODERN:
            hello = {"protocolVersion": self.version, "capabilities": self.capabilities}
            response = await self.send("initialize", hello)
            await messages_of(response)
            self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
            await self.post({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self

    async def post(self, message, headers=None):
        return await self.http.post(self.url, json=message, headers=self.headers | (headers or {}))

    async def get(self, headers=None):
        return await self.http.get(self.url, headers=self.headers | (headers or {}))

    async def send(self, method, params=None, *, id=None, headers=None):
        """The HTTP response to a request, as soon as it starts."""
        params, routing = dict(params or {}), {}
        if self.version == MODERN:
            params["_meta"] = modern_meta(self.capabilities) | params.get("_meta", {})
            routing = {"MCP-Protocol-Version": MODERN, "Mcp-Method": method}
            if name := params.get("name") or params.get("uri") or params.get("taskId"):
                routing["Mcp-Name"] = name
        message = {"jsonrpc": "2.0", "id": id or next(self._ids), "method": method}
        return await self.post(message | {"params": params}, routing | (headers or {}))

    async def request(self, method, params=None, **options):
        return (await messages_of(await self.send(method, params, **options)))[-1]

    async def call(self, tool, arguments=None, **more):
        return await self.request(
            "tools/call", {"name": tool, "arguments": arguments or {}, **more}
        )
