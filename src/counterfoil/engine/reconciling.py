"""What a flight does when no reply comes: ask the destination, and resend only if authorised."""

from typing import TYPE_CHECKING

from counterfoil.engine.core import as_source_error
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.decisions import may_resend
from counterfoil.operations.policy import Effect
from counterfoil.sources.interface import Reply

if TYPE_CHECKING:
    from counterfoil.engine.flight import Flight


async def reconcile(flight: "Flight") -> None:
    """Ends with another attempt under way, or with every waiter told."""
    found, reads = None, flight.first.effect == "read"
    try:
        if not reads:
            found = await look_up(flight)
        if flight.reply is None and _may_resend(flight, flight.first.effect):
            effect = await _effect_after_reconnecting(flight)
            if not reads:
                await flight.core.journal.refresh(flight.record)
            if _may_resend(flight, effect):
                flight.cause = None
                flight.attempt_durably()
                return
    except LedgerError:
        pass  # The journal has logged it, and keeps the evidence for when the ledger is back.
    except Exception as error:
        failure = as_source_error(error)
        flight.cause = flight.cause or failure
    # A reply that came meanwhile is handed over by its own commit.
    if flight.reply is None or flight.reply.kind != "result":
        flight.conclude(found=found)


async def look_up(flight: "Flight") -> Reply | None:
    """Returns what the lookup found, if it found the effect and somebody waits to hear it."""
    core, lookups, record = flight.core, flight.flights.lookups, flight.record
    server, caller = flight.first.server, flight.request.caller
    await core.journal.saved(record)
    if not lookups.is_possible(record.operation, server, caller):
        return None
    await lookups.look_up(record.operation.id, server, caller)
    await core.journal.refresh(record)
    if flight.waiters and record.operation.reply == "lookup":
        history = await core.ledger.history(record.operation.id)
        if history is not None and history.reply is not None:
            return Reply("lookup", history.reply)
    return None


def is_still_vouched_for(flight: "Flight") -> bool:
    """While a resend's intent was committed, a later discovery may have withdrawn the hint."""
    first = flight.first
    if not first.treatment.on_servers_word or flight.record.operation.rounds:
        return True
    return first.server.effect_of(first.call.tool, flight.request.caller) != "write"


def _may_resend(flight: "Flight", effect: Effect) -> bool:
    policy, now = flight.first.treatment.policy, flight.core.now()
    wanted = flight.active and bool(flight.waiters) and flight.attempt is None
    return wanted and may_resend(flight.record.operation, effect, policy, now)


async def _effect_after_reconnecting(flight: "Flight") -> Effect:
    first, caller = flight.first, flight.request.caller
    if not first.treatment.on_servers_word:
        await first.server.source.connect(caller)
        return first.effect
    tools = await first.server.source.discover(caller)
    latest = first.server.treatment_of(first.call.tool, tools.get(first.call.tool))
    same_key = latest.policy.key_argument == first.treatment.policy.key_argument
    return latest.effect if same_key else "write"
