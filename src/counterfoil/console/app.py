"""The console's routes. They serve its own page, and are no public API."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from counterfoil import rawjson
from counterfoil.app.lookups import look_up
from counterfoil.console.activity import WINDOWS_S, activity
from counterfoil.console.guard import OwnPageOnly
from counterfoil.console.search import MAX_ATTENTION, Filters, find
from counterfoil.engine import Engine, OperationError
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import History, LedgerError, Query
from counterfoil.ledger.opening import is_postgres
from counterfoil.operations.actions import Action, actions_of
from counterfoil.operations.evidence import MAX_DETAIL_CHARACTERS, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.views import reason_of, view_detail, view_row

# Named here because on Windows `mimetypes` reads the registry, which may call a script plain text.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_MAX_BODY_BYTES = 64 * 1024


class Decision(msgspec.Struct, forbid_unknown_fields=True):
    action: Action
    seen: Outcome
    """The outcome that the person was looking at."""
    outcome: Literal["executed", "not_executed"] | None = None
    why: Annotated[str, msgspec.Meta(max_length=MAX_DETAIL_CHARACTERS)] = ""


def build_app(engine: Engine, token: str, *, by: str, config_files: Sequence[Path] = ()) -> ASGIApp:
    """`by` signs the decisions. `config_files` replace an operation's own for lookups."""
    console = _Console(engine, by, config_files)
    routes = [
        Route("/", console.file),
        Route("/static/{name}", console.file),
        Route("/api/summary", console.summary),
        Route("/api/activity", console.activity),
        Route("/api/operations", console.operations),
        Route("/api/operations/{id}", console.operation),
        Route("/api/operations/{id}/decisions", console.decide, methods=["POST"]),
    ]
    handlers = dict.fromkeys((CounterfoilError, msgspec.DecodeError), _explain)
    return OwnPageOnly(Starlette(routes=routes, exception_handlers=handlers), token)


class _Console:
    def __init__(self, engine: Engine, by: str, config_files: Sequence[Path]) -> None:
        self._engine, self._ledger = engine, engine.ledger
        self._by, self._config_files = by, config_files
        self._files = {f.name: f.read_bytes() for f in (files(__package__) / "static").iterdir()}
        # Each lookup starts its server and ends it, so two must not share one.
        self._lookup_turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def file(self, request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if name not in self._files:
            raise HTTPException(404)
        return Response(self._files[name], media_type=_MEDIA_TYPES.get(Path(name).suffix))

    async def summary(self, request: Request) -> Response:
        waiting = await self._ledger.select(Query(needs_attention=True, limit=MAX_ATTENTION))
        location = self._ledger.location
        return _json(
            {
                "reasons": Counter(map(reason_of, waiting)),
                "capped": len(waiting) == MAX_ATTENTION,
                "ledger": location,
                "ledger_name": "PostgreSQL" if is_postgres(location) else Path(location).name,
                "by": self._by,
            }
        )

    async def activity(self, request: Request) -> Response:
        window_s = WINDOWS_S.get(request.query_params.get("window", ""))
        if window_s is None:
            raise HTTPException(400, f"The window is one of {', '.join(WINDOWS_S)}.")
        return _json(await activity(self._ledger, window_s, time.time()))

    async def operations(self, request: Request) -> Response:
        page = await find(self._ledger, msgspec.convert(dict(request.query_params), Filters))
        histories = (await self._ledger.history(operation.id) for operation in page.operations)
        rows = [view_row(history) async for history in histories if history is not None]
        return _json({"operations": rows, "before": page.before})

    async def operation(self, request: Request) -> Response:
        """With `known`, the count of evidence that the page has, it is empty until that grows."""
        history = await self._history(request)
        if request.query_params.get("known") == str(history.operation.sequence):
            return Response(status_code=204)
        return _json(view_detail(history))

    async def decide(self, request: Request) -> Response:
        decision = msgspec.json.decode(await _read_body(request), type=Decision)
        operation = (await self._history(request)).operation
        if operation.outcome is not decision.seen or decision.action not in actions_of(operation):
            raise OperationError("Nothing was done: the operation has changed. Look at it again.")
        await self._carry_out(decision, operation)
        return _json(view_detail(await self._history(request)))

    async def _carry_out(self, decision: Decision, operation: Operation) -> None:
        engine, by = self._engine, self._by
        match decision.action:
            case "lookup":
                async with self._lookup_turns[operation.scope]:
                    await look_up(engine, operation, self._config_files)
            case "resolve":
                if decision.outcome is None:
                    raise HTTPException(400, "Say whether it is executed or not_executed.")
                outcome = Outcome(decision.outcome)
                await engine.resolve(operation.id, outcome, by=by, why=decision.why)
            case "release" | "approve":
                await engine.release(operation.id, by=by)
            case "deny":
                await engine.deny(operation.id, by=by)
            case "stop":
                await engine.halt(operation.id, by=by)

    async def _history(self, request: Request) -> History:
        history = await self._engine.history(request.path_params["id"])
        if history is None:
            raise HTTPException(404, "There is no such operation. It may have been pruned.")
        return history


async def _read_body(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise HTTPException(413, f"A request may have up to {_MAX_BODY_BYTES} bytes.")
    return body.decode(errors="replace")


def _json(value: object) -> Response:
    return Response(rawjson.dumps(value), media_type="application/json")


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, msgspec.DecodeError):
        return PlainTextResponse(f"The request cannot be used: {error}.", 400)
    status = 503 if isinstance(error, LedgerError) else 409
    return PlainTextResponse(str(error).encode(errors="replace"), status)
