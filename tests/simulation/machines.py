"""A node's surroundings. The engine awaits nothing but these, and each wait may go wrong.

The ledger is the real SQLite one, on a database in memory, with leases as PostgreSQL has them.
"""

import asyncio
import json
from pathlib import Path

import apsw

from counterfoil.engine import Clock, Engine, Server
from counterfoil.ledger.interface import LedgerError
from counterfoil.ledger.sqlite import SqliteLedger, schema
from counterfoil.ledger.sqlite.batches import BatchWriter
from counterfoil.operations.destinations import Whereabouts
from counterfoil.sources.interface import ListedTool, ServerSigns, SourceError
from counterfoil.sources.mcp import tasks
from counterfoil.sources.mcp.replies import says_no_such_tool


class Storage:
    def __init__(self):
        self.connection = apsw.Connection(":memory:", statementcachesize=256)
        # Or a statement that a partial index may serve is compiled again for each set of values.
        self.connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
        schema.migrate(self.connection, Path("memory"))
        self.batches = BatchWriter(self.connection)


class Node:
    """One process. It is its ledger's connections and its view of the owners."""

    def __init__(self, world):
        self.world = world
        self.alive = True
        self.frozen_until = 0.0
        self.me = world.new_owner()
        self.engine = self.starting = None
        self.waiting = {}
        """What to call for each open call if the node dies, with the call's title."""
        self.stops = []
        self.source = Link(self)
        self.server = Server(self.source, world.policy())
        self.ledger = SqliteLedger(Path("memory"), self, self, world.storage.batches, self)
        self.ledger.secret = lambda create: self.run(lambda _: None)

    async def start(self):
        loop = asyncio.get_running_loop()
        clock = Clock(self.world.wall, loop.time, lambda: "one boot")
        self.engine = await Engine.start(self.ledger, clock=clock)
        self.engine.attach(self.server)

    def crash(self):
        if self.alive:
            self.alive = False
            self.world.note("crash", self.ledger.owner)
            self.world.owners.discard(self.ledger.owner)
            for on_death in list(self.waiting):
                on_death()
            self.world.later(self.world.add_node)

    def freeze(self):
        """It hears nothing for longer than its lease, and then takes a new one."""
        self.world.note("freeze", self.ledger.owner)
        self.frozen_until = self.world.loop.time() + 3
        self.world.owners.discard(self.ledger.owner)
        self.world.loop.call_at(self.frozen_until + 0.01, self._take_new_lease)
        self.ledger.holds = lambda owner: owner in self.world.owners and owner == self.ledger.owner

    def _take_new_lease(self):
        if self.alive and self.ledger.owner not in self.world.owners:
            self.ledger.owner = self.world.new_owner()

    def hear(self, callback, *arguments):
        """Something reaches this node, after a while, if it lives."""

        def arrive():
            if self.world.loop.time() < self.frozen_until:
                self.world.loop.call_at(self.frozen_until + 1e-6, arrive)
            elif self.alive:
                callback(*arguments)

        self.world.later(arrive)

    def tempt_fate(self):
        if self.alive and self.world.fault("crash"):
            self.crash()
        elif self.alive and self.world.fault("freeze"):
            self.freeze()

    def run(self, job):
        world = self.world
        future = world.loop.create_future()

        def settle(result, failed):
            if not future.done():
                future.set_exception(LedgerError("injected")) if failed else future.set_result(
                    result
                )

        def execute():
            if world.fault("ledger"):
                self.hear(settle, None, True)
                if world.random.random() < 0.3:  # It lands after it was reported failed.
                    world.later(job, world.storage.connection)
            else:
                result = job(world.storage.connection)
                self.tempt_fate()
                self.hear(settle, result, world.fault("ledger"))

        self.tempt_fate()
        if self.alive:
            world.later(execute)
            self._interfere()
        return future

    def _interfere(self):
        """Left to chance, too little would happen during a commit."""
        if self.stops and self.world.fault("stop"):
            self.world.loop.call_soon(self.stops.pop(), "stop")
        if self.world.fault("list change"):
            self.world.desk.restarts(0.8 if self.world.checks.sends else 0.1)
            self.source.tools = self.source.listing()

    async def rows(self, sql, *values):
        return await self.run(lambda connection: connection.execute(sql, values).fetchall())

    def is_alive(self, owner):
        return owner in self.world.owners

    async def close(self):
        pass

    def release(self):
        pass


