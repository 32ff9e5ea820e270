"""The tool calls that a turn had under way when its process or its last client went away.

The ledger says what became of each. One that may have had its effect is never made again.
"""

import asyncio
from contextlib import suppress
from functools import partial

from counterfoil import rawjson
from counterfoil.engine import OperationError
from counterfoil.operations.evidence import Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.sessions.records import CallProgress, CallRenewed
from counterfoil.sessions.results import if_pruned, result_of
from counterfoil.sessions.state import SessionState
from counterfoil.sources.host import HOST, host_extra
from counterfoil.sources.interface import Reply, SourceError, ToolRequest

# A host that outlived the runtime answers at once. One that died with it never does, and the turn
# must not wait long for that. A later answer still becomes evidence.
DEFAULT_PENDING_TIMEOUT_MS = 10_000


class _OldRequest:
    """The `Listener` of a request that a host got before the interruption."""

    channel = None

    def __init__(self, session: SessionState, operation_id: str, request_id: str) -> None:
        self.reply: Reply | None = None
        self.over = asyncio.Event()
        self._shared = session.shared
        self._ids = operation_id, request_id

    def replied(self, reply: Reply) -> None:
        self.reply = reply
        recording = self._shared.background.start(
            self._shared.engine.late_report(*self._ids, reply)
        )
        recording.add_done_callback(lambda _: self.over.set())

    def refused(self, cause: SourceError, *, retry: bool, reply: Reply | None = None) -> None:
        self.over.set()

    def lost(self, cause: SourceError) -> None:
        self.over.set()

    def ended(self) -> None:
        self.over.set()


class InterruptedCalls:
    def __init__(self, session: SessionState) -> None:
        self._session = session
        self._engine = session.shared.engine
        self._requests: dict[str, _OldRequest] = {}

    async def reopen(self) -> None:
        """Let hosts answer the tool and permission requests that were open, by their old ids."""
        session = self._session
        await asyncio.gather(*map(self._confirm_delivery, session.conversation.latest_calls))
        calls = session.conversation.unanswered
        for call in calls:
            if call.asked is not None and call.decision is None:
                session.permissions.reopen(call.asked, session.tools.host.deadline_s)
        for call, request_id in zip(
            calls, await asyncio.gather(*map(self._open_request, calls)), strict=True
        ):
            if request_id is not None and call.operation_id is not None:
                self._reopen_request(call, call.operation_id, request_id)

    async def finish(self, call: CallProgress) -> bool:
        """Give the call its result from the ledger. False if it had no effect and must run."""
        session, old = self._session, self._requests.get(call.id)
        if old is not None:
            await old.over.wait()
        answer = await self._find_out(call)
        if answer is None or (operation := answer.operation) is None:
            if (doubt := await if_pruned(session.shared, call)) is not None:
                session.emit(doubt)
            return doubt is not None
        if old is not None and old.reply is not None and operation.outcome is Outcome.EXECUTED:
            answer = Answer(Verdict.REPLY, operation, old.reply)  # The ledger may keep less of it.
        elif operation.effect == "read" or answer.verdict is Verdict.NOT_EXECUTED:
            session.record(CallRenewed(call.id, self._engine.new_operation_id()))
            await session.log.flush()
            return False
        result = result_of(call.id, answer, session.tools.host.thrown.pop(call.id, None))
        session.emit(await session.hooks.after_tool(call.request.name, call.arguments, result))
        if answer.verdict is not Verdict.RUNNING:
            session.log.when_stored(partial(self._note_told, answer, operation))
        return True

    async def _confirm_delivery(self, call: CallProgress) -> None:
        """The crash may have come after a result was stored, and before the ledger heard of that.

        The model's next identical call would then get this reply, and not run.
        """
        if call.code not in ("ok", "failed") or call.operation_id is None:
            return
        if (answer := await self._engine.recall(call.operation_id)) and answer.operation:
            self._note_told(answer, answer.operation)

    def _note_told(self, answer: Answer, operation: Operation) -> None:
        with_reply = answer.verdict is Verdict.REPLY
        self._engine.note_told(operation, "the continued turn", with_reply=with_reply)

    async def _find_out(self, call: CallProgress) -> Answer | None:
        answer = await self._engine.recall(call.operation_id or "")
        if answer is None or answer.operation is None or answer.verdict is not Verdict.UNCONFIRMED:
            return answer
        with suppress(OperationError):  # Most tools have no lookup.
            await self._engine.look_up(answer.operation.id)
        return await self._engine.recall(answer.operation.id)

    async def _open_request(self, call: CallProgress) -> str | None:
        """The ledger has the id of every request that a host got. The session's events may not."""
        if await self._engine.recall(call.operation_id or "") is None:
            return None
        if (history := await self._engine.history(call.operation_id or "")) is None:
            return None
        operation = history.operation
        if operation.server != HOST or operation.outcome is not Outcome.UNCONFIRMED:
            return None
        sent = [entry.request_id for entry in history.evidence if entry.kind is Fact.DISPATCHED]
        return str(sent[-1]) if sent and operation.reply is None else None

    def _reopen_request(self, call: CallProgress, operation_id: str, request_id: str) -> None:
        session, own = self._session, self._session.settings.counterfoil
        within_ms = (own and own.pending_timeout_ms) or DEFAULT_PENDING_TIMEOUT_MS
        arguments, extra = rawjson.dumps(call.arguments), host_extra(call.id, None)
        request = ToolRequest(
            call.request.name, arguments, extra, session.tools.caller, operation_id
        )
        old = self._requests[call.id] = _OldRequest(session, operation_id, request_id)
        session.tools.host.reopen(request_id, request, old, within_ms / 1000)
