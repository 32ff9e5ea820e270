"""Makes the reads of a recipe's search: once before a write, and again when its reply is lost.

It is imported when the first call with a recipe is made.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator

import msgspec

from counterfoil import rawjson
from counterfoil.engine.core import Core, as_source_error
from counterfoil.engine.guides import server_reply
from counterfoil.engine.payloads import REDACTED, found_to_store
from counterfoil.engine.reads import Reader
from counterfoil.ledger.interface import History, Query
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.lookups import LookupResult, may_have_interfered
from counterfoil.operations.operation import Operation
from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.errors import ReadError
from counterfoil.recipes.search import Before, Rival, Search
from counterfoil.recipes.sights import digest
from counterfoil.sources.interface import Reply

log = logging.getLogger(__name__)

# The write waits for this read. Past either limit it is sent without, and cannot be looked up.
READ_BEFORE_TIMEOUT_S = 5.0
MAX_READ_BYTES = 1024 * 1024
# A calendar or a file that is too large to read stays so, and each write would wait for it in vain.
_SKIP_OVERSIZED_S = 3600.0
# An operation that began this long before ours is taken to have ended by then.
_RIVALS_BEGAN_WITHIN_S = 3600.0
_MAX_RIVALS, _PAGE, _MAX_PAGES = 200, 500, 20
_FACTS = {"found": Fact.FOUND, "fenced": Fact.FENCED}


async def read_before(reader: Reader, search: Search) -> bytes | str:
    """What to store with the intent, or else why the call cannot be looked up."""
    oversized_at = reader.server.oversized_at
    for read, at in [*oversized_at.items()]:
        if time.monotonic() - at > _SKIP_OVERSIZED_S:
            del oversized_at[read]
    try:
        if oversized_at and not oversized_at.keys().isdisjoint(map(digest, search.reads)):
            raise _too_large(search)
        async with asyncio.timeout(READ_BEFORE_TIMEOUT_S):
            replies = await _read_all(reader, search)
        for each, reply in zip(search.reads, replies, strict=True):
            if len(reply.body) > MAX_READ_BYTES:
                oversized_at[digest(each)] = time.monotonic()
        return msgspec.json.encode(search.note(_parsed(search, replies)))
    except TimeoutError:
        cause = f"no answer within {READ_BEFORE_TIMEOUT_S:g} s"
    except Exception as error:
        cause = str(error if isinstance(error, ReadError) else as_source_error(error))
    log.info("Operation %s is sent with no read before it: %s", reader.operation.id, cause)
    return f"it cannot be looked up, since the read before it failed: {cause}"


async def search_for(core: Core, reader: Reader) -> LookupResult:
    """Raises `ReadError` if the reads show nothing."""
    operation = reader.operation
    ours = await core.ledger.history(operation.id)
    guide = reader.server.guide(operation.tool, reader.caller)
    if ours is None or ours.arguments is None:
        raise ReadError("the call's arguments are not stored")
    search = guide.search(ours.arguments, operation.id, operation.way)
    if search is None or guide.recipe is None:
        raise ReadError("the server's recipe no longer has this lookup")
    if any(REDACTED.encode() in rawjson.dumps(read.arguments) for read in search.reads):
        raise ReadError("the lookup needs an argument that is redacted")
    replies = await _read_all(reader, search)
    # Only now: an intent is committed before its call is sent, so whatever the reads have seen is
    # the work of an operation that the ledger shows, in this process or any other.
    rivals = await _rivals(core, reader, ours, search) if search.reads_before else []
    conclusion = search.judge(_parsed(search, replies), _before(ours), rivals)
    evidence = Evidence(
        _FACTS.get(conclusion.verdict, Fact.NOT_FOUND),
        core.now(),
        detail=f"{search.look.tool}: {conclusion.why}",
        basis=search.look.way,
        recipe=guide.recipe.name,
        proofs=conclusion.proofs,
        twice=conclusion.twice,
        partly=conclusion.verdict == "open" and bool(conclusion.told),
    )
    found = found_to_store(conclusion.told, guide.treatment.policy, replies)
    return LookupResult(evidence, found, is_complete=conclusion.verdict == "absent")


async def shows(reader: Reader, search: Search) -> bool:
    """Whether the reads show a call's effect at all. Nothing is recorded."""
    return search.shows(_parsed(search, await _read_all(reader, search)))


