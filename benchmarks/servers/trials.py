"""One trial: an agent wants one effect, a fault strikes, and the agent asks again."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum

from benchmarks.servers.agent import Agent
from benchmarks.servers.pair import Case, Pair
from benchmarks.servers.relay import Break
from counterfoil.ledger.interface import History
from counterfoil.operations.operation import Operation
from counterfoil.recipes import shelf
from counterfoil.testing.client import Reply
from counterfoil.testing.journal import DEADLINE_S, wait_until
from counterfoil.testing.told import Told, read_told


class Fault(Enum):
    NONE = "no fault"
    BACKEND_REQUEST_LOST = "backend request lost"
    BACKEND_REPLY_LOST = "backend reply lost"
    TIMEOUT = "504 after the commit"
    STOP = "Stop"
    REQUEST_LOST = "MCP request lost"
    TWIN = "older twin"
    REPLY_LOST = "MCP reply lost"
    KILL = "kill -9"


_AT_THE_RELAY = {
    Fault.BACKEND_REQUEST_LOST: Break.REQUEST,
    Fault.BACKEND_REPLY_LOST: Break.REPLY,
    Fault.TIMEOUT: Break.TIMEOUT,
}
_NEVER_ARRIVES = (Fault.REQUEST_LOST, Fault.TWIN)
# The calls of each group are under way at once, so that one restart serves them all.
_TOGETHER = (
    (Fault.NONE,),
    tuple(_AT_THE_RELAY),
    (Fault.STOP,),
    (*_NEVER_ARRIVES, Fault.REPLY_LOST),
    (Fault.KILL,),
)
# The mail server takes over a minute to give up on a lost reply.
_PATIENCE_S = 3 * DEADLINE_S


def faults_of(pair: Pair) -> list[Fault]:
    """A backend that is a file has no connection to lose, and only HTTP has a 504."""
    impossible = {Fault.NONE}
    if not pair.speaks_http:
        impossible.add(Fault.TIMEOUT)
    if not pair.relay:
        impossible.update(_AT_THE_RELAY)
    return [fault for fault in Fault if fault not in impossible]


@dataclass
class ServerTrial:
    pair: Pair
    tool: str
    case: Case
    fault: Fault
    meanwhile: Callable[[], object] | None = None
    """What someone else does after the call is sent, and before anyone can look."""

    landed: int = 0
    """The effects of the first call, counted at the backend."""
    effects: int = 0
    """The effects of all calls."""
    answers: list[Told] = field(default_factory=list)
    history: History | None = None
    """The first call, as the ledger has it."""
    _baseline: int = 0
    _reply: Reply | None = None

    def __str__(self) -> str:
        evidence = self.history.evidence if self.history else ()
        details = "; ".join(dict.fromkeys(entry.detail for entry in evidence if entry.detail))
        counts = f"{self.landed} landed, {self.effects} in the end"
        title = f"{self.pair.title} {self.tool}, {self.fault.value}"
        return f"{title}: {self.outcome}, {counts} ({details})"

    @property
    def operation(self) -> Operation | None:
        return self.history and self.history.operation

    @property
    def outcome(self) -> str:
        """With no ledger, it is what the first reply's `isError` says, if a reply came."""
        if self.operation:
            return self.operation.outcome.value
        result = self.answers[0].result
        return "unconfirmed" if not result else "failed" if result.get("isError") else "executed"

    @property
    def false(self) -> bool:
        if self.fault is Fault.TWIN and self.operation and self.operation.answered:
            return False  # an idempotent call was sent again, and found its work done
        return self.outcome in (("failed", "not_executed") if self.landed else ("executed",))

    @property
    def resends(self) -> int:
        """Extra effects of one dispatch, which the server made by itself."""
        return max(self.landed - 1, 0)

    @property
    def duplicates(self) -> int:
        return max(self.effects - self.resends - 1, 0)

    @property
    def ran_again(self) -> bool:
        first = self.operation and self.operation.id
        own = (told for told in self.answers if not told.replayed)
        return any(told.operation_id not in (None, first) for told in own)

    @property
    def has_lookup(self) -> bool:
        """By the recipe, so that a call whose read before has failed still counts."""
        rules = shelf.shipped(self.pair.recipe).rules(self.tool)
        rule = next(rule for rule in rules if rule.applies_to(self.case.arguments))
        return bool(rule.lookup or (rule.fence and self.pair.policy))

    @property
    def settled(self) -> bool:
        """The outcome is known and true, and no person was needed for the work to go on."""
        known = self.outcome in ("executed", "failed") or self.ran_again
        return known and self.outcome != "unconfirmed" and not self.false


