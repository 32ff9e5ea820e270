"""One seeded schedule: agents that want one ticket each, nodes, faults, and the invariants."""

import asyncio
import json
import logging
import random
from collections import Counter

from counterfoil.engine import Call
from counterfoil.ledger.rows import read_history
from counterfoil.ledger.verification import fault_in
from counterfoil.operations.ids import operation_id_at
from counterfoil.operations.policy import Lookup, ServerPolicy
from counterfoil.presentation.answers import Verdict
from tests.simulation.clock import VirtualLoop
from tests.simulation.desk import Desk
from tests.simulation.machines import Node, Storage

PLAIN = Lookup(tool="find", found="structuredContent.found")
FENCE = Lookup(tool="fence", found="structuredContent.found", final="structuredContent.fenced")
TOOLS = {
    "write": {},
    "write, lookup": {"key_argument": "key", "lookup": PLAIN},
    "write, fence": {"key_argument": "key", "lookup": FENCE},
    "keyed": {"effect": "keyed", "key_argument": "key"},
    "keyed, fence": {"effect": "keyed", "key_argument": "key", "lookup": FENCE},
    "hinted": {},
}
# Most steps take milliseconds. The rare slow one is what lets others overtake it.
DELAYS_S = [0.001] * 12 + [0.005] * 4 + [0.03] * 3 + [0.4]
DEFINITE = (Verdict.REPLY, Verdict.REPLAYED, Verdict.SETTLED)


