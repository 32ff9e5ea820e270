"""Agrees on an era with a server: the caller's own, if the server has it.

A server of both eras settles on that of the first request, so a legacy caller's connection opens
with `initialize` and any other with `server/discover`. A tool is never called to find out.
"""

import asyncio
from typing import Any

from counterfoil import rawjson
from counterfoil.background import Background
from counterfoil.protocols.mcp import names, requests, versions
from counterfoil.sources.interface import Caller, SourceError
from counterfoil.sources.mcp.chain import GATEWAY_NAME
from counterfoil.sources.mcp.connection import Connection
from counterfoil.sources.mcp.exchange import UnauthorizedError
from counterfoil.sources.mcp.replies import result_of
from counterfoil.sources.mcp.status import Description
from counterfoil.wire.messages import RpcError, encode_notification

SILENCE_SECONDS = 2.0
"""Some legacy servers ignore the probe. After this long `initialize` is sent too. A modern server
that is only slow to start answers the probe first, and so is still found to be modern."""


class ProbeEndedServerError(SourceError):
    """The connection ended at the probe. Some legacy servers exit unless `initialize` is first."""


async def shake_hands(connection: Connection, caller: Caller, *, probe_first: bool) -> Description:
    await connection.transport.make_ready()
    if probe_first:
        description = await _probe_then_initialize(connection, caller)
    else:
        description = await _initialize_then_probe(connection, caller)
    connection.speak(description.version)
    connection.is_gateway = description.info.get("name") == GATEWAY_NAME
    if not connection.modern:
        await connection.transport.begin_session(encode_notification("notifications/initialized"))
    return description


async def _initialize_then_probe(connection: Connection, caller: Caller) -> Description:
    try:
        return await _initialize(connection, caller)
    except SourceError as error:
        if connection.retired or isinstance(error, UnauthorizedError):
            raise
        if found := await _probe(connection, caller):
            return found
        raise


async def _probe_then_initialize(connection: Connection, caller: Caller) -> Description:
    background = Background()
    probe = background.start(_probe(connection, caller))
    try:
        patience = SILENCE_SECONDS if connection.transport.holds_state else None
        await asyncio.wait([probe], timeout=patience)
        if probe.done() and (found := probe.result()):
            return found
        initialize = background.start(_initialize(connection, caller))
        if not probe.done():
            await asyncio.wait([probe, initialize], return_when=asyncio.FIRST_COMPLETED)
            if (probe.done() or initialize.exception()) and (found := await probe):
                return found
        return await initialize
    except SourceError as error:
        if connection.retired and connection.transport.holds_state:
            raise ProbeEndedServerError(str(error), hint=error.hint) from None
        raise
    finally:
        background.cancel()


async def _probe(connection: Connection, caller: Caller) -> Description | None:
    """The server's description if it is modern."""
    for _ in range(2):
        connection.speak(versions.LATEST_MODERN)
        try:
            reply = await connection.fetch("server/discover", {}, caller)
        except SourceError as error:
            if connection.retired or isinstance(error, UnauthorizedError):
                raise
            return None
        if reply.kind != "rpc_error":
            result = rawjson.loads(reply.body)
            version = _shared_version(result.get("supportedVersions"))
            info = _object(result.get("_meta")).get(names.SERVER_INFO, result.get("serverInfo"))
            return _describe(version, result, info) if version else None
        refusal = RpcError.from_body(reply.body)
        offered = _object(refusal.data).get("supported")
        if refusal.code != names.UNSUPPORTED_VERSION or not _shared_version(offered):
            break
    return None


async def _initialize(connection: Connection, caller: Caller) -> Description:
    connection.speak(None)
    wanted = versions.negotiate_legacy(caller.protocol_version)
    params = requests.initialize_params(wanted, caller.capabilities)
    reply = await connection.fetch("initialize", params, caller)
    result = rawjson.loads(result_of(reply, connection.log.name, "initialize"))
    version = result.get("protocolVersion")
    if not isinstance(version, str) or versions.is_modern(version):
        raise connection.error(f"answered initialize with the unknown revision {version!r:.40}")
    return _describe(version, result, result.get("serverInfo"))


def _shared_version(offered: object) -> str | None:
    known = reversed(versions.MODERN_VERSIONS)
    return next((v for v in known if v in offered), None) if isinstance(offered, list) else None


def _describe(version: str, result: dict[str, Any], info: object) -> Description:
    instructions = result.get("instructions")
    return Description(
        version,
        _object(result.get("capabilities")),
        instructions if isinstance(instructions, str) else None,
        _object(info),
    )


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