async def _read_all(reader: Reader, search: Search) -> list[Reply]:
    calls = (reader.call(read.tool, read.arguments) for read in search.reads)
    replies = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        replies.append(result)
    return replies


def _parsed(search: Search, replies: list[Reply]) -> list[ServerReply]:
    if any(len(reply.body) > MAX_READ_BYTES for reply in replies):
        raise _too_large(search)
    if any(reply.kind != "result" and not reply.is_error for reply in replies):
        raise ReadError(f"'{search.look.tool}' asked a question or started a task")
    return [server_reply(reply) for reply in replies]


def _too_large(search: Search) -> ReadError:
    return ReadError(f"'{search.look.tool}' answered with over {MAX_READ_BYTES >> 20} MiB")


def _intent(history: History) -> tuple[int, Evidence] | None:
    numbered = enumerate(history.evidence, start=1)
    return next(((at, each) for at, each in numbered if each.kind is Fact.DISPATCHED), None)


def _before(history: History) -> Before | None:
    stored = history.payloads.get(intent[0]) if (intent := _intent(history)) else None
    try:
        return None if stored is None else msgspec.json.decode(stored, type=Before)
    except msgspec.DecodeError:
        return None


async def _rivals(core: Core, reader: Reader, ours: History, search: Search) -> list[Rival]:
    operation, rivals, tools = ours.operation, [], {read.tool for read in search.reads}
    sent_at = intent[1].at if (intent := _intent(ours)) else operation.created_at
    async for other in _others(core, operation):
        guide = reader.server.guide(other.tool, reader.caller)
        rules = guide.fit.rules if guide.fit is not None else ()
        looks = (look for rule in rules for look in rule.all_looks())
        if not any(look.tool in tools or (look.place and search.look.place) for look in looks):
            continue
        settle_after = guide.treatment.policy.settle_after
        if not may_have_interfered(other, operation, settle_after):
            continue
        theirs = await core.ledger.history(other.id)
        if theirs is None or theirs.arguments is None:
            raise ReadError("another call may have done this, and its arguments are not stored")
        their_search = guide.search(theirs.arguments, other.id, search.look.way) or guide.search(
            theirs.arguments, other.id
        )
        if their_search is None or not search.meets(their_search):
            continue
        # A server of this name may be another destination, with its own records.
        is_here = (
            core.destinations.sameness(reader.server, other) == "same"
            and other.outcome is Outcome.EXECUTED
        )
        proofs = [proof for entry in theirs.evidence for proof in entry.proofs] if is_here else []
        rivals.append(
            Rival(
                their_search,
                _before(theirs),
                replied=is_here and other.answered and other.created_at > sent_at,
                older=other.id < operation.id,
                proofs=tuple(proofs),
            )
        )
        if len(rivals) > _MAX_RIVALS:
            raise ReadError(f"over {_MAX_RIVALS} other calls have written there since")
    return rivals


async def _others(core: Core, ours: Operation) -> AsyncIterator[Operation]:
    await core.journal.flush()
    since = first_id_at(ours.created_at - _RIVALS_BEGAN_WITHIN_S)
    query = Query(server=ours.server, after_id=since, limit=_PAGE)
    for _ in range(_MAX_PAGES):
        page = await core.ledger.select(query)
        for other in page:
            if other.id != ours.id and other.effect != "read":
                yield other
        if len(page) < _PAGE:
            return
        query = msgspec.structs.replace(query, before_id=page[-1].id)
    raise ReadError(f"over {_PAGE * _MAX_PAGES:,} other calls have been made since")