class World(logging.Handler):
    def __init__(self, seed, storage):
        super().__init__(logging.ERROR)
        self.random = random.Random(seed)
        self.storage = storage
        self.loop = VirtualLoop()
        self.trace, self.violations, self.nodes, self.answers = [], [], [], []
        self.owners, self.numbers, self.sends = set(), 0, Counter()
        self.listings = {}
        pick = self.random.choice
        self.faults = {
            "crash": pick([0, 0.002, 0.02]),
            "freeze": pick([0, 0, 0.01]),
            "ledger": pick([0, 0.01, 0.08]),
            "network": pick([0, 0.1, 0.3]),
            "stop": pick([0, 0.15]),
            "list change": pick([0, 0.2]),
        }
        self.kind = pick(list(TOOLS))
        self.fields = {
            **TOOLS[self.kind],
            "on_stop": pick(["cancel", "detach"]),
            "timeout": pick([None, None, 0.02]),
        }
        self.policy = ServerPolicy(
            tools={"create": self.fields}, trust_server_idempotency_hints=True
        )
        self.desk = Desk(self, honours_keys="keyed" in self.kind, idempotent=self.kind == "hinted")
        self.note("world", self.kind, self.fields["on_stop"], self.fields["timeout"], self.faults)

    def run(self):
        """Returns the invariants that were broken."""
        self.storage.connection.execute("DELETE FROM operations; DELETE FROM notes")
        log = logging.getLogger("counterfoil")
        log.addHandler(self)
        propagated, log.propagate = log.propagate, False
        self.loop.set_exception_handler(lambda _, context: self.broke("no bug", context))
        try:
            self.loop.run_until_complete(self._live())
            self._check_the_end()
        finally:
            self._end_everything()
            log.removeHandler(self)
            log.propagate = propagated
        return self.violations

    # What the nodes and the desk are built on

    def later(self, callback, *arguments):
        self.loop.call_later(self._delay_s(), callback, *arguments)

    def fault(self, kind):
        return bool(self.faults) and self.random.random() < self.faults[kind]

    def new_number(self):
        self.numbers += 1
        return self.numbers

    def new_owner(self):
        owner = f"owner{self.new_number()}"
        self.owners.add(owner)
        return owner

    def add_node(self):
        node = Node(self)
        self.nodes.append(node)
        node.starting = self.loop.create_task(node.start())

    def note(self, *what):
        self.trace.append((round(self.loop.time(), 4), *what))

    def broke(self, invariant, detail):
        self.note("BROKE", invariant, detail)
        self.violations.append(invariant)

    def emit(self, record):
        if record.exc_info:
            self.broke("no bug", self.format(record))

    def _delay_s(self):
        return self.random.choice(DELAYS_S) * (0.5 + self.random.random())

    # The agents

    async def _live(self):
        for _ in range(self.random.randint(1, 3)):
            self.add_node()
        await asyncio.gather(*(self._agent(f"t{n}") for n in range(self.random.randint(1, 2))))
        self.faults = {}
        self.note("faults end")
        await asyncio.sleep(3.5)
        # Longer than the review that picks up what another node gave up on, and any backoff.
        for _ in range(100):
            if not any(self._unsettled(each.operation) for each in self.histories()):
                break
            await asyncio.sleep(5)

    async def _agent(self, title):
        """Calls until it gets a definite answer. It never means to have a second ticket."""
        key = self.random.choice([None, title])
        pinned = None
        for _ in range(4):
            node = pinned or await self._some_node()
            if not node.alive:
                return
            # Without a key, a copy that comes after the answer is rightly a new call.
            twin = await self._some_node() if key else node
            nodes = [node, twin] if self.random.random() < 0.3 else [node]
            endings = await asyncio.gather(*(self._call(each, title, key) for each in nodes))
            if "definite" in endings:
                return
            # Only the node that saw a cancellation cross its reply is sure to know of it yet.
            pinned = node if "crossed" in endings and not key else pinned
            await asyncio.sleep(self.random.choice([0, self._delay_s()]))

    async def _some_node(self):
        while not (ready := [node for node in self.nodes if node.alive and node.engine]):
            await asyncio.sleep(0.05)
        return self.random.choice(ready)

    async def _call(self, node, title, key):
        if not node.alive:
            return "died"
        ended, number = self.loop.create_future(), self.new_number()

        def end(how):
            if not ended.done():
                self.note("call", number, how)
                del node.waiting[on_death]
                ended.set_result(how)

        def on_death():
            end("died")

        def stop(reason):
            if not ended.done():
                end("stopped")
                waiter.stop(reason)

        def deliver(answer):
            if not ended.done():
                self._check_answer(answer)
                if self.random.random() < 0.1:
                    end("crossed")
                    self.later(crossed.set_result, None)
                    crossed.add_done_callback(lambda _: node.alive and waiter.stop())
                else:
                    end("definite" if answer.verdict in DEFINITE else answer.verdict.value)

        crossed = self.loop.create_future()
        node.waiting[on_death] = title
        operation_id = operation_id_at(1.8e9 + self.loop.time(), number.to_bytes(8))
        arguments = json.dumps({"title": title}).encode()
        self.note("call", number, title, key, node.ledger.owner)
        call = Call("create", arguments, key=key, request_id=number, operation_id=operation_id)
        waiter = node.engine.submit(node.server, call, deliver)
        node.stops.append(stop)
        if self.random.random() < 0.35:
            reason = self.random.choice(["stop", "stop", "dropped"])
            self.loop.call_later(self._delay_s() * 3, stop, reason)
        self.loop.call_later(
            30, lambda: ended.done() or (self.broke("answers", number), stop("stop"))
        )
        if await ended == "crossed":
            await crossed
        return ended.result()

    # The invariants

    def histories(self, condition="TRUE", *values):
        sql = f"SELECT state, evidence, payloads FROM operations WHERE {condition} ORDER BY id"
        return [read_history(*row) for row in self.storage.connection.execute(sql, values)]

    def check_sending(self, attempt):
        request, node = attempt.request, attempt.node
        self.note("send", request.name, request.operation_id, attempt.request_id)
        stored = self.histories("id = ?", request.operation_id)
        if request.name != "create":
            # A keyed call may be resent while another node's fence is already on its way.
            wanted = stored[0].operation.outcome == "pending"
            if request.name == "fence" and wanted and "keyed" not in self.kind:
                self.broke("no fence on wanted work", request.operation_id)
            return
        intents = [e for each in stored for e in each.evidence if e.kind == "dispatched"]
        if not intents or intents[-1].request_id != attempt.request_id:
            self.broke("intent before sending", request.operation_id)
        elif intents[-1].owner not in self.owners:
            self.broke("lease before sending", request.operation_id)
        if self.sends[request.operation_id]:
            listed = node.source.tools["create"].idempotent_hint and self.discovered_after_loss(
                attempt
            )
            if not ("keyed" in self.kind or listed):
                self.broke("no unauthorised resend", request.operation_id)
            joined = any(e.kind == "joined" for each in stored for e in each.evidence)
            if attempt.arguments["title"] not in node.waiting.values() and not joined:
                self.broke("no resend after Stop", request.operation_id)

    def discovered_after_loss(self, attempt):
        return attempt.node.source.tools is not self.listings[attempt.request.operation_id]

    def sent(self, attempt):
        if attempt.request.name == "create":
            self.sends[attempt.request.operation_id] += 1
            self.listings[attempt.request.operation_id] = attempt.node.source.tools

    def _check_answer(self, answer):
        operation = answer.operation
        self.note("answer", answer.verdict.value, operation and (operation.id, operation.outcome))
        if operation is None:
            return
        self.answers.append((operation.id, operation.outcome))
        if answer.verdict is Verdict.REPLY and answer.recorded:
            stored = self.histories("id = ?", operation.id)
            if not stored or stored[0].operation.outcome == "pending":
                self.broke("no acknowledged record lost", operation.id)

    def _unsettled(self, operation):
        final_lookup = self.fields.get("lookup") is FENCE
        return operation.outcome == "pending" or (
            operation.outcome == "unconfirmed" and final_lookup
        )

    def _check_the_end(self):
        tickets = self.desk.tickets
        made = {ticket.request.operation_id for ticket in tickets}
        titles = Counter(ticket.arguments["title"] for ticket in tickets)
        if self.kind != "hinted" and max(titles.values(), default=0) > 1:
            self.broke("no second effect", titles)
        histories = self.histories()
        stored = [(each.operation.id, each.operation.outcome) for each in histories]
        for operation_id, outcome in [*stored, *self.answers]:
            true = {
                "executed": operation_id in made,
                "not_executed": operation_id not in made,
                "failed": operation_id in self.desk.genuine_errors,
            }
            if not true.get(outcome, True):
                self.broke("no false outcome", (operation_id, outcome))
        for history in histories:
            if self._unsettled(history.operation):
                self.broke("all settles", history.operation.id)
            if fault_in(history) or history.operation.contradicted:
                self.broke("no false outcome", (history.operation.id, fault_in(history)))
        if all(node.alive for node in self.nodes):
            # What a caller was given unrecorded is stored once the ledger is back.
            told = {operation_id for operation_id, outcome in self.answers if outcome == "executed"}
            if not told <= {
                operation_id for operation_id, outcome in stored if outcome == "executed"
            }:
                self.broke("no acknowledged record lost", told)
        if not made <= {operation_id for operation_id, _ in stored}:
            self.broke("no acknowledged record lost", made)

    def _end_everything(self):
        self.loop.set_exception_handler(lambda *_: None)
        for node in self.nodes:
            node.alive = False
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks, timeout=0.01))
        self.loop.close()


def failures_among(seeds):
    storage = Storage()
    return {seed: broken for seed in seeds if (broken := World(seed, storage).run())}
