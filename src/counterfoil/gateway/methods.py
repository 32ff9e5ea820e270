"""Which methods each era has, and the ones that the gateway answers itself."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from counterfoil.gateway.directory import SERVER_INFO
from counterfoil.gateway.exchange import LOG_LEVELS, Exchange
from counterfoil.gateway.following import Followers, Listen, SessionFollower
from counterfoil.gateway.listing import ToolListing
from counterfoil.gateway.params import text_of
from counterfoil.gateway.relay import relay, result
from counterfoil.gateway.tasks import Tasks
from counterfoil.protocols.mcp.versions import MODERN_VERSIONS
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Reply
from counterfoil.wire.messages import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, RpcError

Handler = Callable[[Exchange], Coroutine[Any, Any, Reply]]


class Methods:
    """All but `tools/call`, which needs no task."""

    def __init__(
        self, tools: ToolListing, tasks: Tasks, followers: Followers, stopping: asyncio.Event
    ) -> None:
        self._tools, self._followers, self._stopping = tools, followers, stopping
        self._directory, catalog = followers.directory, followers.catalog
        both: dict[str, Handler] = {
            "tools/list": tools.list,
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
            "ping": self._ping,
            "logging/setLevel": self._set_log_level,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._unsubscribe,
            "tasks/list": tasks.list,
            "tasks/result": tasks.relay,
        }
        self._modern = both | {
            "server/discover": self._discover,
            "subscriptions/listen": self._listen,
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
        return await self._greeting(exchange, ours)

    async def _discover(self, exchange: Exchange) -> Reply:
        return await self._greeting(exchange, {"supportedVersions": MODERN_VERSIONS})

    async def _greeting(self, exchange: Exchange, ours: dict[str, Any]) -> Reply:
        if not self._directory.sole:  # so that one wait for a silent server covers the list too
            self._tools.start_listing(exchange.caller)
        greeting = ours | await self._directory.greeting(exchange.caller)
        self._tools.remembering.keep(exchange.method, exchange.caller, greeting)
        return result(greeting)

    async def _ping(self, _: Exchange) -> Reply:
        return result({})

    async def _set_log_level(self, exchange: Exchange) -> Reply:
        level = text_of(exchange.params, "level")
        if level not in LOG_LEVELS:
            raise RpcError(INVALID_PARAMS, f"'level' must be one of {', '.join(LOG_LEVELS)}.")
        await self._follower(exchange).set_log_level(level)
        return result({})

    async def _subscribe(self, exchange: Exchange) -> Reply:
        await self._follower(exchange).subscribe(text_of(exchange.params, "uri"))
        return result({})

    async def _unsubscribe(self, exchange: Exchange) -> Reply:
        await self._follower(exchange).unsubscribe(text_of(exchange.params, "uri"))
        return result({})

    async def _listen(self, exchange: Exchange) -> Reply:
        return Reply("result", await Listen(self._followers, exchange).run(self._stopping))

    def _follower(self, exchange: Exchange) -> SessionFollower:
        if exchange.session not in self._followers.by_session:
            raise RpcError(INVALID_REQUEST, "Send initialize first.")
        return self._followers.by_session[exchange.session]
