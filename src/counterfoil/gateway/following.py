"""What servers say outside any request: changed lists, updated resources, log lines, questions.

A legacy caller follows all of it for as long as its session lasts. A modern caller follows what
it names in `subscriptions/listen`. Either way, subscriptions outlive a reload of the config.
"""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress

from counterfoil import rawjson
from counterfoil.errors import CounterfoilError
from counterfoil.gateway.asking import ask_person, require_capability
from counterfoil.gateway.catalog import PromptsAndResources
from counterfoil.gateway.codes import BUSY
from counterfoil.gateway.directory import Directory, Upstream
from counterfoil.gateway.exchange import Exchange, SessionOfExchange
from counterfoil.gateway.outlet import Outlet
from counterfoil.gateway.params import object_of, value_of
from counterfoil.gateway.sampling import SAMPLE, SamplingGate
from counterfoil.protocols.mcp import names
from counterfoil.sources.asking import Put
from counterfoil.sources.interface import Caller, Choice
from counterfoil.sources.mcp.source import McpSource
from counterfoil.wire.messages import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    RpcError,
    encode_notification,
)

LIST_CHANGES = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
}
UPDATED = "notifications/resources/updated"

MAX_SUBSCRIPTIONS = 10_000
"""For one session or listen stream. It also bounds what is held back for a slow reader."""
HOLD_BACK_SECONDS = 0.25


class Followers:
    """All who follow, and what they share."""

    def __init__(
        self, directory: Directory, catalog: PromptsAndResources, sampling: SamplingGate
    ) -> None:
        self.directory, self.catalog, self.sampling = directory, catalog, sampling
        self.all: set[Follower] = set()
        self.by_session: dict[SessionOfExchange, SessionFollower] = {}

    def replace(self, session: SessionOfExchange, follower: "SessionFollower | None") -> None:
        if earlier := self.by_session.pop(session, None):
            earlier.close()
        if follower is not None:
            self.by_session[session] = follower


class _Watch:
    """The `Channel` on which one server reaches one follower."""

    def __init__(self, follower: "Follower", upstream: Upstream) -> None:
        self._follower = follower
        self._name, self._rights = upstream.name, upstream.rights
        self.end = upstream.source.watch(follower.caller, self)

    def notify(self, method: str, params: bytes) -> None:
        # Some servers name each updated resource to every client, subscribed or not.
        if method != UPDATED or self._rights(self._follower.caller).is_whole:
            self._follower.tell(method, params)

    async def request(self, method: str, params: bytes) -> bytes:
        followers = self._follower.followers
        if method == SAMPLE:
            upstream = followers.directory.named(self._name)
            principal = self._follower.caller.principal
            params = await followers.sampling.admit(upstream, principal, params, self.ask)
        return await self._follower.put(method, params)

    async def ask(self, question: str, *, offer_always: bool = False) -> Choice | None:
        follower = self._follower
        return await ask_person(follower.caller, follower.put, question, offer_always=offer_always)


class Follower(ABC):
    def __init__(self, followers: Followers, caller: Caller, outlet: Outlet | None) -> None:
        self.followers, self.directory = followers, followers.directory
        self.caller = caller
        self._outlet = outlet
        self._watches: dict[McpSource, _Watch] = {}
        self._subscriptions: dict[str, McpSource] = {}
        self._held_back: dict[bytes, None] = {}
        followers.all.add(self)
        self._watch_servers()

    @abstractmethod
    def tell(self, method: str, params: bytes) -> None:
        """Pass on a notification, if the caller follows it."""

    @abstractmethod
    async def put(self, method: str, params: bytes) -> bytes:
        """Pass on a request that belongs to no request of the caller's."""

    def announce_changes(self) -> None:
        for method in LIST_CHANGES:
            self.tell(method, b"")

    def reloaded(self) -> None:
        added = self._watch_servers()
        self.announce_changes()
        self.directory.background.start(self._renew(added))

    def _watch_servers(self) -> list[McpSource]:
        upstreams = {each.source: each for each in self.directory.reached_by(self.caller)}
        for source in self._watches.keys() - upstreams.keys():
            self._watches.pop(source).end()
        added = [source for source in upstreams if source not in self._watches]
        self._watches |= {source: _Watch(self, upstreams[source]) for source in added}
        return added

    async def _renew(self, added: list[McpSource]) -> None:
        upstreams = self.directory.upstreams
        withdrawn = {each.source for each in upstreams if not each.rights(self.caller).is_whole}
        for uri, source in list(self._subscriptions.items()):
            if source in withdrawn:
                with suppress(CounterfoilError):
                    await self.unsubscribe(uri)
            elif source not in self._watches and uri in self._subscriptions:
                del self._subscriptions[uri]
                with suppress(CounterfoilError):
                    await self.subscribe(uri)

    async def subscribe(self, uri: str) -> None:
        if uri in self._subscriptions:
            return
        if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
            raise RpcError(BUSY, f"At most {MAX_SUBSCRIPTIONS} resources can be subscribed to.")
        owner = await self.followers.catalog.owner_of(uri, self.caller, "resources/subscribe")
        await owner.admit(self.caller, "resources/subscribe")
        source = owner.source
        await source.subscribe(uri, self.caller)
        if uri in self._subscriptions or self not in self.followers.all:
            await source.unsubscribe(uri, self.caller)  # another request was faster
        else:
            self._subscriptions[uri] = source

    async def unsubscribe(self, uri: str) -> None:
        if source := self._subscriptions.pop(uri, None):
            await source.unsubscribe(uri, self.caller)

    def _send(self, method: str, params: bytes) -> None:
        """A slow reader misses log lines, and gets each change once when it reads again."""
        if self._outlet is None:
            return
        message = encode_notification(method, params)
        if not self._outlet.congested:
            self._outlet.send(message)
        elif method == UPDATED or method in LIST_CHANGES:
            if not self._held_back:
                asyncio.get_running_loop().call_later(HOLD_BACK_SECONDS, self._catch_up)
            if len(self._held_back) < MAX_SUBSCRIPTIONS:
                self._held_back[message] = None

    def _catch_up(self) -> None:
        if self._outlet is None:
            return
        if self._outlet.congested:
            asyncio.get_running_loop().call_later(HOLD_BACK_SECONDS, self._catch_up)
            return
        held_back, self._held_back = self._held_back, {}
        for message in held_back:
            self._outlet.send(message)

    def close(self) -> None:
        self._outlet = None
        self.followers.all.discard(self)
        while self._watches:
            self._watches.popitem()[1].end()


