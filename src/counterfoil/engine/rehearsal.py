"""Tries a recipe on writes that are known to have happened. It only reads, and records nothing."""

import asyncio
from collections.abc import Iterable
from typing import Literal

import msgspec

from counterfoil.engine.clock import Clock
from counterfoil.engine.destinations import Destinations
from counterfoil.engine.lookups import LOOKUP_TIMEOUT_S
from counterfoil.engine.reads import Reader
from counterfoil.engine.server import Server
from counterfoil.ledger.interface import History, Ledger, Query
from counterfoil.operations.evidence import Outcome
from counterfoil.recipes.errors import ReadError
from counterfoil.sources.interface import Caller, Reply, SourceError

# Each costs a read of the server, and old ones have often been changed or left the first page.
_TRIED_PER_TOOL, _SEARCHED_PER_TOOL = 10, 200


class Rehearsal(msgspec.Struct, frozen=True):
    operation: str
    tool: str
    result: Literal["found", "missed", "skipped"]
    reason: str = ""


async def rehearse(
    ledger: Ledger, server: Server, tools: Iterable[str], caller: Caller
) -> list[Rehearsal]:
    """Tries each tool's latest executed writes."""
    destinations, rehearsals = Destinations(ledger, Clock(), [server]), []
    await destinations.load()
    for tool in tools:
        if server.treatment(tool, caller).read_only_hint:
            continue
        # The client that made them seldom has this command's directory and variables.
        of_this_entry = {each.id for each in destinations.known.former(server.destination(tool))}
        query = Query(
            outcome=Outcome.EXECUTED, server=server.name, tool=tool, limit=_SEARCHED_PER_TOOL
        )
        ours = [
            history
            for history in await ledger.select_histories(query)
            if history.operation.effect != "read"
            if history.operation.destination in of_this_entry
            or destinations.sameness(server, history.operation) == "same"
        ]
        rehearsals += [await _try(server, history, caller) for history in ours[:_TRIED_PER_TOOL]]
    return rehearsals


async def _try(server: Server, history: History, caller: Caller) -> Rehearsal:
    operation = history.operation
    try:
        missed = await _why_missed(server, history, caller)
    except _NoLookupError as error:
        return Rehearsal(operation.id, operation.tool, "skipped", str(error))
    except TimeoutError:
        missed = f"its read gave no answer within {LOOKUP_TIMEOUT_S:g} s"
    except (ReadError, SourceError) as error:
        missed = str(error)
    return Rehearsal(operation.id, operation.tool, "missed" if missed else "found", missed)


class _NoLookupError(Exception):
    """There is nothing to try."""


async def _why_missed(server: Server, history: History, caller: Caller) -> str:
    from counterfoil.engine.searches import shows

    operation = history.operation
    guide = server.guide(operation.tool, caller)
    if history.arguments is None:
        raise _NoLookupError("its arguments are no longer stored")
    if history.reply is not None and operation.reply == "result":
        reading = guide.read(Reply("result", history.reply), history.arguments)
        if reading is not None:
            return f"its reply, a success, would be read as {reading}"
    if guide.fit is not None and guide.fit.problem:
        return guide.fit.problem
    # A fence is never tried, since its lookup writes.
    ways = ["stamp"] if operation.way == "stamp" else ["before_after", "read_back"]
    searches = (guide.search(history.arguments, operation.id, way) for way in ways)
    if (search := next(filter(None, searches), None)) is None:
        raise _NoLookupError("the recipe has no lookup for it that only reads")
    async with asyncio.timeout(LOOKUP_TIMEOUT_S):
        found = await shows(Reader(server, operation, caller), search)
    return "" if found else f"'{search.look.tool}' does not show it, or it has changed since"
