"""A trial: one agent, one gateway and the desk, with the moves that scenarios are made of.

Every wait is for an event. Where a gateway is free never to cause that event, as with passing on
a cancellation, the wait gives up after the rig's patience.
"""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from counterfoil.testing.barriers import Barrier
from counterfoil.testing.client import LEGACY
from counterfoil.testing.desk import POLICY, Arrival, Ticket, TicketDesk
from counterfoil.testing.gateway import STATUS_TOOL, Call, Gateway
from counterfoil.testing.journal import DEADLINE_S, KitError, KitEvent, wait_until
from counterfoil.testing.launch import COUNTERFOIL
from counterfoil.testing.proxy import FaultProxy
from counterfoil.testing.told import Claim, Told, is_true, read_told


@dataclass(frozen=True)
class Setup:
    """How much help the destination and the caller give."""

    name: str
    summary: str
    tool: str
    policy: Mapping[str, Any] | None
    caller_has_key: bool = False

    @property
    def fences(self) -> bool:
        return bool(self.policy and "final" in self.policy["tools"][self.tool]["lookup"])


PLAIN = Setup("plain", "The tool has no key and no lookup", "create_plain_ticket", None)
KEYED = Setup(
    "keyed", "The tool has a key and a lookup; the caller sends no key", "create_ticket", POLICY
)
CALLER_KEY = Setup(
    "caller-key", "The same tool; the caller repeats its own key", "create_ticket", POLICY, True
)
SETUPS = {setup.name: setup for setup in (PLAIN, KEYED, CALLER_KEY)}


@dataclass(frozen=True)
class Rig:
    """What is under test, and the desk that counts. Its trials run one at a time."""

    desk: TicketDesk
    command: Sequence[str] = COUNTERFOIL
    upstream: Literal["http", "stdio"] = "http"
    protocol_version: str = LEGACY
    patience_s: float = DEADLINE_S


@dataclass(frozen=True)
class Statement:
    """Something that the caller was told, judged against the desk's table."""

    claim: Claim
    text: str
    true: bool


@dataclass(frozen=True)
class TrialReport:
    wanted: int
    tickets: list[Ticket]
    arrivals: list[Arrival]
    statements: list[Statement]
    events: list[KitEvent] = field(repr=False)

    @property
    def duplicates(self) -> int:
        return max(0, len(self.tickets) - self.wanted)

    @property
    def truthful(self) -> bool:
        return all(statement.true for statement in self.statements)