class SessionFollower(Follower):
    def __init__(
        self,
        followers: Followers,
        caller: Caller,
        outlet: Outlet | None,
        initialized: asyncio.Event,
        request: Put,
    ) -> None:
        self._initialized, self._request = initialized, request
        self._log_level: str | None = None
        super().__init__(followers, caller, outlet)

    def tell(self, method: str, params: bytes) -> None:
        if self._initialized.is_set():
            self._send(method, params)

    async def put(self, method: str, params: bytes) -> bytes:
        require_capability(self.caller, method)
        # A server finishes its handshake with us, and asks for roots, before we finish ours.
        await self._initialized.wait()
        return await self._request(method, params)

    async def set_log_level(self, level: str) -> None:
        self._log_level = level
        described = await self.directory.describe(self.caller)
        answering = {upstream.source for upstream, _ in described}
        for source in self._watches.keys() - answering:
            self.directory.background.start(source.set_log_level(level, self.caller))
        await self.directory.in_time(
            {source.name: source.set_log_level(level, self.caller) for source in answering}
        )

    async def _renew(self, added: list[McpSource]) -> None:
        for source in added if self._log_level else ():
            self.directory.background.start(
                source.set_log_level(self._log_level or "", self.caller)
            )
        await super()._renew(added)


class Listen(Follower):
    """One `subscriptions/listen`. Nothing is sent before its acknowledgement."""

    def __init__(self, followers: Followers, exchange: Exchange) -> None:
        self._tag = {names.SUBSCRIPTION_ID: exchange.id}
        wishes = object_of(exchange.params.get("notifications"), "notifications")
        self._flags = [flag for flag in LIST_CHANGES.values() if value_of(wishes, flag) is True]
        self._uris = value_of(wishes, "resourceSubscriptions") or []
        if not isinstance(self._uris, list) or not all(isinstance(u, str) for u in self._uris):
            raise RpcError(INVALID_PARAMS, "resourceSubscriptions must be a list of URIs.")
        self._early: dict[tuple[str, bytes], None] | None = {}
        super().__init__(followers, exchange.caller, exchange.outlet)

    async def run(self, stopping: asyncio.Event) -> bytes:
        """Follow until the caller cancels. If the gateway stops first, return the result."""
        try:
            await self.directory.describe(self.caller)
            for uri in self._uris:
                with suppress(CounterfoilError):  # the acknowledgement leaves it out
                    await self.subscribe(uri)
            self._acknowledge()
            await stopping.wait()
            return rawjson.dumps({"_meta": self._tag})
        finally:
            self.close()
            for uri in self._subscriptions:
                self.directory.background.start(self.unsubscribe(uri))

    def _acknowledge(self) -> None:
        honoured: dict[str, object] = dict.fromkeys(self._flags, True)
        if self._subscriptions:
            honoured["resourceSubscriptions"] = list(self._subscriptions)
        params = rawjson.dumps({"notifications": honoured, "_meta": self._tag})
        if self._outlet is not None:
            self._outlet.send(
                encode_notification("notifications/subscriptions/acknowledged", params)
            )
        early, self._early = self._early or {}, None
        for method, params in early:
            self.tell(method, params)

    def tell(self, method: str, params: bytes) -> None:
        members = object_of(params, "params")
        if method == UPDATED:
            # An update may be about a part of the resource that was subscribed to.
            if not str(value_of(members, "uri")).startswith(tuple(self._uris)):
                return
        elif LIST_CHANGES.get(method) not in self._flags:
            return
        if self._early is None:
            meta = {**object_of(members.get("_meta"), "_meta"), **self._tag}
            self._send(method, rawjson.dumps({**members, "_meta": meta}))
        elif len(self._early) < MAX_SUBSCRIPTIONS:
            self._early[method, params] = None

    async def put(self, method: str, params: bytes) -> bytes:
        raise RpcError(METHOD_NOT_FOUND, f"This client can be sent {method} only during a request.")
