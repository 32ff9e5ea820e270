"""Kills gateways under load, while agents go on asking for each ticket until they have an answer.

Every ticket that an agent wants has its own title, so two tickets with one title are a duplicate.
"""

import asyncio
import itertools
import random
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass, field

from counterfoil.ledger.opening import is_postgres
from tests.campaign.nodes import HttpNode, StdioNode
from tests.support.gateway import write_config

KEYED_TOOL, PLAIN_TOOL = "create_ticket", "create_plain_ticket"
CALLS_BEFORE_A_KILL = 4
# About as long as those calls take, so that kills fall on every stage of them.
KILL_WINDOW_S = 0.06
# An agent that is told anything but "executed" this often gives up.
MOST_ANSWERS = 3


@dataclass
class Wish:
    """One ticket that an agent wants, and the replies that it got."""

    title: str
    tool: str
    key: str | None
    calls: int = 0
    replies: list = field(default_factory=list)


@dataclass
class Kill:
    at: float
    newest_ticket: int
    caught: list = field(default_factory=list)
    """For each call that it left without a reply: the title, and whether it was a repeat."""


def told(reply):
    return reply.get("result", {}).get("_meta", {}).get("counterfoil/operation", {})


class Campaign:
    def __init__(self, desk, ledger, seed, *, protected=True):
        self.desk, self.ledger = desk, ledger
        self.wishes, self.kills, self.stops = [], [], 0
        self._random = random.Random(seed)
        self._numbers = itertools.count(1)
        # Most calls to a dead PostgreSQL node are repeated within its lease, and some after it.
        self._kind, self._size, self._longest_pause_s = (
            (HttpNode, 3, 20) if is_postgres(ledger) else (StdioNode, 4, 1)
        )
        unprotected = {"tools": {PLAIN_TOOL: {"on_repeat": "run"}}}
        self._tools = [KEYED_TOOL, PLAIN_TOOL] if protected else [PLAIN_TOOL]
        self._keyed_share = 0.5 if protected else 0
        self._config = write_config(
            desk.directory / "mcp.json",
            {"desk": desk.entry},
            servers={"desk": desk.policy if protected else unprotected},
        )
        self._live, self._calls, self._killed = [], {}, {}
        self._started = asyncio.Event()

    async def run(self, kills, seconds=None):
        """Return when every agent has finished. The nodes stay up until `close`."""
        async with asyncio.TaskGroup() as self._tasks:
            await asyncio.gather(*(self._start_node() for _ in range(self._size)))
            load = self._tasks.create_task(self._keep_loading())
            began = time.monotonic()
            while len(self.kills) < kills and not (seconds and time.monotonic() - began > seconds):
                await self._kill(await self._any_node(among=2))
                self._tasks.create_task(self._start_node())
            load.cancel()
            self._longest_pause_s = 1

    async def close(self):
        for node in self._live:
            await node.kill()
            await node.close_connections()

    async def _start_node(self):
        node = await self._kind.start(self._config, self.ledger)
        self._calls[node] = set()
        self._live.append(node)
        self._started.set()

    async def _any_node(self, among=1):
        while len(self._live) < among:
            self._started.clear()
            await self._started.wait()
        return self._random.choice(self._live)

    async def _keep_loading(self):
        while True:
            await asyncio.sleep(self._random.expovariate(8))
            self._tasks.create_task(self._agent())

    async def _kill(self, node):
        for _ in range(CALLS_BEFORE_A_KILL):
            self._tasks.create_task(self._agent(node))
            await asyncio.sleep(self._random.uniform(0, KILL_WINDOW_S / CALLS_BEFORE_A_KILL))
        self._live.remove(node)
        node.process.kill()
        self._killed[node] = Kill(time.time(), self._newest_ticket())
        self.kills.append(self._killed[node])
        self._tasks.create_task(self._bury(node))

    async def _bury(self, node):
        await node.ended()
        # Replies that were written before the death are still read.
        if calls := self._calls.pop(node):
            await asyncio.wait(calls)
        await node.close_connections()

    def _newest_ticket(self):
        with closing(sqlite3.connect(self.desk.directory / "desk.db", timeout=60)) as db:
            return db.execute("SELECT coalesce(max(id), 0) FROM tickets").fetchone()[0]

    async def _agent(self, node=None):
        title = f"ticket {next(self._numbers)}"
        key = f"key of {title}" if self._random.random() < self._keyed_share else None
        wish = Wish(title, self._random.choice(self._tools), key)
        self.wishes.append(wish)
        if self._random.random() < 0.2:
            self._slow_down(title)
        while True:
            reply = await self._call(node if node in self._live else await self._any_node(), wish)
            if reply is not None:
                wish.replies.append(reply)
                # The same call after a reply that arrived, without a key, asks for a second ticket.
                done = "structuredContent" in reply.get("result", {})
                if done or told(reply).get("outcome") == "executed":
                    return
                if len(wish.replies) == MOST_ANSWERS:
                    return
            node = None
            at_once = self._random.random() < 0.3
            await asyncio.sleep(0 if at_once else self._random.uniform(0, self._longest_pause_s))

    def _slow_down(self, title):
        """The desk lingers over this ticket, and may commit it after its caller has died."""
        point = self._random.choice(["before_commit", "after_commit"])
        barrier = self.desk.hold(point, title, ignore_cancel=self._random.random() < 0.5)

        async def release():
            await asyncio.sleep(self._random.uniform(0, 1))
            barrier.release()

        self._tasks.create_task(release())

    async def _call(self, node, wish):
        params = {"name": wish.tool, "arguments": {"title": wish.title}}
        if wish.key:
            params["_meta"] = {"counterfoil/key": wish.key}
        may_stop = wish.key or node.hears_replies_after_stop
        stops = may_stop and self._random.random() < 0.15
        wish.calls += 1
        call = asyncio.create_task(
            node.call(params, self._random.uniform(0, 0.03) if stops else None)
        )
        calls = self._calls[node]
        calls.add(call)
        reply = await call
        calls.discard(call)
        if reply is None and node in self._killed:
            self._killed[node].caught.append((wish.title, wish.calls > 1))
        elif reply is None and stops:
            self.stops += 1
        elif reply is None:
            raise RuntimeError(f"A gateway that was not killed gave no reply for {wish.title}.")
        return reply
