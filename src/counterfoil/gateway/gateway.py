"""What all callers share: the servers, the limits, and the requests that are open."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from counterfoil.app.assembly import Assembly
from counterfoil.errors import CounterfoilError
from counterfoil.gateway.catalog import Catalog
from counterfoil.gateway.codes import BUSY, DECLINED, SERVER_FAILED
from counterfoil.gateway.directory import Directory, Upstream
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.following import Follower
from counterfoil.gateway.methods import Methods
from counterfoil.gateway.params import Callers
from counterfoil.gateway.rounds import RoundStates
from counterfoil.gateway.sampling import Approve, SamplingGate
from counterfoil.gateway.tasks import Tasks
from counterfoil.gateway.tools import Tools
from counterfoil.sources.interface import Caller
from counterfoil.wire.messages import RpcError

logger = logging.getLogger(__name__)

MAX_OTHER_REQUESTS = 10_000
"""Open at once, beside the tool calls, which the engine limits. Listen streams count."""


class Gateway:
    def __init__(self, assembly: Assembly) -> None:
        self.options = assembly.config.options
        self.engine = assembly.engine
        self.directory = Directory(assembly, self._announce_late_server)
        self.catalog = Catalog(self.directory)
        self.tasks = Tasks(self.engine, self.directory, self.catalog)
        self.tools = Tools(assembly.toolbox, self.directory, self.tasks)
        self.callers = self._new_callers()
        self.round_states = RoundStates()
        self.followers: set[Follower] = set()
        self.stopping = asyncio.Event()
        self._methods = Methods(self)
        self._sampling = SamplingGate()
        self._calls: set[Exchange] = set()
        self._others: set[Exchange] = set()
        self._drained: asyncio.Event | None = None
        self._background: set[asyncio.Task[None]] = set()
        assembly.toolbox.on_late_tools = self._announce_late_tools
        assembly.on_change = self.servers_changed

    def serve(self, exchange: Exchange) -> None:
        try:
            if self._drained is not None:
                raise RpcError(BUSY, "Not sent: counterfoil is shutting down. Try again shortly.")
            if exchange.method == "tools/call":
                self._calls.add(exchange)
                self.tools.call(exchange)
            elif len(self._others) < MAX_OTHER_REQUESTS:
                self._others.add(exchange)
                exchange.run(self._methods.handler_for(exchange)(exchange))
            else:
                raise RpcError(BUSY, f"Not sent: {MAX_OTHER_REQUESTS} requests are open already.")
        except RpcError as error:
            exchange.fail(error.body)

    def ended(self, exchange: Exchange) -> None:
        (self._calls if exchange.method == "tools/call" else self._others).discard(exchange)
        if self._drained is not None and not self._calls and not self._others:
            self._drained.set()

    async def admit_sampling(
        self, upstream: Upstream | None, principal: str, params: bytes, approve: Approve
    ) -> bytes:
        if upstream is None:
            raise RpcError(DECLINED, "A server that is not in the config may not use the model.")
        policy = upstream.policy.sampling
        return await self._sampling.admit(upstream.name, policy, principal, params, approve)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run a chore that nobody waits for. A server's failure at it is no news."""

        async def run() -> None:
            try:
                await work
            except CounterfoilError as error:
                logger.debug("%s", error)

        task = asyncio.create_task(run())
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        task.add_done_callback(lambda _: work.close())

    def _new_callers(self) -> Callers:
        modes = {upstream.policy.sampling.mode for upstream in self.directory.upstreams}
        return Callers(sampling=bool(modes - {"deny"}))

    def servers_changed(self) -> None:
        self.directory.refresh()
        self.tools.forget_listings()
        self.callers = self._new_callers()
        for follower in list(self.followers):
            follower.reloaded()

    def _announce_late_server(self, caller: Caller) -> None:
        for follower in list(self.followers):
            if follower.caller == caller:
                follower.announce_changes()

    def _announce_late_tools(self) -> None:
        for follower in list(self.followers):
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
        for task in self._background:
            task.cancel()
        self.directory.close()
