"""The HTTP transport of 2024-11-05: one stream brings every reply, and names where to POST."""

import asyncio
import contextlib

from counterfoil.sources.interface import SourceError
from counterfoil.sources.mcp.exchange import ServerExchange
from counterfoil.sources.mcp.http_base import LISTENING, MAX_REDIRECTS, HttpTransport
from counterfoil.wire.http import HttpError, Response
from counterfoil.wire.sse import EventParser


class LegacySseTransport(HttpTransport):
    has_stream = False
    """Whether the server turned out to speak this transport."""
    _opened: "asyncio.Future[SourceError | None] | None" = None

    @property
    def holds_state(self) -> bool:
        return True

    async def make_ready(self) -> None:
        await super().make_ready()
        if self._opened is None:
            self._opened = asyncio.get_running_loop().create_future()
            self._streams.start(self._listen(self._opened))
        if failure := await asyncio.shield(self._opened):
            raise failure

    async def begin_session(self, initialized: bytes) -> None:
        await self._post(initialized)

    async def _end_session(self) -> None:
        """Closing the stream is what ends it."""

    async def _accepted(self, exchange: ServerExchange, response: Response) -> None:
        await response.finish()

    async def _open(self) -> Response:
        for _ in range(MAX_REDIRECTS + 1):
            response = await self._send_harmless("GET", LISTENING)
            if response.status == 200 and response.is_event_stream:
                self.has_stream = True
                return response
            with response:
                if not self._move(response):
                    break
        raise self._status_error(response)

    async def _listen(self, opened: "asyncio.Future[SourceError | None]") -> None:
        cause = self._connection.error("ended its event stream")
        try:
            with await self._open() as response, contextlib.suppress(HttpError):
                await self._read_events(response, opened)
        except HttpError as error:
            cause = self._unreachable(error)
        except SourceError as error:
            cause = error
        finally:
            if not opened.done():
                opened.set_result(cause)
            self._connection.on_end(cause)

    async def _read_events(
        self, response: Response, opened: "asyncio.Future[SourceError | None]"
    ) -> None:
        parser = EventParser()
        while chunk := await response.chunk():
            for event in parser.feed(chunk):
                if event.kind == "message":
                    self._receive(event.data, None)
                elif event.kind == "endpoint" and isinstance(event.data, bytes):
                    self._url = self._within_origin(event.data.decode(errors="replace").strip())
                    if not opened.done():
                        opened.set_result(None)
