"""Real engines on a real ledger, before a destination whose every step the test takes by hand.

It reaches orders of events that a server in another process cannot be made to produce at will.
"""

import asyncio
import json
import time

from counterfoil.engine import Call, Clock, Engine, Server, Settings
from counterfoil.ledger.interface import LedgerError, Query
from counterfoil.ledger.opening import open_ledger
from counterfoil.operations.destinations import Whereabouts
from counterfoil.operations.policy import ServerPolicy
from counterfoil.operations.policy_reader import read_policy
from counterfoil.sources.interface import ListedTool, Reply, SourceError

PLAIN_LOOKUP = {"tool": "find", "found": "structuredContent.found"}
FENCING_LOOKUP = {**PLAIN_LOOKUP, "tool": "fence", "final": "structuredContent.fenced"}
LOOKED_UP = {"key_argument": "key", "lookup": PLAIN_LOOKUP}
FENCED = {"key_argument": "key", "lookup": FENCING_LOOKUP}


def result(text, **members):
    body = {"content": [{"type": "text", "text": text}], **members}
    return Reply("tool_error" if members.get("isError") else "result", json.dumps(body).encode())


async def until(condition):
    """Wait for what the ledger's own threads and timers bring about."""
    async with asyncio.timeout(60):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.005)


class Arrival:
    """An attempt, which the test commits and answers."""

    protocol_version = "test"

    def __init__(self, desk, request, listener):
        desk.request_ids += 1
        self.request_id = desk.request_ids
        self.desk, self.request, self.listener = desk, request, listener
        self.arguments = json.loads(request.arguments or b"{}")
        self.cancelled = asyncio.Event()
        self.abandoned = False

    def send(self):
        if self.request.name in ("find", "fence"):
            self.desk.look_up(self)
        else:
            self.desk.received.append(self)
            self.desk.arrivals.put_nowait(self)

    def cancel(self, reason):
        self.cancelled.set()

    def abandon(self):
        self.abandoned = True

    def commit(self):
        if self.arguments.get("key") not in self.desk.fenced:
            self.desk.tickets.append(self.arguments)

    def finish(self):
        self.commit()
        self.listener.replied(result(f"ticket {len(self.desk.tickets)}"))

    def lose(self):
        self.listener.lost(SourceError("the connection closed"))


class HandDesk:
    name, identity, account = "desk", "by hand", ""

    def __init__(self):
        self.tickets, self.received, self.lookups, self.fenced = [], [], [], set()
        self.arrivals = asyncio.Queue()
        self.request_ids = 0
        self.tools = self.next_tools = {"create": ListedTool("create", b'{"name":"create"}')}
        self.down = self.lookup_down = self.restarted = False
        self.task_replies = asyncio.Queue()

    def describe(self, **hints):
        return {"create": ListedTool("create", b'{"name":"create"}', **hints)}

    def look_up(self, arrival):
        self.lookups.append(arrival.request.name)
        if self.lookup_down:
            arrival.listener.replied(result("down", isError=True))
            return
        key = arrival.arguments["key"]
        found = any(ticket.get("key") == key for ticket in self.tickets)
        if arrival.request.name == "fence" and not found:
            self.fenced.add(key)
        facts = {"found": found, "fenced": key in self.fenced}
        arrival.listener.replied(result("it is there" if found else "no", structuredContent=facts))

    def whereabouts(self, tool):
        return Whereabouts()

    def is_ready(self, caller):
        return not self.down

    async def connect(self, caller):
        if self.down:
            raise SourceError("the desk is down")

    def signs(self, caller):
        return None

    def snapshot(self, caller):
        return self.tools

    async def discover(self, caller):
        if self.next_tools is None:
            raise SourceError("the listing failed")
        self.tools = self.next_tools
        return self.tools

    def prepare(self, request, listener):
        return Arrival(self, request, listener)

    async def poll_task(self, task, caller):
        return 0.01 if self.task_replies.empty() else self.task_replies.get_nowait()

    def take_restart_notice(self, caller):
        restarted, self.restarted = self.restarted, False
        return restarted

    async def close(self):
        pass


class Gate:
    """A real ledger whose commits the test can hold back, fail, or fail after they have landed."""

    def __init__(self, ledger):
        self._ledger = ledger
        self.open = asyncio.Event()
        self.open.set()
        self.reached = asyncio.Event()
        self.failing = False
        self.acknowledgements_to_lose = 0

    def __getattr__(self, name):
        return getattr(self._ledger, name)

    async def commit(self, changes):
        self.reached.set()
        await self.open.wait()
        if self.failing:
            raise LedgerError("The disk is full.")
        applied = await self._ledger.commit(changes)
        if self.acknowledgements_to_lose:
            self.acknowledgements_to_lose -= 1
            raise LedgerError("The connection broke.")
        return applied


class Node:
    """One process's engine."""

    def __init__(self, engine, server):
        self.engine, self.server, self.ledger = engine, server, engine.ledger

    def call(self, title="printer", *, arguments=None, **fields):
        """Submit a call. The future that is returned has its `waiter`."""
        answered = asyncio.get_running_loop().create_future()
        raw = arguments or json.dumps({"title": title}).encode()
        waiter = self.engine.submit(self.server, Call("create", raw, **fields), answered.set_result)
        return Pending(answered, waiter)

    async def operations(self):
        return (await self.engine.select(Query()))[::-1]

    async def outcome_is(self, outcome, index=0):
        async def reached():
            operations = await self.operations()
            return operations[index:] and operations[index].outcome == outcome and operations[index]

        return await until(reached)

    async def evidence(self, index=0):
        history = await self.engine.history((await self.operations())[index].id)
        return history.evidence

    async def facts(self, index=0):
        return [entry.kind.value for entry in await self.evidence(index)]

    async def recorded(self, fact):
        async def there():
            return fact in await self.facts()

        await until(there)

    async def crash(self):
        """End as a killed process does: nothing more is written, and its owner is dead."""
        self.ledger.failing = True
        self.ledger.open.set()
        await self.engine.close()


class Pending:
    def __init__(self, answered, waiter):
        self.answered, self.stop, self.delivered = answered, waiter.stop, waiter.delivered

    def __await__(self):
        return self.answered.__await__()


class Rig:
    def __init__(self, location):
        self.location = location
        self.desk = HandDesk()
        self.skipped_s = 0.0
        self.jumped_s = 0.0
        """The wall clock was set ahead by this much, with no time passing."""
        self._nodes = []

    async def node(self, *, trusted=False, settings=None, **policy):
        ledger = Gate(await open_ledger(self.location))
        clock = Clock(
            lambda: time.time() + self.skipped_s + self.jumped_s,
            lambda: time.monotonic() + self.skipped_s,
            lambda: "one boot",
        )
        engine = await Engine.start(ledger, settings=settings or Settings(), clock=clock)
        tools = {"create": read_policy(policy)}
        server = Server(
            self.desk, ServerPolicy(tools=tools, trust_server_idempotency_hints=trusted)
        )
        engine.attach(server)
        self._nodes.append(Node(engine, server))
        return self._nodes[-1]

    async def arrival(self):
        return await asyncio.wait_for(self.desk.arrivals.get(), 60)

    async def finished(self, pending):
        (await self.arrival()).finish()
        return await pending

    async def lost_after_commit(self, pending):
        arrival = await self.arrival()
        arrival.commit()
        arrival.lose()
        return await pending

    async def close(self):
        for node in self._nodes:
            node.ledger.open.set()
            await node.engine.close()
