"""Asks the destination what became of an operation, and records what it says."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from counterfoil import rawjson
from counterfoil.engine.calls import NO_EXTRA
from counterfoil.engine.core import Core, as_source_error
from counterfoil.engine.journal import Record, TakenError
from counterfoil.engine.payloads import reply_to_store
from counterfoil.engine.recorded_tasks import poll_recorded_task
from counterfoil.engine.server import Server
from counterfoil.engine.tracing import Tracer
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.evidence import Evidence, Fact, Outcome, storable
from counterfoil.operations.lookups import (
    UnreadableAnswerError,
    can_look_up,
    is_assumed_absent,
    may_look_up,
    next_lookup_at,
    read_answer,
)
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import Attempt, Caller, Listener, Reply, SourceError, ToolRequest

log = logging.getLogger(__name__)

# A caller may be waiting behind a lookup, and most clients give up on a call after a minute.
LOOKUP_TIMEOUT_S = 10.0
_MAX_IN_BACKGROUND = 8

_Prepare = Callable[[ToolRequest, Listener], Attempt]


class Lookups:
    def __init__(self, core: Core, tracer: Tracer | None) -> None:
        self._core = core
        self._tracer = tracer
        self._running: dict[str, asyncio.Task[LedgerError | None]] = {}
        self._pursued: set[str] = set()
        self._background = asyncio.Semaphore(_MAX_IN_BACKGROUND)

    def is_possible(self, operation: Operation, server: Server, caller: Caller) -> bool:
        return can_look_up(operation, server.policy_for(operation.tool, caller))

    async def settle(self, record: Record, server: Server, caller: Caller) -> bool:
        """Save the record, look it up, and bring the finding into it. False if there is no way."""
        await self._core.journal.saved(record)
        if not self.is_possible(record.operation, server, caller):
            return False
        await self.look_up(record.operation.id, server, caller)
        await self._core.journal.refresh(record)
        return True

    async def look_up(self, operation_id: str, server: Server, caller: Caller) -> None:
        """Make one lookup, if the operation allows one. Those who ask meanwhile share the next."""
        if (earlier := self._running.get(operation_id)) is not None:
            # It may have been answered before what made this caller ask.
            await asyncio.wait([earlier])
            operation = await self._core.ledger.get(operation_id)
            if operation is None or operation.outcome in (Outcome.EXECUTED, Outcome.NOT_EXECUTED):
                return
        task = self._running.get(operation_id)
        if task is None:
            task = self._core.background.start(self._run(operation_id, server, caller))
            self._running[operation_id] = task
        if (error := await asyncio.shield(task)) is not None:
            raise error

    def pursue(self, operation: Operation, server: Server, caller: Caller) -> None:
        """Keep looking up an unconfirmed operation, with backoff."""
        if operation.id in self._pursued or self._core.closing or not self._core.settings.upkeep:
            return
        policy = server.policy_for(operation.tool, caller)
        # A trusted server may advertise a lookup that we have yet to discover.
        possible = operation.has_lookup or self.is_possible(operation, server, caller)
        if possible and next_lookup_at(operation, policy) is not None:
            self._pursued.add(operation.id)
            self._core.background.start(self._pursue(operation.id))

    async def _pursue(self, operation_id: str) -> None:
        core = self._core
        try:
            await core.journal.flush()
            while (operation := await core.ledger.get(operation_id)) is not None:
                server, caller = core.server_of(operation), Caller(principal=operation.principal)
                if server is None:
                    return
                due = next_lookup_at(operation, server.policy_for(operation.tool, caller))
                if due is None:
                    return
                if due > core.now():
                    await asyncio.sleep(due - core.now() + 0.001)
                    continue
                async with self._background:
                    await self.look_up(operation_id, server, caller)
                after = await core.ledger.get(operation_id)
                if after is None or after.lookups == operation.lookups:
                    return
        except LedgerError as error:
            log.warning("Lookups for operation %s will resume later: %s", operation_id, error)
        finally:
            self._pursued.discard(operation_id)

    async def _run(self, operation_id: str, server: Server, caller: Caller) -> LedgerError | None:
        core = self._core
        try:
            await core.journal.flush()
            operation = await core.ledger.get(operation_id)
            if operation is not None:
                await self._ask_and_record(operation, server, caller)
        except LedgerError as error:
            return error
        finally:
            del self._running[operation_id]
        return None

    async def _ask_and_record(self, operation: Operation, server: Server, caller: Caller) -> None:
        core = self._core
        asked_at = core.now()
        reply, detail = None, None
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT_S):
                kind, reply = await self._ask(operation, server, caller)
        except TimeoutError:
            kind, detail = Fact.LOOKUP_FAILED, f"no answer within {LOOKUP_TIMEOUT_S:g} s"
        except UnreadableAnswerError as error:
            kind, detail = Fact.LOOKUP_FAILED, storable(str(error))
        except Exception as error:
            kind, detail = Fact.LOOKUP_FAILED, storable(str(as_source_error(error)))
        if kind is None:
            return
        policy = server.policy_for(operation.tool, caller)
        # Whether an empty answer is final depends on the state, so it is judged on the latest.
        while (latest := await core.ledger.get(operation.id)) is not None:
            evidence = Evidence(kind, core.now(), detail=detail)
            evidence.rpc_error = reply is not None and reply.kind == "rpc_error"
            assumed = kind is Fact.NOT_FOUND and is_assumed_absent(
                operation, latest, policy, asked_at
            )
            if assumed:
                evidence.kind, evidence.detail = Fact.ASSUMED_ABSENT, f"{policy.settle_after:g} s"
            record = Record(latest, decision=assumed)
            kept = None if latest.effect == "read" else reply
            record.add(evidence, reply_to_store(kept, policy, None) if kept else None)
            with suppress(TakenError):
                await core.journal.saved(record)
                return

    async def _ask(
        self, operation: Operation, server: Server, caller: Caller
    ) -> tuple[Fact | None, Reply | None]:
        source = server.source
        if operation.has_lookup and source.snapshot(caller) is None:
            await source.connect(caller)
        policy = server.policy_for(operation.tool, caller)
        errored = operation.reply in ("tool_error", "rpc_error")
        if operation.task_id is not None and not operation.settled and not errored:
            try:
                polled = await poll_recorded_task(self._core.ledger, source, operation, caller)
            except SourceError:
                if not may_look_up(operation, policy):
                    raise
            else:
                if not isinstance(polled, Reply):
                    return Fact.NOT_FOUND, None
                return Fact.REPLIED if polled.kind == "result" else Fact.ERRORED, polled
        if policy.lookup is None or not may_look_up(operation, policy):
            return None, None
        key_argument = policy.lookup.key_argument or policy.key_argument or ""
        arguments = {**policy.lookup.arguments, key_argument: operation.destination_key}
        request = ToolRequest(
            policy.lookup.tool, rawjson.dumps(arguments), NO_EXTRA, caller, operation.id
        )
        prepare: _Prepare = source.prepare
        if self._tracer is not None:
            prepare = partial(self._tracer.prepare_lookup, server, operation)
        reply = await _call(server, prepare, request)
        if reply.kind != "result":
            raise SourceError(f"the lookup '{policy.lookup.tool}' answered with an error")
        kind = read_answer(policy.lookup, reply.body)
        return kind, reply if kind is Fact.FOUND else None


class _LookupListener:
    """Listens to one attempt of a lookup."""

    channel = None

    def __init__(self) -> None:
        self.ended_with: asyncio.Future[Reply | SourceError]
        self.ended_with = asyncio.get_running_loop().create_future()
        self.retry = False

    def replied(self, reply: Reply) -> None:
        if not reply.awaited:
            self._end(reply)

    def refused(self, cause: SourceError, *, retry: bool, reply: Reply | None = None) -> None:
        self.retry = retry
        self._end(cause)

    def lost(self, cause: SourceError) -> None:
        self._end(cause)

    def ended(self) -> None:
        self._end(SourceError("the lookup ended without a reply"))

    def _end(self, result: Reply | SourceError) -> None:
        if not self.ended_with.done():
            self.ended_with.set_result(result)


async def _call(
    server: Server, prepare: _Prepare, request: ToolRequest, *, may_retry: bool = True
) -> Reply:
    if not server.source.is_ready(request.caller):
        await server.source.connect(request.caller)
    exchange = _LookupListener()
    attempt = prepare(request, exchange)
    attempt.send()
    try:
        result = await exchange.ended_with
    except asyncio.CancelledError:
        attempt.cancel("the lookup is no longer wanted")
        raise
    finally:
        attempt.abandon()
    if isinstance(result, Reply):
        return result
    if exchange.retry and may_retry:
        return await _call(server, prepare, request, may_retry=False)
    raise result
