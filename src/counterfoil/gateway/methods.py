"""Which methods each era has, and the ones that the gateway answers itself."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from counterfoil.gateway.directory import SERVER_INFO
from counterfoil.gateway.exchange import LOG_LEVELS, Exchange
from counterfoil.gateway.following import Listen, SessionFollower
from counterfoil.gateway.params import text_of
from counterfoil.gateway.relay import relay, result
from counterfoil.protocols.mcp.versions import MODERN_VERSIONS
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Reply
from counterfoil.wire.messages import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, RpcError

if TYPE_CHECKING:
    from counterfoil.gateway.gateway import Gateway

Handler = Callable[[Exchange], Coroutine[Any, Any, Reply]]


class Methods:
    """All but `tools/call`, which needs no task."""

    def __init__(self, gateway: "Gateway") -> None:
        self._directory = gateway.directory
        self._tools = gateway.tools
        catalog, tasks = gateway.catalog, gateway.tasks
        both: dict[str, Handler] = {
            "tools/list": gateway.tools.list,
            "prompts/list": catalog.list,
            "prompts/get": catalog.get_prompt,
            "resources/list": catalog.list,
            "resources/templates/list": catalog.list,
            "resources/read": catalog.read,
            "completion/complete": catalog.complete,
            "tasks/get": tasks.relay,
            "tasks/cancel": tasks.relay,
        }
        self._legacy = both | {
            "initialize": self._initialize,
            "ping": _ping,
            "logging/setLevel": _set_log_level,
            "resources/subscribe": _subscribe,
            "resources/unsubscribe": _unsubscribe,
            "tasks/list": tasks.list,
            "tasks/result": tasks.relay,
        }
        self._modern = both | {
            "server/discover": self._discover,
            "subscriptions/listen": _listen,
            "tasks/update": tasks.relay,
        }

    def handler_for(self, exchange: Exchange) -> Handler:
        return (self._modern if exchange.modern else self._legacy).get(exchange.method, self._other)

    async def _other(self, exchange: Exchange) -> Reply:
        """An extension's method goes to the only server. Among several it has no address."""
        method, sole = exchange.method, self._directory.sole
        # A lenient server might take `Tools/Call ` for a call, which would pass the ledger by.
        is_ours = method.strip().lower().startswith(("tools/call", "tasks/"))
        if sole is None or is_ours or method in self._legacy or method in self._modern:
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method:.200}")
        return await relay(exchange, sole)

    async def _initialize(self, exchange: Exchange) -> Reply:
        ours = {"protocolVersion": exchange.caller.protocol_version, "serverInfo": Raw(SERVER_INFO)}
        return result(ours | await self._greeting(exchange))

    async def _discover(self, exchange: Exchange) -> Reply:
        greeting = await self._greeting(exchange)
        return result({"supportedVersions": MODERN_VERSIONS} | greeting)

    async def _greeting(self, exchange: Exchange) -> dict[str, Any]:
        if not self._directory.sole:  # or a silent server would hold up the greeting, then the list
            self._tools.start_listing(exchange.caller)
        return await self._directory.greeting(exchange.caller)


async def _ping(_: Exchange) -> Reply:
    return result({})


async def _set_log_level(exchange: Exchange) -> Reply:
    level = text_of(exchange.params, "level")
    if level not in LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f"'level' must be one of {', '.join(LOG_LEVELS)}.")
    await _follower(exchange).set_log_level(level)
    return result({})


async def _subscribe(exchange: Exchange) -> Reply:
    await _follower(exchange).subscribe(text_of(exchange.params, "uri"))
    return result({})


async def _unsubscribe(exchange: Exchange) -> Reply:
    await _follower(exchange).unsubscribe(text_of(exchange.params, "uri"))
    return result({})


async def _listen(exchange: Exchange) -> Reply:
    return Reply("result", await Listen(exchange).run())


def _follower(exchange: Exchange) -> SessionFollower:
    if exchange.session.follower is None:
        raise RpcError(INVALID_REQUEST, "Send initialize first.")
    return exchange.session.follower