class Link:
    """The node's `Source`: a network between it and the desk."""

    name, account = "desk", ""

    def __init__(self, node):
        self.node, self.world = node, node.world
        self.ready = True
        self.tools = self.listing()
        self.identity, self.place = self.world.version, self.world.place

    def listing(self):
        return {"create": ListedTool("create", b"{}", idempotent_hint=self.world.desk.idempotent)}

    def whereabouts(self, tool):
        return Whereabouts({"its version": self.identity, "its database": self.place}, "mcp.json")

    def is_ready(self, caller):
        return self.ready

    async def connect(self, caller):
        self.node.tempt_fate()
        connected = self.world.loop.create_future()
        self.node.hear(lambda: connected.done() or connected.set_result(None))
        await connected
        if self.world.fault("network"):
            raise SourceError("no connection")
        self.ready = True

    def signs(self, caller):
        return ServerSigns("desk")

    def snapshot(self, caller):
        return self.tools

    async def discover(self, caller):
        await self.connect(caller)
        self.tools = self.listing()
        return self.tools

    def prepare(self, request, listener):
        return Attempt(self, request, listener)

    async def poll_task(self, task, caller):
        connection = TaskConnection(self)
        described = await tasks.describe(connection, task, caller)
        return await tasks.end_of(described, connection, task.id, caller)

    def take_restart_notice(self, caller):
        return False


class TaskConnection:
    """What the real code for tasks needs of a connection. It is new, so it knows of no task."""

    modern = False
    error = SourceError

    def __init__(self, link):
        self.link, self.log, self.task_holders = link, link, {}
        self._tasks = link.world.desk.tasks

    async def fetch(self, method, params, caller):
        await self.link.connect(caller)
        if self._tasks is not self.link.world.desk.tasks:
            raise SourceError("the connection ended when the server restarted")
        return self.link.world.desk.about_task(method, params["taskId"])


class Attempt:
    protocol_version = "simulated"

    def __init__(self, link, request, listener):
        self.link, self.node, self.world = link, link.node, link.world
        self.request, self.listener = request, listener
        self.arguments = json.loads(request.arguments)
        self.round = int("inputResponses" in request.extra)
        self.request_id = self.world.new_number()
        self.cancelled = self.over = False

    def send(self):
        world = self.world
        if not self.node.alive:
            return
        world.checks.sending(self)
        if world.fault("network"):
            self.link.ready = False
            self.report("refused", SourceError("404"), retry=True)
            return
        world.checks.sent(self)
        if world.fault("network"):
            self.report("lost", SourceError("cut"))
            world.desk.restarts()
            if world.random.random() < 0.5:
                return
        world.later(world.desk.receive, self)
        self.node.tempt_fate()

    def answer(self, reply):
        if self.world.fault("network"):
            self.world.desk.restarts()
            self.report("lost", SourceError("cut"))
        elif says_no_such_tool(reply, self.request.name, listed=True):
            self.report("refused", SourceError("no such tool"), retry=False, reply=reply)
        else:
            self.report("replied", reply)

    def report(self, how, *arguments, **keywords):
        def tell():
            if not self.over:
                self.over = True
                getattr(self.listener, how)(*arguments, **keywords)

        self.node.hear(tell)

    def cancel(self, reason):
        if self.node.alive:
            self.world.later(setattr, self, "cancelled", True)

    def abandon(self):
        self.over = True
