"""Tells a model, with its next result, what became of a call that was stopped or unconfirmed."""

import asyncio
import time
from contextlib import suppress

from counterfoil.engine.engine import Engine
from counterfoil.engine.server import Server
from counterfoil.engine.status import recent_operations, summarise
from counterfoil.errors import CounterfoilError
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import Caller

WITHIN_S = 3600.0
"""An older outcome belongs to another conversation. The status tool still has it."""
MAX_NOTICES = 3
"""With one result. The others come with the next."""
PATIENCE_S = 1.0
"""How long the ledger may keep a result waiting."""
_QUOTED_CHARACTERS = 120
_MAX_PRINCIPALS = 4096


class Notices:
    """The ledger is read only for a principal's first result, and while a call is in doubt."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._quiet: set[str] = set()
        self._said_unconfirmed: dict[str, set[str]] = {}

    def expect(self, principal: str) -> None:
        """One of this principal's calls may need a notice."""
        self._quiet.discard(principal)

    def are_expected(self, principal: str) -> bool:
        return principal not in self._quiet

    async def collect(
        self, caller: Caller, servers: list[Server], beside: str
    ) -> list[tuple[Operation, str]]:
        """What to say beside the result of this operation. Pass each one that is said to `said`."""
        if len(self._quiet) >= _MAX_PRINCIPALS:
            self._quiet.clear()
        self._quiet.add(caller.principal)  # so that no two results carry the same notice
        notices, is_done = [], False
        try:
            with suppress(CounterfoilError, TimeoutError):
                async with asyncio.timeout(PATIENCE_S):
                    followed = await self._followed(caller, servers)
                    due = [each for each in followed if each.id != beside and self._is_due(each)]
                    for operation in due[:MAX_NOTICES]:
                        latest, text = await summarise(self._engine, operation, _QUOTED_CHARACTERS)
                        notices.append((latest, f"Note on an earlier call. {text}"))
                    is_done = all(each.settled and each.told for each in followed)
        finally:
            if not is_done:
                self.expect(caller.principal)
        return notices

    def said(self, operation: Operation) -> None:
        # A hold may lapse once its caller was told, and this may be another conversation.
        if operation.outcome is Outcome.UNCONFIRMED:
            self._said_unconfirmed.setdefault(operation.principal, set()).add(operation.id)
        else:
            self._engine.note_told(operation, "notice")

    def _is_due(self, operation: Operation) -> bool:
        if operation.told or operation.waiting:
            return False
        said = self._said_unconfirmed.get(operation.principal, ())
        return operation.outcome is not Outcome.UNCONFIRMED or operation.id not in said

    async def _followed(self, caller: Caller, servers: list[Server]) -> list[Operation]:
        """A model's recent writes that were cut short, unless another window has them."""
        ledger, principal = self._engine.ledger, caller.principal
        by_scope = {server.scope(principal): server for server in servers}
        followed = []
        for each in await recent_operations(self._engine, principal, by_scope):
            if not self._engine.rights(caller, each.server).may_call(each.tool):
                continue
            treatment = by_scope[each.scope].treatment(each.tool, caller)
            is_harmless = each.effect == "idempotent" or treatment.read_only_hint
            is_over = each.superseded or time.time() - each.outcome_at > WITHIN_S
            is_awaited = each.outcome is Outcome.PENDING and not each.stopped
            if is_harmless or is_over or is_awaited or each.key_digest:
                continue
            if each.owner == ledger.owner or not await ledger.is_alive(each.owner or ""):
                followed.append(each)
        if said := self._said_unconfirmed.pop(principal, set()) & {each.id for each in followed}:
            self._said_unconfirmed[principal] = said
        return followed
