"""Carries the OAuth library's requests on our HTTP client, with its proxies and authorities."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

import httpx2

from counterfoil.wire.http import HttpError, Response, single_request


def oauth_http_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_OwnTransport(), trust_env=False)


class _OwnTransport(httpx2.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        body, opened = await request.aread(), AsyncExitStack()
        sending = single_request(request.method, str(request.url), request.headers, body or None)
        try:
            response = await opened.enter_async_context(sending)
        except HttpError as error:
            raise httpx2.ConnectError(str(error)) from None
        # Our client has already decoded the body.
        headers = [each for each in response.raw_headers if each[0].lower() != b"content-encoding"]
        return httpx2.Response(response.status, headers=headers, stream=_Body(response, opened))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: Response, opened: AsyncExitStack) -> None:
        self._response = response
        self._opened = opened

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._response.chunk():
                yield chunk
        except HttpError as error:
            raise httpx2.ReadError(str(error)) from None

    async def aclose(self) -> None:
        await self._opened.aclose()
