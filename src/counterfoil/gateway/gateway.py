"""What all callers share: the servers, the limits, and the requests that are open."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress

from counterfoil.app.assembly import Assembly
from counterfoil.gateway.catalog import PromptsAndResources
from counterfoil.gateway.codes import BUSY, SERVER_FAILED, over_limit
from counterfoil.gateway.directory import Directory
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.following import Followers
from counterfoil.gateway.listing import ToolListing
from counterfoil.gateway.methods import Methods
from counterfoil.gateway.params import Callers
from counterfoil.gateway.remembered import RememberedAnswers
from counterfoil.gateway.remembering import Remembering
from counterfoil.gateway.rounds import RoundStates
from counterfoil.gateway.sampling import SamplingGate
from counterfoil.gateway.tasks import Tasks
from counterfoil.gateway.telling import Telling
from counterfoil.gateway.tools import ToolCalls
from counterfoil.operations.shares import is_within_share
from counterfoil.sources.interface import Caller
from counterfoil.wire.messages import RpcError

logger = logging.getLogger(__name__)

MAX_OTHER_REQUESTS = 10_000
"""Open at once, beside the tool calls, which the engine limits. Listen streams count."""


class Gateway:
    def __init__(self, assembly: Assembly, remembered: RememberedAnswers) -> None:
        self.options = assembly.config.options
        self.engine = assembly.engine
        self.directory = Directory(assembly, self._announce_late_server)
        catalog = PromptsAndResources(self.directory)
        tasks = Tasks(self.engine, self.directory, catalog)
        self.callers = self._new_callers()
        self.round_states = RoundStates()
        self.stopping = asyncio.Event()
        self.telling = Telling(assembly.toolbox, self.stopping)
        self.listing = ToolListing(
            assembly.toolbox, self.directory, Remembering(assembly, remembered)
        )
        self.tools = ToolCalls(assembly.toolbox, tasks, self.round_states, self.telling)
        self.sampling = SamplingGate()
        self.followers = Followers(self.directory, catalog, self.sampling)
        self._methods = Methods(self.listing, tasks, self.followers, self.stopping)
        self._calls: set[Exchange] = set()
        self._others: set[Exchange] = set()
        self._others_by_principal: Counter[str] = Counter()
        self._drained: asyncio.Event | None = None
        assembly.toolbox.on_late_tools = self._announce_late_tools
        assembly.toolbox.has_siblings = assembly.config.only is not None
        assembly.on_change = self.servers_changed

    def serve(self, exchange: Exchange) -> None:
        try:
            if self._drained is not None:
                raise RpcError(BUSY, "Not sent: counterfoil is shutting down. Try again shortly.")
            if exchange.method == "tools/call":
                self._calls.add(exchange)
                self.tools.call(exchange)
            else:
                self._count_other(exchange)
                exchange.run(self._methods.handler_for(exchange)(exchange))
        except RpcError as error:
            exchange.fail(error.body)

    def _count_other(self, exchange: Exchange) -> None:
        caller, taken = exchange.caller, len(self._others)
        own = self._others_by_principal[caller.principal]
        if taken >= MAX_OTHER_REQUESTS:
            raise over_limit(f"{taken} requests are open already. Try again shortly.")
        if caller.among_others and not is_within_share(own, taken, MAX_OTHER_REQUESTS):
            raise over_limit(f"you have {own} requests open. Try again when one has ended.")
        self._others.add(exchange)
        self._others_by_principal[caller.principal] += 1

    def ended(self, exchange: Exchange) -> None:
        if exchange.method == "tools/call":
            self._calls.discard(exchange)
        elif exchange in self._others:
            self._others.remove(exchange)
            principal = exchange.caller.principal
            self._others_by_principal[principal] -= 1
            if not self._others_by_principal[principal]:
                del self._others_by_principal[principal]
        if self._drained is not None and not self._calls and not self._others:
            self._drained.set()

    def _new_callers(self) -> Callers:
        modes = {upstream.policy.sampling.mode for upstream in self.directory.upstreams}
        return Callers(sampling=bool(modes - {"deny"}))

    def servers_changed(self) -> None:
        self.directory.refresh()
        self.listing.forget_listings()
        self.callers = self._new_callers()
        for follower in list(self.followers.all):
            follower.reloaded()

    def _announce_late_server(self, caller: Caller) -> None:
        for follower in list(self.followers.all):
            if follower.caller == caller:
                follower.announce_changes()

    def _announce_late_tools(self) -> None:
        self.listing.list_again()
        self.announce_changed_tools()

    def announce_changed_tools(self) -> None:
        for follower in list(self.followers.all):
            follower.tell("notifications/tools/list_changed", b"")

    async def drain(self) -> None:
        """Refuse new requests, and give those that are open, and detached calls, their time."""
        self.stopping.set()
        self._drained = asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.options.drain):
                if self._calls:
                    logger.info("Stopping. Calls in flight have %g s.", self.options.drain)
                if self._calls or self._others:
                    await self._drained.wait()
                await self.engine.drain(self.options.drain)

    def close(self) -> None:
        """End what the engine, in closing, has not answered."""
        stopped = RpcError(SERVER_FAILED, "counterfoil stopped before the server answered.")
        for exchange in (*self._calls, *self._others):
            exchange.fail(stopped.body)
            exchange.stop("shutdown")
        self.directory.background.cancel()
