"""The engine: every door's one way to run a tool, and to ask or decide what became of a call."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol, Self

from counterfoil.engine.admission import Admission
from counterfoil.engine.calls import Call
from counterfoil.engine.clock import Clock
from counterfoil.engine.core import Core, Settings
from counterfoil.engine.decisions import Decisions
from counterfoil.engine.denials import deny_request
from counterfoil.engine.destinations import origin_note
from counterfoil.engine.journal import Observer, Record
from counterfoil.engine.payloads import reply_to_store, say_if_redacted
from counterfoil.engine.server import Server
from counterfoil.engine.tasks import TaskHolders
from counterfoil.engine.tracing import Tracer
from counterfoil.ledger.interface import History, Ledger, LedgerError, Query
from counterfoil.operations.access import Access, Rights
from counterfoil.operations.conditions import StopReason
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.ids import operation_id_at
from counterfoil.operations.lookups import seconds_to_settle
from counterfoil.operations.operation import Operation
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.sources.interface import Caller, Reply

_DEFAULT_SETTINGS = Settings()
_IDLE_POLL_S = 0.02
# A client that answers the same request without end must not grow its operation without end.
_MAX_PAYLOADS = 16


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


class Engine(Decisions):
    def __init__(self, core: Core, tracer: Tracer | None) -> None:
        self._admission = Admission(core, tracer)
        self._executions = self._admission.executions
        super().__init__(core, self._executions.lookups, self._admission.recovery)
        self.task_holders = TaskHolders(self._executions)

    @classmethod
    async def start(
        cls,
        ledger: Ledger,
        *,
        settings: Settings = _DEFAULT_SETTINGS,
        observers: Sequence[Observer] = (),
        tracer: Tracer | None = None,
        clock: Clock | None = None,
    ) -> Self:
        """Take over the ledger, and recover the operations of owners that have died."""
        engine = cls(Core(ledger, settings, observers, clock or Clock()), tracer)
        try:
            # A ledger that cannot be written can still be read, and refuses each write by itself.
            with suppress(LedgerError):
                await engine._core.destinations.load()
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

    # Access

    def restrict(self, access: Access | None) -> None:
        """Judge each call from now on by this. None lets everyone call everything."""
        self._core.access = access

    def rights(self, caller: Caller, server: str) -> Rights:
        return self._core.rights(caller, server)

    async def admit_request(
        self, server: Server, caller: Caller, method: str, tool: str | None = None
    ) -> None:
        """For what is no tool call. It needs the whole server, unless it is about one `tool`.

        Raises `DeniedError`, once the denial is recorded.
        """
        rights = self.rights(caller, server.name)
        if not (rights.is_whole if tool is None else rights.may_call(tool)):
            raise await deny_request(self._core, server, caller, method)

    async def note_denied(self, caller: Caller, method: str) -> None:
        """Record that a request with no address was kept from servers that are not the caller's."""
        await deny_request(self._core, None, caller, method)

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
        execution = self._executions.by_id.get(operation_id)
        if execution is not None and execution.others_check is not None:
            await asyncio.wait([execution.others_check])
        await self._flush()
        await self._flush()  # A commit may lead to more evidence, such as an attempt withdrawn.
        await self._recovery.recover(operation_id)
        operation = await self.ledger.get(operation_id)
        if operation is None:
            return None
        reply = await self._core.stored_reply(operation)
        if reply is not None and operation.answered and not operation.contradicted:
            return say_if_redacted(Answer(Verdict.REPLY, operation, reply))
        wait_s = None
        if (server := self._core.server_of(operation)) is not None:
            policy = server.policy_for(operation.tool, Caller(principal=operation.principal))
            now = self._core.clock.now_for(operation.outcome_at)
            wait_s = seconds_to_settle(operation, policy, now)
        return answers.describe(operation, reply, settles_in_s=wait_s)

    def note_told(self, operation: Operation, how: str, *, with_reply: bool = False) -> None:
        """Record that its caller learned this outcome by another way than a call's answer."""
        if not operation.told:
            record = Record(operation)
            told = Evidence(Fact.TOLD, self._core.now(), outcome=operation.outcome, detail=how)
            told.with_reply = with_reply
            record.add(told)
            self._core.journal.save(record)

    async def note_missed(self, operation_id: str, why: str = "its turn was not finished") -> None:
        """Record that a write's reply came to nothing, so that its repeat gets it and no rerun."""

        def decide(operation: Operation) -> list[Evidence]:
            handed_over = operation.outcome is Outcome.EXECUTED and operation.handed_over
            if not handed_over or operation.effect in ("read", "idempotent"):
                return []
            return [Evidence(Fact.MISSED, self._core.now(), detail=why)]

        await self._flush()
        await self._core.journal.amend(operation_id, decide)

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

    # Ending

    async def idle(self, server: Server | None = None) -> None:
        """Wait until no call is under way, on one server or on all."""
        while any(server in (None, waiter.server) for waiter in self._admission.waiting) or any(
            server in (None, execution.server) for execution in self._executions.by_id.values()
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
            await self._core.background.close()
            for execution in [*self._executions.by_id.values(), *self._executions.listening]:
                execution.shut_down()
            for waiter in list(self._admission.waiting):
                waiter.answer(answers.unjudged("counterfoil shut down before it could answer"))
            await self._core.journal.close()
            await self._core.background.close()
        finally:
            await self.ledger.close()
