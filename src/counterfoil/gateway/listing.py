"""`tools/list`, and what each caller was last shown."""

import asyncio
from collections.abc import Sequence
from functools import partial

from counterfoil.engine import Offer, Toolbox
from counterfoil.gateway.catalog import refuse_cursor
from counterfoil.gateway.directory import Directory, Upstream, explain
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.params import MAX_CALLERS, text_of
from counterfoil.gateway.relay import result
from counterfoil.gateway.remembering import Remembering
from counterfoil.protocols.mcp.headers import Mirrors, mirrors_of
from counterfoil.protocols.mcp.translation import tool_for
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Caller, Reply

FAILURES_META = "counterfoil/failures"


class ToolListing:
    def __init__(self, toolbox: Toolbox, directory: Directory, remembering: Remembering) -> None:
        self.remembering = remembering
        self._toolbox = toolbox
        self._directory = directory
        self._listed: dict[Caller, dict[str, Offer]] = {}
        self._listings: dict[Caller, asyncio.Task[dict[str, Offer]]] = {}
        self._incomplete: set[Caller] = set()

    def forget_listings(self) -> None:
        self._listed.clear()
        self._listings = {}

    def start_listing(self, caller: Caller) -> "asyncio.Task[dict[str, Offer]]":
        """Those who list at the same time share one wait for a slow server."""
        listings = self._listings
        if caller not in listings:
            listings[caller] = asyncio.create_task(self._fetch(caller))
            listings[caller].add_done_callback(lambda _: listings.pop(caller))
        return listings[caller]

    async def list(self, exchange: Exchange) -> Reply:
        refuse_cursor(exchange)
        tools = await self._definitions(exchange.caller)
        causes = self._directory.broken | {
            name: explain(cause) for name, cause in self._toolbox.failures.items()
        }
        rights = partial(self._toolbox.engine.rights, exchange.caller)
        failures = {name: cause for name, cause in causes.items() if rights(name).reaches}
        return result({"tools": tools} | ({"_meta": {FAILURES_META: failures}} if failures else {}))

    def list_again(self) -> None:
        """A late server has come up. The next run needs its tools, even if nobody asks now."""
        while self._incomplete:
            self._directory.background.start(self._definitions(self._incomplete.pop()))

    async def _definitions(self, caller: Caller) -> Sequence[Raw]:
        """For a server that is still starting, those of the last run."""
        offers, late = await self._list(caller), self._toolbox.starting()
        version = caller.protocol_version
        tools = {name: Raw(tool_for(version, offer.definition)) for name, offer in offers.items()}
        if late:
            self._incomplete.add(caller)
            for name, definition in self.remembering.tools(caller).items():
                if name.startswith(late):
                    tools.setdefault(name, definition)
        definitions = [*tools.values()]
        self.remembering.keep("tools/list", caller, {"tools": definitions}, is_whole=not late)
        return definitions

    async def _list(self, caller: Caller) -> dict[str, Offer]:
        return await asyncio.shield(self.start_listing(caller))

    async def _fetch(self, caller: Caller) -> dict[str, Offer]:
        offers = {offer.name: offer for offer in await self._toolbox.list_tools(caller)}
        self._directory.review_access(caller)
        if len(self._listed) >= MAX_CALLERS:
            self._listed.clear()
        self._listed[caller] = offers
        return offers

    async def upstream_of(self, exchange: Exchange) -> Upstream | None:
        if self._directory.sole:
            return self._directory.sole
        name = text_of(exchange.params, "name")
        offer = self._listed.get(exchange.caller, {}).get(name)
        offer = offer or (await self._list(exchange.caller)).get(name)
        return self._directory.named(offer.server.name) if offer and offer.server else None

    async def mirrors(self, name: str, caller: Caller) -> Mirrors:
        """The `Mcp-Param-*` headers of a tool, as this caller was last shown it."""
        offer = (self._listed.get(caller) or await self._list(caller)).get(name)
        try:
            return mirrors_of(offer.definition) if offer else {}
        except ValueError:  # clients ignore such annotations
            return {}
