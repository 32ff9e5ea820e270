"""One seeded schedule: nodes, faults and agents, around a real engine and a real ledger."""

import asyncio
import logging
import random

from counterfoil.ledger.abbreviations import spelled_out
from counterfoil.ledger.rows import read_history
from counterfoil.operations.policy import Lookup, ServerPolicy
from tests.simulation.agents import Agent
from tests.simulation.checks import Checks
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
    "write, settle": {"key_argument": "key", "lookup": PLAIN, "settle_after": 10},
    "hinted": {},
}
# Most steps take milliseconds. The rare slow one is what lets others overtake it.
DELAYS_S = [0.001] * 12 + [0.005] * 4 + [0.03] * 3 + [0.4]
HISTORY = f"{spelled_out('state')}, {spelled_out('evidence')}, payloads"


class World(logging.Handler):
    def __init__(self, seed, storage, **focus):
        """`focus` fixes traits or rates of faults that the seed would otherwise choose."""
        super().__init__(logging.ERROR)
        self.random = random.Random(seed)
        self.storage = storage
        self.loop = VirtualLoop()
        self.trace, self.violations, self.nodes, self.tasks = [], [], [], []
        self.owners, self.numbers = set(), 0
        self.version = self.place = "first"
        self.jumped_s, self.is_reconfigured = 0, False
        self.checks = Checks(self)
        pick = self.random.choice
        self.faults = {
            "crash": pick([0, 0.002, 0.02]),
            "freeze": pick([0, 0, 0.01]),
            "ledger": pick([0, 0.01, 0.08]),
            "network": pick([0, 0.1, 0.3]),
            "stop": pick([0, 0.15]),
            "list change": pick([0, 0.2]),
            "error after effect": pick([0, 0, 0.3]),
            "clock": pick([0, 0, 0.3]),
        }
        self.traits = {
            "kind": pick(list(TOOLS)),
            "on_stop": pick(["cancel", "detach"]),
            "timeout": pick([None, None, 0.02]),
            "talk": pick([None] * 4 + ["question", "task"]),
            "approve": pick([False] * 5 + [True]),
            "change": pick([None] * 4 + ["version", "place", "policy"]),
        }
        for name, value in focus.items():
            (self.traits if name in self.traits else self.faults)[name] = value
        self.kind = self.traits["kind"]
        self.desk = Desk(self, honours_keys="keyed" in self.kind, idempotent=self.kind == "hinted")
        self.note("world", self.traits, self.faults)

    def run(self):
        """Returns the invariants that were broken."""
        self.storage.connection.execute("DELETE FROM operations; DELETE FROM notes")
        log = logging.getLogger("counterfoil")
        log.addHandler(self)
        propagated, log.propagate = log.propagate, False
        self.loop.set_exception_handler(lambda _, context: self.broke("no bug", context))
        try:
            self.loop.run_until_complete(self._live())
            self.checks.the_end()
        finally:
            self._end_everything()
            log.removeHandler(self)
            log.propagate = propagated
        return self.violations

    # What the nodes and the desk are built on

    def policy(self):
        fields = {name: self.traits[name] for name in ("on_stop", "timeout", "approve")}
        if self.traits["change"] == "policy" and self.is_reconfigured:
            fields["identity"] = ("title",)
        tools = {"create": TOOLS[self.kind] | fields}
        return ServerPolicy(tools=tools, trust_server_idempotency_hints=True, recipe=False)

    def wall(self):
        return 1.8e9 + self.loop.time() + self.jumped_s

    def later(self, callback, *arguments):
        self.loop.call_later(self.delay_s(), callback, *arguments)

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

    def delay_s(self):
        return self.random.choice(DELAYS_S) * (0.5 + self.random.random())

    # What happens between an agent's calls

    def stir(self):
        if not self.jumped_s and self.fault("clock"):
            self.jumped_s = self.random.choice([2 * 3600, 100 * 86400])
            self.note("the clock is set ahead", self.jumped_s)
        change = self.traits["change"]
        if change and not self.is_reconfigured and self.random.random() < 0.5:
            self.note("the config changes", change)
            self.is_reconfigured = True
            if change != "policy":
                setattr(self, change, "second")
            for node in list(self.nodes):
                node.crash()

    async def _live(self):
        for _ in range(self.random.randint(1, 3)):
            self.add_node()
        await asyncio.gather(
            *(Agent(self, f"t{n}").run() for n in range(self.random.randint(1, 2)))
        )
        self.faults = {}
        self.note("faults end")
        await asyncio.sleep(3.5)
        # Longer than the review that picks up what another node gave up on, and any backoff.
        for _ in range(800):
            if not any(self.checks.is_open(each.operation) for each in self.histories()):
                break
            await asyncio.sleep(5)

    def histories(self, condition="TRUE", *values):
        sql = f"SELECT {HISTORY} FROM operations WHERE {condition} ORDER BY id"
        return [read_history(*row) for row in self.storage.connection.execute(sql, values)]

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
