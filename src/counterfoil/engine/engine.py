"""The engine: every door's one way to run a tool, and to ask or decide what became of a call."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, Self

from counterfoil.engine.admission import Admission, origin_note
from counterfoil.engine.calls import Call, StopReason
from counterfoil.engine.core import Core, Settings
from counterfoil.engine.journal import Observer, Record
from counterfoil.engine.lookups import Lookups
from counterfoil.engine.payloads import reply_to_store
from counterfoil.engine.repeats import standing_release, stored_reply
from counterfoil.engine.server import Server
from counterfoil.engine.tasks import TaskHolders
from counterfoil.engine.tracing import Tracer
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import History, Ledger, LedgerError, Query
from counterfoil.operations.evidence import Evidence, Fact, Outcome, storable
from counterfoil.operations.ids import operation_id_at
from counterfoil.operations.operation import Operation
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.sources.interface import Caller, Reply

__all__ = ["Engine", "OperationError", "Settings", "Stoppable", "wait_for_answer"]

_DEFAULT_SETTINGS = Settings()
_IDLE_POLL_S = 0.02
# A client that answers the same request without end must not grow its operation without end.
_MAX_PAYLOADS = 16


class OperationError(CounterfoilError):
    """There is no such operation, or its state does not allow what was asked."""


class Stoppable(Protocol):
    @property
    def operation_id(self) -> str | None:
        """The operation that the call started or joined, once that is known."""

    def stop(self, reason: StopReason = "stop") -> None:
        """The caller no longer waits. After the answer, it means that the answer did not arrive."""

    def delivered(self) -> None:
        """The answer has been written, for a call that `confirms_delivery`."""


async def wait_for_answer(submit: Callable[[Callable[[Answer], None]], Stoppable]) -> Answer:
    """Make a submitted call awaitable. Cancelling the wait is Stop."""
    answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
    waiter = submit(lambda answer: None if answered.done() else answered.set_result(answer))
    try:
        return await answered
    except asyncio.CancelledError:
        waiter.stop("stop")
        raise


class Engine:
    def __init__(self, core: Core) -> None:
        self.ledger = core.ledger
        self._core = core
        self._lookups = Lookups(core)
        self._admission = Admission(core, self._lookups)
        self._flights, self._recovery = self._admission.flights, self._admission.recovery
        self.task_holders = TaskHolders(self._flights)

    @classmethod
    async def start(
        cls,
        ledger: Ledger,
        *,
        settings: Settings = _DEFAULT_SETTINGS,
        observer: Observer | None = None,
        tracer: Tracer | None = None,
        clock: Callable[[], float] = time.time,
    ) -> Self:
        """Take over the ledger, and recover the operations of owners that have died."""
        engine = cls(Core(ledger, settings, observer, clock, tracer))
        try:
            # A ledger that cannot be written can still be read, and refuses each write by itself.
            with suppress(LedgerError):
                await engine._recovery.sweep()
        except BaseException:
            await engine.close()
            raise
        engine._recovery.start()
        return engine

    def attach(self, server: Server) -> None:
        """Let the engine look up this server's unconfirmed operations, whoever made them."""
        self._core.servers[server] = None
        self._recovery.review_soon()

    def detach(self, server: Server) -> None:
        self._core.servers.pop(server, None)

    def new_operation_id(self) -> str:
        return operation_id_at(self._core.now())

    # Calls

    def submit(self, server: Server, call: Call, deliver: Callable[[Answer], None]) -> Stoppable:
        """Start a call. `deliver` gets its answer, at most once, and never before this returns."""
        return self._admission.submit(server, call, deliver)

    async def call(self, server: Server, call: Call) -> Answer:
        return await wait_for_answer(lambda deliver: self.submit(server, call, deliver))

    # Asking

    async def history(self, operation_id: str) -> History | None:
        await self._flush()
        return await self.ledger.history(operation_id) if operation_id.isprintable() else None

    async def select(self, query: Query) -> list[Operation]:
        await self._flush()
        return await self.ledger.select(query)

    async def origin_of(self, operation: Operation) -> str | None:
        return await self.ledger.note(origin_note(operation.scope))

    async def recall(self, operation_id: str) -> Answer | None:
        """What is known of an operation now. None if it was never recorded, and so never sent."""
        flight = self._flights.by_id.get(operation_id)
        if flight is not None and flight.stopping.deciding is not None:
            await asyncio.wait([flight.stopping.deciding])
        await self._flush()
        await self._flush()  # A commit may lead to more evidence, such as an attempt withdrawn.
        await self._recovery.recover(operation_id)
        operation = await self.ledger.get(operation_id)
        if operation is None:
            return None
        reply = await stored_reply(self.ledger, operation)
        if reply is not None and operation.answered and not operation.contradicted:
            return Answer(Verdict.REPLY, operation, reply)
        return answers.describe(operation, reply)

    def note_told(self, operation: Operation, how: str) -> None:
        """Record that its caller learned this outcome by another way than a call's answer."""
        if not operation.told:
            record = Record(operation)
            told = Evidence(Fact.TOLD, self._core.now(), outcome=operation.outcome, detail=how)
            record.add(told)
            self._core.journal.save(record)

    async def late_report(
        self, operation_id: str, request_id: str | int, reply: Reply | None
    ) -> bool:
        """Record a reply, or with None the worker's end, that no listener was left to hear.

        False, with nothing recorded, unless the request was one of this operation's attempts.
        """
        history = await self.history(operation_id)
        attempts = [] if history is None else history.evidence
        if history is None or len(history.payloads) > _MAX_PAYLOADS:
            return False
        if not any(e.kind is Fact.DISPATCHED and e.request_id == request_id for e in attempts):
            return False
        operation, now = history.operation, self._core.now()
        record, payload = Record(operation), None
        # Without the server's policy there is no knowing what to redact, so nothing is stored.
        server = self._core.server_of(operation)
        if reply is not None and server is not None and operation.effect != "read":
            policy = server.policy_for(operation.tool, Caller(principal=operation.principal))
            payload = reply_to_store(reply, policy, None)
        record.add(reply.as_evidence(now) if reply else Evidence(Fact.WORKER_ENDED, now), payload)
        await self._core.journal.saved(record)
        return True

    # Deciding

    async def look_up(self, operation_id: str) -> Operation:
        """Ask the destination now. A lookup that fails is recorded, not raised."""
        await self._recovery.recover((await self._get(operation_id)).id)
        operation = await self._get(operation_id)
        server, caller = self._core.server_of(operation), Caller(principal=operation.principal)
        if server is None:
            raise OperationError(
                f"Operation {operation_id} was made on a server '{operation.server}' that is not"
                " configured here in the same way. Use the config that it was made with."
            )
        if not (operation.has_lookup or self._lookups.is_possible(operation, server, caller)):
            raise OperationError(
                f"'{operation.tool}' had no key and lookup for operation {operation_id}."
                " Check the destination yourself, then resolve the operation."
            )
        await self._lookups.look_up(operation_id, server, caller)
        await self._recovery.catch_up(operation_id)
        latest = await self._get(operation_id)
        if latest.lookups == operation.lookups and latest.outcome is Outcome.PENDING:
            raise OperationError(
                f"Operation {operation_id} is still running, and its lookup would fence it."
                " Wait for it, or stop it first."
            )
        return latest

    async def resolve(self, operation_id: str, outcome: Outcome, *, by: str, why: str) -> Operation:
        """Record a person's finding. It settles an open question; it never overrules a reply."""
        outcome = Outcome(outcome)
        if outcome not in (Outcome.EXECUTED, Outcome.NOT_EXECUTED):
            raise OperationError("An operation is resolved as executed or as not_executed.")
        if not why.strip():
            raise OperationError("Say why: the reason is kept as the evidence for this outcome.")
        await self._recovery.recover((await self._get(operation_id)).id)

        def decide(operation: Operation) -> Evidence:
            if operation.outcome is Outcome.PENDING:
                raise OperationError(
                    f"Operation {operation_id} is still running. Wait for it, or stop it first."
                )
            open_question = operation.outcome in (Outcome.UNCONFIRMED, Outcome.FAILED)
            if not (open_question or operation.needs_attention):
                raise OperationError(
                    f"Operation {operation_id} is already settled as {operation.outcome}."
                )
            return Evidence(Fact.RESOLVED, self._core.now(), outcome=outcome, detail=storable(why))

        return await self._decide(operation_id, by, decide)

    async def release(self, operation_id: str, *, by: str, always: bool = False) -> Operation:
        """Let the next identical call run, or approve one that waits for approval."""
        await self._recovery.recover((await self._get(operation_id)).id)

        def decide(operation: Operation) -> Evidence:
            if operation.awaiting == "approval":
                if always:
                    raise OperationError("An approval is for one call. Change the policy instead.")
                return Evidence(Fact.APPROVED, self._core.now())
            if operation.outcome is Outcome.PENDING or not operation.guarding:
                raise OperationError(
                    f"Operation {operation_id} is {operation.outcome} and holds back no call."
                )
            return Evidence(Fact.RELEASED, self._core.now(), detail="always" if always else None)

        operation = await self._decide(operation_id, by, decide)
        if always:
            await self.ledger.set_note(standing_release(operation), storable(by))
        return operation

    async def deny(self, operation_id: str, *, by: str) -> Operation:
        """Turn down a call that waits for approval. If it is made again, it asks again."""

        def decide(operation: Operation) -> Evidence:
            if operation.awaiting != "approval":
                raise OperationError(f"Operation {operation_id} does not wait for approval.")
            return Evidence(Fact.UNSENT, self._core.now(), detail="a person declined it")

        return await self._decide(operation_id, by, decide)

    async def hold_again(self, operation_id: str) -> Operation:
        """Undo a release that was given for always, for this operation's tool."""
        operation = await self._get(operation_id)
        await self.ledger.set_note(standing_release(operation), None)
        return operation

    async def halt(self, operation_id: str, *, by: str) -> Operation:
        """Stop a pending operation for everyone, in whichever process it runs."""

        def decide(operation: Operation) -> Evidence:
            if operation.outcome is not Outcome.PENDING:
                raise OperationError(
                    f"Operation {operation_id} is {operation.outcome}, not running."
                )
            return Evidence(Fact.HALTED, self._core.now())

        await self._decide(operation_id, by, decide)
        await self._recovery.catch_up(operation_id)
        return await self._get(operation_id)

    async def _decide(
        self, operation_id: str, by: str, decide: Callable[[Operation], Evidence]
    ) -> Operation:
        def signed(operation: Operation) -> list[Evidence]:
            evidence = decide(operation)
            evidence.by = storable(by)
            return [evidence]

        record = await self._core.journal.amend(operation_id, signed)
        return await self._get(operation_id) if record is None else record.operation

    async def _get(self, operation_id: str) -> Operation:
        await self._flush()
        operation = await self.ledger.get(operation_id) if operation_id.isprintable() else None
        if operation is None:
            raise OperationError(
                f"There is no operation {operation_id!r} in {self.ledger.location}."
            )
        return operation

    async def _flush(self) -> None:
        with suppress(LedgerError):
            await self._core.journal.flush()

    # Ending

    async def idle(self, server: Server | None = None) -> None:
        """Wait until no call is under way, on one server or on all."""
        while any(server in (None, waiter.server) for waiter in self._admission.waiting) or any(
            server in (None, flight.first.server) for flight in self._flights.by_id.values()
        ):
            await asyncio.sleep(_IDLE_POLL_S)

    async def drain(self, seconds: float) -> bool:
        """Refuse new calls, and give those under way this long. True if they all ended."""
        self._core.closing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.idle()
                return True
        return False

    async def close(self) -> None:
        """Record what is unfinished, answer whoever still waits, and close the ledger."""
        self._core.closing = True
        try:
            await self._flush()
            await self._core.cancel_tasks()
            flights = self._flights
            for stopping in [
                *(each.stopping for each in flights.by_id.values()),
                *flights.listening,
            ]:
                stopping.shut_down()
            for waiter in list(self._admission.waiting):
                self._admission.refuse(
                    waiter, "counterfoil shut down before it could answer this call"
                )
            await self._core.journal.close()
            await self._core.cancel_tasks()
        finally:
            await self.ledger.close()
