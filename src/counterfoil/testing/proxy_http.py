"""The fault proxy for streamable HTTP: a reverse proxy on loopback, with a thread of its own."""

import asyncio
import re
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from counterfoil.background import Background
from counterfoil.testing.barriers import Passage
from counterfoil.testing.tap import (
    CUT,
    DROP,
    KILL,
    Tap,
    TappedCall,
    delay_s,
    event_data,
    read_message,
)

_HOP_HEADERS = frozenset(
    {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "accept-encoding"}
)
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")

# From this revision on, closing a request's stream cancels it.
_FIRST_MODERN = "2026-07-28"


class HttpProxy:
    def __init__(self, tap: Tap, upstream: str, kill: Callable[[], None]) -> None:
        self._tap = tap
        self._kill = kill
        parts = urlsplit(upstream)
        self._origin = f"{parts.scheme}://{parts.netloc}"
        self._listener = socket.create_server(("127.0.0.1", 0))
        address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = parts._replace(scheme="http", netloc=address).geturl()
        self._relays = Background()
        self._closing = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding",),
        ) as self._session:
            server = web.Server(self._handle, handler_cancellation=True, access_log=None)
            runner = web.ServerRunner(server, shutdown_timeout=0.01)
            await runner.setup()
            await web.SockSite(runner, self._listener).start()
            await self._closing.wait()
            self._relays.cancel()
            await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        body, header = await request.content.read(), request.headers.get
        call = self._tap.from_client(
            read_message(body), header("Mcp-Session-Id"), header("MCP-Protocol-Version")
        )
        relay = self._relays.start(self._relay(request, body, call))
        try:
            return await asyncio.shield(relay)
        except asyncio.CancelledError:
            open_call = call and call.point != "end" and not self._closing.is_set()
            if call and open_call and (call.protocol_version or "") >= _FIRST_MODERN:
                self._tap.cancelled(call)
            # A request that is held is on its way: it arrives even though its client has left.
            if call is None or call.point != "request":
                relay.cancel()
            raise

    async def _relay(
        self, request: web.BaseRequest, body: bytes, call: TappedCall | None
    ) -> web.StreamResponse:
        response = web.StreamResponse()
        try:
            if call:
                await self._obey(self._tap.at_request(call))
                self._tap.forwarded(call)
            async with self._session.request(
                request.method,
                URL(self._origin + request.raw_path, encoded=True),
                data=body or None,
                headers=_end_to_end(request.headers),
                allow_redirects=False,
            ) as upstream:
                headers = _end_to_end(upstream.headers)
                response = web.StreamResponse(status=upstream.status, headers=headers)
                await self._relay_reply(request, upstream, response, call)
        except (aiohttp.ClientError, ConnectionError):
            if request.transport is not None:
                request.transport.abort()
        if call:
            call.point = "end"
        return response

    async def _relay_reply(
        self,
        request: web.BaseRequest,
        upstream: aiohttp.ClientResponse,
        response: web.StreamResponse,
        call: TappedCall | None,
    ) -> None:
        if upstream.content_type != "text/event-stream":
            whole = await upstream.read()
            await self._check_reply(call, whole)
            await response.prepare(request)
            await response.write(whole)
            return
        with suppress(ConnectionError):
            await response.prepare(request)
        pending = b""
        async for chunk in upstream.content.iter_any():
            pending += chunk
            while end := _EVENT_END.search(pending):
                event, pending = pending[: end.end()], pending[end.end() :]
                await self._check_reply(call, event_data(event.splitlines()))
                await response.write(event)

    async def _check_reply(self, call: TappedCall | None, data: bytes) -> None:
        message = read_message(data)
        if call and message.get("id") == call.request_id and "method" not in message:
            await self._obey(self._tap.at_reply(call))
            call.point = "end"

    async def _obey(self, passage: Passage | None) -> None:
        if passage is None:
            return
        action = await passage.pause()
        if action == KILL:
            self._kill()
        if action in (CUT, KILL):
            raise ConnectionAbortedError
        if action == DROP:
            await asyncio.Future()
        await asyncio.sleep(delay_s(action))


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_HEADERS]
