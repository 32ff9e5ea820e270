"""Gets our words to the model, in a form that its client shows."""

import asyncio
import time
from contextlib import suppress

from counterfoil.engine import Notices, Toolbox
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.params import text_of
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.answers import Answer
from counterfoil.presentation.results import with_text
from counterfoil.presentation.structured import as_text_only, with_note


class Telling:
    def __init__(self, toolbox: Toolbox, stopping: asyncio.Event) -> None:
        self.notices = Notices(toolbox.engine)
        self._toolbox = toolbox
        self._stopping = stopping

    def made_visible(self, exchange: Exchange, result: bytes, answer: Answer) -> bytes:
        """`result` has the answer's words as text already."""
        if noted := self._noted(exchange, result, answer.text):
            return noted
        operation = answer.operation
        if operation and operation.outcome is Outcome.EXECUTED and not answer.replayed:
            return result  # A remark is not worth making a success look like a failure.
        return as_text_only(result)

    def send(self, exchange: Exchange, result: bytes, operation: Operation) -> None:
        """End the exchange with the result of this operation, and any notices that are due."""
        if self.notices.are_expected(operation.principal) and not self._stopping.is_set():
            exchange.run(self._send_with_notices(exchange, result, operation))
        else:
            _end(exchange, result, operation)

    async def _send_with_notices(
        self, exchange: Exchange, result: bytes, operation: Operation
    ) -> None:
        """A notice that this result cannot show waits for one that can."""
        notices = await self.notices.collect(exchange.caller, self._toolbox.servers, operation.id)
        words = "\n\n".join(text for _, text in notices)
        if words and (noted := self._noted(exchange, result, words)):
            result = with_text(noted, words, leading=False)
            for earlier, _ in notices:
                self.notices.said(earlier)
        _end(exchange, result, operation)

    def _noted(self, exchange: Exchange, result: bytes, words: str) -> bytes | None:
        if exchange.profile.hides_text_beside_structure:
            offer = self._toolbox.find(text_of(exchange.params, "name"), exchange.caller)
            with suppress(ValueError):  # A result that is no object is passed on as it is.
                return with_note(result, words, offer.definition if offer else None)
        return result


def _end(exchange: Exchange, result: bytes, operation: Operation) -> None:
    """Some clients drop a slow reply and say nothing. A repeat then gets the recorded one."""
    waiter, guards_repeat = exchange.waiter, operation.exclusive
    exchange.end(result, False)
    is_slow = time.monotonic() - exchange.began > exchange.profile.may_leave_silently_after_s
    if is_slow and guards_repeat and waiter and operation.outcome is Outcome.EXECUTED:
        waiter.stop("presumed")
        exchange.session.missed()
