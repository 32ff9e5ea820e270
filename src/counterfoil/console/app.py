"""The console's routes. They serve its own page, and are no public API."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from counterfoil import rawjson
from counterfoil.app.settling import settle
from counterfoil.console.activity import WINDOWS_S, activity
from counterfoil.console.guard import OwnPageOnly
from counterfoil.console.search import MAX_ATTENTION, Filters, find
from counterfoil.engine import Engine
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import History, LedgerError, Query
from counterfoil.ledger.opening import is_postgres
from counterfoil.ledger.reading import each_history, successor_of
from counterfoil.operations.actions import Action, Decision, approval_has_expired
from counterfoil.operations.evidence import MAX_DETAIL_CHARACTERS, Outcome
from counterfoil.operations.times import TimeError
from counterfoil.presentation.views import reason_of, view_detail, view_row

# Named here because on Windows `mimetypes` reads the registry, which may call a script plain text.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_MAX_BODY_BYTES = 64 * 1024
# The page selects no more than this, and their ids fit into a request.
_MAX_SELECTED = 500


class Asked(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    action: Action
    outcome: Literal["executed", "not_executed"] | None = None
    why: Annotated[str, msgspec.Meta(max_length=MAX_DETAIL_CHARACTERS)] = ""


class AskedOfOne(Asked):
    seen: Outcome
    """The outcome that the person was looking at."""


class AskedOfMany(Asked):
    seen: Annotated[
        dict[Annotated[str, msgspec.Meta(pattern="^[0-9a-f-]{36}$")], Outcome],
        msgspec.Meta(max_length=_MAX_SELECTED),
    ]
    """The same for each operation, by id."""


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
        Route("/api/decisions", console.decide_many, methods=["POST"]),
    ]
    handlers = dict.fromkeys((CounterfoilError, msgspec.DecodeError), _explain)
    return OwnPageOnly(Starlette(routes=routes, exception_handlers=handlers), token)


class _Console:
    def __init__(self, engine: Engine, by: str, config_files: Sequence[Path]) -> None:
        self._engine, self._ledger = engine, engine.ledger
        self._by, self._config_files = by, config_files
        self._files = {f.name: f.read_bytes() for f in (files(__package__) / "static").iterdir()}
        # A request for lookups starts its servers and ends them, so two must not share one.
        self._looking_up = asyncio.Lock()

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
                "unreadable": list(self._ledger.unreadable.values()),
            }
        )

    async def activity(self, request: Request) -> Response:
        window_s = WINDOWS_S.get(request.query_params.get("window", ""))
        if window_s is None:
            raise HTTPException(400, f"The window is one of {', '.join(WINDOWS_S)}.")
        return _json(await activity(self._ledger, window_s, time.time()))

    async def operations(self, request: Request) -> Response:
        page = await find(self._ledger, msgspec.convert(dict(request.query_params), Filters))
        rows = await self._rows([operation.id for operation in page.operations])
        return _json({"operations": rows, "before": page.before})

    async def operation(self, request: Request) -> Response:
        """With `known`, the version that the page has, it is empty until there is another."""
        history = await self._history(request)
        successor = await successor_of(self._ledger, history)
        if request.query_params.get("known") == _version(history, successor):
            return Response(status_code=204)
        return _detail(history, successor)

    async def decide(self, request: Request) -> Response:
        asked = msgspec.json.decode(await _read_body(request), type=AskedOfOne)
        operation_id = (await self._history(request)).operation.id
        if errors := await self._settle(asked, {operation_id: asked.seen}):
            raise errors[operation_id]
        history = await self._history(request)
        return _detail(history, await successor_of(self._ledger, history))

    async def decide_many(self, request: Request) -> Response:
        asked = msgspec.json.decode(await _read_body(request), type=AskedOfMany)
        errors = await self._settle(asked, asked.seen)
        left = {operation_id: str(error) for operation_id, error in errors.items()}
        return _json({"operations": await self._rows(list(asked.seen)), "left": left})

    async def _settle(self, asked: Asked, seen: dict[str, Outcome]) -> dict[str, CounterfoilError]:
        if asked.action in ("resolve", "correct") and asked.outcome is None:
            raise HTTPException(400, "Say whether it is executed or not_executed.")
        outcome = None if asked.outcome is None else Outcome(asked.outcome)
        decision = Decision(action=asked.action, by=self._by, outcome=outcome, why=asked.why)
        async with self._looking_up if asked.action == "lookup" else nullcontext():
            return await settle(self._engine, decision, seen, self._config_files)

    async def _rows(self, ids: list[str]) -> list[dict[str, Any]]:
        histories = each_history(self._ledger, Query(ids=tuple(ids)))
        return [view_row(history, time.time()) async for history in histories]

    async def _history(self, request: Request) -> History:
        history = await self._engine.history(request.path_params["id"])
        if history is None:
            raise HTTPException(404, "There is no such operation. It may have been pruned.")
        return history


def _version(history: History, successor: str | None) -> str:
    """All that can change what is shown of an operation."""
    expired = approval_has_expired(history.operation, time.time())
    return f"{history.operation.sequence} {expired} {successor}"


def _detail(history: History, successor: str | None) -> Response:
    more = {"successor": successor, "version": _version(history, successor)}
    return _json(view_detail(history, time.time()) | more)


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
    status = 503 if isinstance(error, LedgerError) else 400 if isinstance(error, TimeError) else 409
    return PlainTextResponse(str(error).encode(errors="replace"), status)