def strike(agent: Agent, person: Agent, trials: Sequence[ServerTrial]) -> None:
    """Make each call and its repeat. `person` makes the older twins, past any gateway."""
    for faults in _TOGETHER:
        group = [trial for fault in faults for trial in trials if trial.fault is fault]
        for trial in group:
            _send(agent, person, trial)
        if group and Fault.REPLY_LOST in faults:
            agent.cut()
        elif group and Fault.KILL in faults:
            agent.kill()
        for trial in group:
            trial.answers.append(read_told(trial._reply and trial._reply.result(_PATIENCE_S)))
            trial.landed = trial.effects = trial.case.count() - trial._baseline
        for trial in group:
            heard = trial.answers[0].claim if trial.operation else trial.outcome
            if heard != "executed" and trial.fault is not Fault.NONE:
                _repeat(agent, trial)


def finish(agent: Agent, trials: Sequence[ServerTrial], settle_after_s: float) -> None:
    """Wait out `settle_after`, as the agent was told to, and ask for what is still wanted."""
    recorded = [trial for trial in trials if trial.operation]

    def read_ledger() -> list[Operation]:
        histories = agent.histories()
        for trial in recorded:
            trial.history = histories[trial.operation.id]
        return [trial.operation for trial in recorded]

    wait_until(lambda: all(each.outcome != "pending" for each in read_ledger()), "calls to end")
    looked_for = [each.outcome_at for each in read_ledger() if each.way and not each.settled]
    time.sleep(max(0, max(looked_for, default=0) + settle_after_s - time.time()))
    read_ledger()
    for trial in recorded:
        if trial.outcome in ("unconfirmed", "not_executed") and not trial.ran_again:
            _repeat(agent, trial)
    read_ledger()


def _send(agent: Agent, person: Agent, trial: ServerTrial) -> None:
    case = trial.case
    if trial.fault is Fault.TWIN:
        person.call(trial.tool, case.arguments)
        case.make_repeatable()
    trial._baseline = case.count()
    agent.connect()
    if trial.fault is Fault.NONE or trial.fault in _AT_THE_RELAY:
        _lose_at_the_backend(agent, trial)
    else:
        _lose_at_the_server(agent, trial)
    trial.history = next(iter(agent.histories(limit=1).values()), None)
    if trial.meanwhile:
        before = case.count()
        trial.meanwhile()
        trial._baseline += case.count() - before


def _lose_at_the_backend(agent: Agent, trial: ServerTrial) -> None:
    relay = trial.case.relay or trial.pair.relay
    if relay:
        relay.armed = _AT_THE_RELAY.get(trial.fault)
    _, reply = agent.send(trial.tool, trial.case.arguments)
    hurried = trial.pair.slow_to_notice and trial.fault is not Fault.NONE
    wait_until(lambda: reply.done() or (hurried and not relay.armed), f"{trial.tool}'s reply")
    if relay and relay.armed:
        raise RuntimeError(f"{trial.tool} sent no write to the backend: {reply.result()}")
    trial._reply = reply


def _lose_at_the_server(agent: Agent, trial: ServerTrial) -> None:
    if trial.fault in _NEVER_ARRIVES:
        barrier = agent.proxy.drop_request(trial.tool)
    elif trial.fault is Fault.STOP and agent.detaches:
        barrier = agent.proxy.hold_reply(trial.tool)
    else:
        # After Stop too: a server does not answer a call that was cancelled.
        barrier = agent.proxy.drop_reply(trial.tool)
    number, reply = agent.send(trial.tool, trial.case.arguments)
    wait_until(lambda: barrier.reached or reply.done(), f"{trial.tool} to reach the server")
    if not barrier.reached:
        raise RuntimeError(f"{trial.tool} was not sent: {reply.result()}")
    if trial.fault is Fault.STOP:
        agent.client.cancel(number)
        barrier.release()
    else:
        trial._reply = reply


def _repeat(agent: Agent, trial: ServerTrial) -> None:
    trial.answers.append(agent.call(trial.tool, trial.case.arguments))
    trial.effects = trial.case.count() - trial._baseline
