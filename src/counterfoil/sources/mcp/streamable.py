"""Streamable HTTP, in both eras. A broken stream is resumed by GET, never by sending again."""

import asyncio
import contextlib
from collections.abc import Mapping

from counterfoil.protocols.mcp import headers
from counterfoil.sources.interface import SourceError
from counterfoil.sources.mcp.exchange import ServerExchange
from counterfoil.sources.mcp.http_base import LISTENING, SESSION_GONE, HttpTransport
from counterfoil.sources.mcp.rejections import Rejection
from counterfoil.wire.http import HttpError, Response
from counterfoil.wire.sse import EventParser

RESUME_SECONDS = 0.25
"""The wait before a stream is resumed, unless the server names another."""
LONGEST_WAIT_SECONDS = 30.0
FRUITLESS_RESUMPTIONS = 4
"""How often in a row resuming may bring no new event before the reply counts as lost."""
OPENING_SECONDS = 0.5
"""How long a new session waits for its GET stream, on which servers may send their questions."""
SHORT_BYTES = 1000
"""An error that says with HTTP 200 that the session is unknown is shorter than this."""


class StreamableTransport(HttpTransport):
    _session: str | None = None

    @property
    def holds_state(self) -> bool:
        return self._session is not None

    async def begin_session(self, initialized: bytes) -> None:
        await self._post(initialized)
        opened = asyncio.Event()
        self._streams.start(self._listen(opened)).add_done_callback(lambda _: opened.set())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(opened.wait(), OPENING_SECONDS)

    def _session_headers(self) -> Mapping[str, str]:
        known = {headers.VERSION: self._connection.version, headers.SESSION: self._session}
        return {name: value for name, value in known.items() if value is not None}

    async def _end_session(self) -> None:
        if self._session is not None and self._access.is_ready():
            with (await self._send("DELETE", {}))[0] as response:
                await response.finish()

    async def _accepted(self, exchange: ServerExchange, response: Response) -> None:
        connection = self._connection
        if exchange.method == "initialize":
            self._session = response.headers.get(headers.SESSION)
        if response.is_event_stream:
            parser = EventParser()
            await self._read_events(response, parser, exchange)
            await self._resume(exchange, parser)
            what = "ended its stream without a reply"
        else:
            if body := await response.read():
                if isinstance(body, bytes) and len(body) < SHORT_BYTES and b'"error"' in body:
                    await self._check_session(Rejection(response, body), trust_status=False)
                self._receive(body, exchange)
            what = f"answered HTTP {response.status} without a JSON-RPC reply"
        if self._is_open(exchange):
            connection.lose(exchange, connection.error(what))

    def _is_open(self, exchange: ServerExchange | None) -> bool:
        return exchange is None or exchange.request_id in self._connection.pending

    async def _read_events(
        self, response: Response, parser: EventParser, exchange: ServerExchange | None
    ) -> None:
        with contextlib.suppress(HttpError):
            while chunk := await response.chunk():
                for event in parser.feed(chunk):
                    if event.kind == "message":
                        self._receive(event.data, exchange)
                if not self._is_open(exchange):
                    await response.finish()
                    break
        parser.restart()

    async def _get(self, parser: EventParser) -> Response:
        position = {"Last-Event-ID": parser.last_id} if parser.last_id else {}
        return await self._send_harmless("GET", {**LISTENING, **position})

    async def _resume(self, exchange: ServerExchange, parser: EventParser) -> None:
        fruitless = 0
        while self._is_open(exchange) and parser.last_id and not self._connection.modern:
            if fruitless == FRUITLESS_RESUMPTIONS:
                return
            await asyncio.sleep(_wait_seconds(parser, fruitless))
            position = parser.last_id
            with contextlib.suppress(HttpError), await self._get(parser) as response:
                if response.status == 200 and response.is_event_stream:
                    await self._read_events(response, parser, exchange)
                elif _is_final(response.status):
                    return
            fruitless = fruitless + 1 if parser.last_id == position else 0

    async def _listen(self, opened: asyncio.Event) -> None:
        """Hold the stream for what belongs to no request, if the server offers one."""
        connection, parser = self._connection, EventParser()
        failures, has_worked = 0, False
        while not connection.retired:
            with contextlib.suppress(HttpError, SourceError), await self._get(parser) as response:
                if response.status == 200 and response.is_event_stream:
                    opened.set()
                    failures, has_worked = 0, True
                    await self._read_events(response, parser, None)
                elif _is_final(response.status):
                    if response.status == 404 and has_worked and self.holds_state:
                        connection.retire(connection.error(SESSION_GONE))
                    return
            opened.set()
            failures += 1
            await asyncio.sleep(max(RESUME_SECONDS, _wait_seconds(parser, failures)))


def _is_final(status: int) -> bool:
    """A 409 says that the server has not yet noticed the end of the earlier stream."""
    return status < 500 and status not in (409, 429)


def _wait_seconds(parser: EventParser, failures: int) -> float:
    first = RESUME_SECONDS if parser.retry_seconds is None else parser.retry_seconds
    return min(first * (1 << min(failures, 10)), LONGEST_WAIT_SECONDS)
