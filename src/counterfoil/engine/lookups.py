"""Asks the destination what became of an operation, and records what it says."""

import asyncio
import logging
from contextlib import suppress

from msgspec.structs import replace

from counterfoil.engine.core import Core, as_source_error
from counterfoil.engine.journal import Record, TakenError
from counterfoil.engine.payloads import reply_to_store
from counterfoil.engine.readings import as_read
from counterfoil.engine.reads import Reader
from counterfoil.engine.recorded_tasks import poll_recorded_task
from counterfoil.engine.server import Server
from counterfoil.engine.tracing import Tracer
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.evidence import Evidence, Fact, Outcome, storable
from counterfoil.operations.lookups import (
    LookupResult,
    UnreadableAnswerError,
    can_look_up,
    is_assumed_absent,
    may_look_up,
    may_search,
    next_lookup_at,
    read_answer,
)
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy import Lookup, Policy
from counterfoil.recipes.errors import ReadError
from counterfoil.sources.interface import Caller, Reply, SourceError

log = logging.getLogger(__name__)

# A caller may be waiting behind a lookup, and most clients give up on a call after a minute.
LOOKUP_TIMEOUT_S = 10.0
_MAX_IN_BACKGROUND = 8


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
        asked_at = core.clock.now_for(operation.outcome_at)
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT_S):
                result = await self._ask(Reader(server, operation, caller, self._tracer))
        except TimeoutError:
            result = self._failure(f"no answer within {LOOKUP_TIMEOUT_S:g} s")
        except (UnreadableAnswerError, ReadError, LedgerError) as error:
            result = self._failure(error)
        except Exception as error:
            result = self._failure(as_source_error(error))
        if result is None:
            return
        policy = server.policy_for(operation.tool, caller)
        # Whether an empty answer is final depends on the state, so it is judged on the latest.
        while (latest := await core.ledger.get(operation.id)) is not None:
            evidence = replace(result.evidence, at=core.now())
            by_recipe = evidence.basis not in (None, "reply")
            # Once a repeat has its key, what was found may be the repeat's effect. A task's own
            # reply cannot be.
            is_own_reply = evidence.kind in (Fact.REPLIED, Fact.ERRORED)
            if (latest.key_passed_on and not is_own_reply) or (
                by_recipe and not may_search(latest)
            ):
                return
            assumed = result.is_complete and is_assumed_absent(operation, latest, policy, asked_at)
            if assumed:
                figure = f"{policy.settle_after:g} s"
                evidence.kind = Fact.ASSUMED_ABSENT
                evidence.detail = f"{figure}; {evidence.detail}" if by_recipe else figure
            record = Record(latest, decision=assumed or by_recipe)
            record.add(evidence, None if latest.effect == "read" else result.payload)
            with suppress(TakenError):
                await core.journal.saved(record)
                return

    def _failure(self, cause: object) -> LookupResult:
        detail = storable(str(cause))
        return LookupResult(Evidence(Fact.LOOKUP_FAILED, self._core.now(), detail=detail))

    async def _ask(self, reader: Reader) -> LookupResult | None:
        operation, caller, source = reader.operation, reader.caller, reader.server.source
        if (operation.has_lookup or operation.way) and source.snapshot(caller) is None:
            await source.connect(caller)
        guide = reader.server.guide(operation.tool, caller)
        policy, now = guide.treatment.policy, self._core.now()
        errored = operation.reply in ("tool_error", "rpc_error", "lookup")
        if operation.task_id is not None and not operation.settled and not errored:
            try:
                polled = await poll_recorded_task(self._core.ledger, source, operation, caller)
            except SourceError:
                if not (may_look_up(operation, policy) or may_search(operation)):
                    raise
            else:
                if not isinstance(polled, Reply):
                    return LookupResult(Evidence(Fact.NOT_FOUND, now))
                evidence = as_read(polled.as_evidence(now), guide.read(polled, None), guide)
                return LookupResult(evidence, reply_to_store(polled, policy, None))
        if policy.lookup is not None and may_look_up(operation, policy):
            return await self._ask_by_key(reader, policy, policy.lookup)
        if may_search(operation):
            from counterfoil.engine.searches import search_for

            return await search_for(self._core, reader)
        return None

    async def _ask_by_key(self, reader: Reader, policy: Policy, lookup: Lookup) -> LookupResult:
        key_argument = lookup.key_argument or policy.key_argument or ""
        arguments = {**lookup.arguments, key_argument: reader.operation.destination_key}
        reply = await reader.call(lookup.tool, arguments)
        if reply.kind != "result":
            raise SourceError(f"the lookup '{lookup.tool}' answered with an error")
        kind = read_answer(lookup, reply.body)
        found = reply_to_store(reply, policy, None) if kind is Fact.FOUND else None
        return LookupResult(Evidence(kind, self._core.now()), found, kind is Fact.NOT_FOUND)