class Trial:
    def __init__(self, rig: Rig, setup: Setup) -> None:
        self.desk = rig.desk
        self.setup = setup
        self.calls: list[Call] = []
        self._rig = rig
        self._journal = rig.desk.barriers.journal
        self._began = self._journal.add("caller", "began")
        self._directory = rig.desk.directory / f"trial-{self._began}"
        self.title = f"Printer {self._began} on fire"
        self._key = str(uuid.uuid4())
        self._wanted = 1
        self._gateways = 0
        with ExitStack() as self._stack:
            server = rig.desk.serve() if rig.upstream == "http" else rig.desk.command
            self.proxy = self._stack.enter_context(FaultProxy(rig.desk.barriers, server))
            self.gateway = self.add_gateway()
            self._stack = self._stack.pop_all()

    def add_gateway(self) -> Gateway:
        """Start a gateway process. All of a trial's gateways share one ledger."""
        self._gateways += 1
        gateway = Gateway(
            self.desk.barriers,
            self._directory / str(self._gateways),
            self.proxy,
            self.setup.policy,
            protocol_version=self._rig.protocol_version,
            command=self._rig.command,
            ledger=self._directory / "ledger.db",
        )
        return self._stack.enter_context(gateway)

    def call(self) -> Call:
        """Ask for the ticket, under a new request id."""
        if not self.gateway.connected:
            self.gateway.restart()
        if self.calls and self.calls[-1].told and self.calls[-1].told.claim == "not_executed":
            self._key = str(uuid.uuid4())
        key = {"operation_id": self._key} if self.setup.caller_has_key else {}
        self.calls.append(self.gateway.start(self.setup.tool, {"title": self.title, **key}))
        return self.calls[-1]

    def call_until(
        self, point: Literal["before_commit", "after_commit"], *, ignore_cancel: bool = False
    ) -> Barrier:
        """Call, and return once the desk holds the call at `point`."""
        barrier = self.desk.hold(point, self.title, ignore_cancel=ignore_cancel)
        call = self.call()
        wait_until(lambda: barrier.reached or call.answered, "the call to reach the desk")
        if not barrier.reached:
            raise KitError(f"The call never reached the desk. Its answer was: {call.wait().text}")
        return barrier

    def answer(self) -> Told:
        """Wait for the answer to the last call. An agent that gets none gives up in the end."""
        call = self.calls[-1]
        if self._patiently(lambda: call.answered):
            return call.wait()
        call.stop()
        return call.hear(Told("nothing"), "answer")

    def stop(self) -> None:
        """Press Stop, and give the cancellation time to reach the desk."""
        self.calls[-1].stop()
        self._patiently(lambda: self.arrivals()[-1].cancelled_at)

    def release(self, barrier: Barrier) -> None:
        """Let the held call go on, and wait for its worker to end."""
        barrier.release()
        self._patiently(lambda: all(arrival.ended for arrival in self.arrivals()))

    def ask(self, *, expect_answer: bool = True) -> Told:
        """Find out what became of the last call, by whatever means this caller has."""
        call = self.calls[-1]
        if STATUS_TOOL in self.gateway.tools:
            if self.setup.policy:
                self._patiently(lambda: any(event.kind == "lookup" for event in self.events()))
            can_settle = expect_answer and self.setup.policy
            return self.gateway.status(call, settle=self._rig.patience_s if can_settle else 0)
        if self.setup.caller_has_key:
            reply = self.gateway.ask("find_ticket", {"operation_id": self._key})
            return call.hear(read_told(reply), "lookup")
        return call.hear(Told("nothing"), "status")

    def call_again(self) -> Told:
        self.call()
        return self.answer()

    def call_again_unless_created(self) -> None:
        """What an agent does when it still wants the ticket."""
        told = self.calls[-1].told
        if told is None or told.claim != "executed":
            self.call_again()

    def want_another(self) -> None:
        """The next call is no retry: it asks for one more ticket just like the first."""
        self._wanted += 1
        self._key = str(uuid.uuid4())
        self._journal.add("caller", "wanted", count=self._wanted)

    def crash(self) -> None:
        self.gateway.kill()
        self.gateway.restart()

    def switch_lookup(self, *, on: bool) -> None:
        self.desk.switch_lookup(on=on)
        self._journal.add("server", "lookup_switched", on=on)

    def arrivals(self) -> list[Arrival]:
        return self.desk.arrivals(self.title)

    def events(self) -> list[KitEvent]:
        return self._journal.events(after=self._began)

    def report(self) -> TrialReport:
        events = self.events()
        tickets = self.desk.tickets(self.title)
        return TrialReport(self._wanted, tickets, self.arrivals(), [*_statements(events)], events)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.desk.barriers.release_all()
        self.desk.switch_lookup(on=True)
        self._stack.close()

    def _patiently(self, condition: Callable[[], object]) -> bool:
        with suppress(KitError):
            return bool(wait_until(condition, "", self._rig.patience_s))
        return False


def _statements(events: list[KitEvent]) -> Iterator[Statement]:
    """A denial answers for every request so far, even one that commits later."""
    commits = [event for event in events if event.kind == "committed"]
    wanted_since = 0
    for event in events:
        if event.kind == "wanted":
            wanted_since = event.sequence
        if event.kind == "told":
            claim = event.data["claim"]
            when = [c.data["arrival"] if claim == "not_executed" else c.sequence for c in commits]
            effects = sum(wanted_since < moment < event.sequence for moment in when)
            yield Statement(claim, event.data["text"], is_true(claim, effects))
