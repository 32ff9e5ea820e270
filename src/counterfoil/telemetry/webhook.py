"""Posts a notice for each operation that stays unconfirmed.

The ledger is the queue, and a note in it marks what was announced. So nothing piles up in memory,
and a notice outlives a crash, also when a process without a webhook was the one to find it.
"""

import asyncio
import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from counterfoil import rawjson
from counterfoil.ledger.interface import Ledger, LedgerError, Query
from counterfoil.operations.evidence import Evidence, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.views import view_operation
from counterfoil.telemetry.webhook_settings import WebhookSettings
from counterfoil.wire.http import HttpClient, HttpError

log = logging.getLogger(__name__)

# The waits between tries. Together they outlast a receiver's restart.
RETRY_WAITS_S = (1.0, 4.0, 15.0, 60.0, 240.0)
_TIMEOUT_S = 10.0
_MAX_QUEUED = 1000
# Turning the webhook on must not announce what has been lying there for weeks.
_NEWS_S = 86400.0
# How often we look at other processes' operations, and how long a live one has to announce its own.
_REVIEW_S = 60.0
_PAUSE_S = 0.25
_CLOSING_S = 2.0
_NOTE = "announced:"
# No key: it is one of the call's arguments.
_FIELDS = ("id", "server", "tool", "outcome", "principal", "created_at", "outcome_at", "trace_id")


class Webhook:
    """An `Observer`. It only sets a flag on the path of a call."""

    def __init__(self, settings: WebhookSettings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self._prefix = f"{_NOTE}{sha256(settings.url.encode()).hexdigest()[:12]}:"
        self._changed = asyncio.Event()
        self._retries: dict[str, tuple[int, float]] = {}
        """By operation, the tries that failed and the time for the next."""
        self._started_at = time.time()

    async def __aenter__(self) -> None:
        self._client = HttpClient(self._settings.url)
        self._task = asyncio.create_task(self._run(), name="counterfoil-webhook")

    def recorded(self, operation: Operation, evidence: Sequence[Evidence], first: int) -> None:
        if operation.outcome is Outcome.UNCONFIRMED and operation.needs_attention:
            self._changed.set()

    async def __aexit__(self, *_: object) -> None:
        """Our lookups end here, so what is unconfirmed now stays so. The ledger is still open."""
        self._task.cancel()
        try:
            await asyncio.wait([self._task])
            with suppress(LedgerError, TimeoutError):
                async with asyncio.timeout(_CLOSING_S):
                    await self._review(after_s=0.0)
        finally:
            await self._client.close()

    async def _run(self) -> None:
        while True:
            self._changed.clear()
            try:
                next_at = await self._review(self._settings.after)
            except LedgerError as error:
                log.debug("The webhook will try again: %s", error)
                next_at = time.time() + RETRY_WAITS_S[1]
            await asyncio.sleep(_PAUSE_S)
            with suppress(TimeoutError):
                async with asyncio.timeout(next_at - time.time()):
                    await self._changed.wait()

    async def _review(self, after_s: float) -> float:
        """Announce what is due, and say when more will be."""
        next_at, queue = time.time() + _REVIEW_S, await self._unannounced()
        self._retries = {o.id: self._retries[o.id] for o in queue if o.id in self._retries}
        for operation in reversed(queue):
            if await self._due_at(operation, after_s) <= time.time() and await self._try(operation):
                continue
            next_at = min(next_at, await self._due_at(operation, after_s))
        return next_at

    async def _unannounced(self) -> list[Operation]:
        since, notes = time.time() - _NEWS_S - self._settings.after, await self._ledger.notes()
        for name, announced_at in notes.items():
            if name.startswith(self._prefix) and float(announced_at) < since:
                await self._ledger.set_note(name, None)
        query = Query(outcome=Outcome.UNCONFIRMED, needs_attention=True, limit=_MAX_QUEUED)
        return [
            operation
            for operation in await self._ledger.select(query)
            if operation.outcome_at >= since and self._prefix + operation.id not in notes
        ]

    async def _due_at(self, operation: Operation, after_s: float) -> float:
        if operation.id in self._retries:
            return self._retries[operation.id][1]
        owner = operation.owner or ""
        if owner != self._ledger.owner and await self._ledger.is_alive(owner):
            return operation.outcome_at + self._settings.after + _REVIEW_S
        # One from before our start gets the time too: our first lookup may settle it.
        return max(operation.outcome_at, self._started_at) + after_s

    async def _try(self, queued: Operation) -> bool:
        """False if it is to be tried again."""
        note, operation = self._prefix + queued.id, await self._ledger.get(queued.id)
        if operation is None or operation.outcome is not Outcome.UNCONFIRMED:
            return True
        if await self._ledger.note(note) is not None:
            return True
        failures = self._retries.get(operation.id, (0, 0.0))[0]
        if failures <= len(RETRY_WAITS_S) and (cause := await self._post(operation)) is not None:
            self._retries[operation.id] = failures + 1, time.time() + (*RETRY_WAITS_S, 0)[failures]
            if failures < len(RETRY_WAITS_S):
                level = logging.DEBUG if failures else logging.WARNING
                log.log(level, "The webhook failed, and will be tried again: %s.", cause)
                return False
            log.error("The webhook was not told of operation %s: %s.", operation.id, cause)
        await self._ledger.set_note(note, str(time.time()))
        return True

    async def _post(self, operation: Operation) -> str | None:
        """The cause, if it failed."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": operation.id}
        url, body = self._settings.url, _notice(operation)
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                sending = self._client.send(
                    "POST", url, {**headers, **self._settings.headers}, body
                )
                with await sending as response:
                    return None if 200 <= response.status < 300 else f"HTTP {response.status}"
        except HttpError as error:
            return str(error)
        except TimeoutError:
            return f"no answer came within {_TIMEOUT_S:g} s"


def _notice(operation: Operation) -> bytes:
    view = view_operation(operation)
    # Chat services show `text`, and would read a name's punctuation as mentions and links.
    name = re.sub(r"[^\w-]", "_", operation.tool[:128])
    text = f"A call to {name} may or may not have taken effect. See: counterfoil ops show {view.id}"
    fields = {field: getattr(view, field) for field in _FIELDS}
    return rawjson.dumps({"version": 1, "event": "unconfirmed", "text": text, "operation": fields})
