"""Serves sessions on this process's stdio, or on a loopback port, until told to stop."""

import asyncio
from collections.abc import Callable

from counterfoil.errors import CounterfoilError
from counterfoil.runtime.link import ClientLink
from counterfoil.sessions.service import SessionService
from counterfoil.wire.peer import Peer
from counterfoil.wire.pipes import connect_pipes

LOOPBACK = "127.0.0.1"


class ListenError(CounterfoilError):
    """The port cannot be used."""


async def serve_stdio(service: SessionService, pipes: tuple[int, int], stop: asyncio.Event) -> None:
    """It also stops at the end of input. No token is needed: only the parent has the pipes."""
    link = ClientLink(service, None, lambda _: stop.set())
    await connect_pipes(link.peer, *pipes)
    await _until(stop, service, {link})


async def serve_tcp(
    service: SessionService,
    port: int,
    token: str | None,
    stop: asyncio.Event,
    announce: Callable[[int], None],
) -> None:
    links: set[ClientLink] = set()

    def accept() -> Peer:
        links.add(link := ClientLink(service, token, links.discard))
        return link.peer

    try:
        server = await asyncio.get_running_loop().create_server(accept, LOOPBACK, port)
    except OSError as error:
        raise ListenError(
            f"Cannot listen on port {port}: {error.strerror}. Leave out --port to get a free one."
        ) from None
    try:
        announce(server.sockets[0].getsockname()[1])
        await _until(stop, service, links)
    finally:
        server.close()


async def _until(stop: asyncio.Event, service: SessionService, links: set[ClientLink]) -> None:
    """Sessions close before connections do, so that hosts are told to cancel their handlers."""
    await stop.wait()
    await service.close()
    await asyncio.gather(*(link.close() for link in list(links)))
