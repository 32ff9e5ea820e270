"""The operations in a runtime's ledger."""

from typing import Any, Literal, cast

import msgspec
from msgspec.structs import asdict

from counterfoil.operations.evidence import Outcome
from counterfoil.presentation.views import OperationView
from counterfoil.protocols.copilot import operations as messages
from counterfoil.sdk.operation import Operation, id_of, operation_from
from counterfoil.sdk.sessions.channel import Requester


class RuntimeOperations:
    def __init__(self, channel: Requester) -> None:
        self._channel = channel

    async def list(
        self,
        *,
        session_id: str | None = None,
        outcome: Outcome | str | None = None,
        before: Operation | str | None = None,
        limit: int = 100,
    ) -> list[Operation]:
        """Newest first. `before` continues after the last one of the page before."""
        after_id = None if before is None else id_of(before)
        params = messages.ListOperationsParams(
            session_id, cast(messages.OutcomeName | None, outcome), after_id, limit
        )
        page = await self._channel.call(
            "counterfoil.operations.list", params, messages.OperationList
        )
        return [_view_of(summary) for summary in page.operations]

    async def get(self, operation: Operation | str) -> Operation:
        return await self._ask("show", messages.OperationParams(id_of(operation)))

    async def history(self, operation: Operation | str) -> dict[str, Any]:
        """As `counterfoil ops show --json` prints it, but without `arguments` and `reply`."""
        params = messages.OperationParams(id_of(operation))
        method = "counterfoil.operations.show"
        report = await self._channel.call(method, params, messages.OperationReport)
        evidence = [asdict(entry) for entry in report.evidence]
        return {**asdict(report.operation), "evidence": evidence}

    async def lookup(self, operation: Operation | str) -> Operation:
        """Ask the destination now, and return what is known then."""
        return await self._ask("lookUp", messages.OperationParams(id_of(operation)))

    async def resolve(
        self,
        operation: Operation | str,
        outcome: Literal["executed", "not_executed"],
        *,
        why: str,
        by: str | None = None,
    ) -> Operation:
        """Record what a person found out."""
        params = messages.ResolveParams(id_of(operation), outcome, why, by)
        return await self._ask("resolve", params)

    async def release(self, operation: Operation | str, *, by: str | None = None) -> Operation:
        """Let the next repeat of an unconfirmed operation run."""
        return await self._ask("release", messages.ReleaseParams(id_of(operation), by))

    async def _ask(self, name: str, params: object) -> Operation:
        method = f"counterfoil.operations.{name}"
        report = await self._channel.call(method, params, messages.OperationReport)
        return _view_of(report.operation)


def _view_of(summary: messages.OperationSummary) -> Operation:
    return operation_from(msgspec.convert(asdict(summary), OperationView))
