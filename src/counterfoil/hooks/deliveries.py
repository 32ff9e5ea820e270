"""Records whether the result of a wrapped server's call reached the model.

The gateway can only presume that. The hook after a call shows that it did, and the same call made
again with no such hook in between shows that it did not.
"""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from counterfoil import rawjson
from counterfoil.engine import Engine, Settings
from counterfoil.hooks.events import Event
from counterfoil.ledger.interface import History, Query
from counterfoil.ledger.opening import file_of, is_postgres, open_ledger, resolve_location
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.operation import Operation
from counterfoil.operations.repeats import REPLAY_WITHIN_S

# A file's time comes from a coarser clock than an operation's.
_CLOCK_MARGIN_S = 0.02
_MAX_COMPARED = 500


def record_delivery(event: Event, began: float, ledger: str | None, folder: str) -> None:
    location = resolve_location(ledger)
    if is_postgres(location) or file_of(location).exists():
        asyncio.run(_record(event, began, location))
    for path in Path(folder).iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > REPLAY_WITHIN_S:
                path.unlink()


async def _record(event: Event, began: float, location: str) -> None:
    ledger = await open_ledger(location, create=False)
    engine = await Engine.start(ledger, settings=Settings(upkeep=False))
    try:
        operation = await _operation_of(engine, event, began)
        if operation is None or not operation.answered:
            return
        if event.is_after:
            engine.note_told(operation, "the client's hook saw the result", with_reply=True)
        elif not operation.stopped:  # Otherwise the gateway knows, and may have told it since.
            await engine.note_missed(operation.id, "the client's hook never saw the result")
    finally:
        await engine.close()


async def _operation_of(engine: Engine, event: Event, began: float) -> Operation | None:
    """The first write since then that is this call."""
    since = first_id_at(began - _CLOCK_MARGIN_S)
    query = Query(outcome=Outcome.EXECUTED, after_id=since, limit=_MAX_COMPARED)
    for operation in reversed(await engine.select(query)):
        if _letters(event.tool).endswith(_letters(operation.server + operation.tool)):
            history = await engine.history(operation.id)
            if history is not None and _has_arguments(history, event):
                return operation
    return None


def _letters(name: str) -> str:
    """Each client joins the names of a server and its tool in its own way."""
    return "".join(filter(str.isalnum, name))


def _has_arguments(history: History, event: Event) -> bool:
    return history.arguments is not None and rawjson.loads(history.arguments) == event.arguments
