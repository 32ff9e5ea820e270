"""Runs a campaign to its end and reports on it."""

import asyncio
import subprocess
import time
from collections import Counter

from counterfoil.ledger.interface import Query
from counterfoil.ledger.opening import open_ledger
from counterfoil.testing import TicketDesk
from tests.campaign.campaign import Campaign, told
from tests.campaign.checks import find_faults, is_unfinished, stages
from tests.support.gateway import COUNTERFOIL

# A lease, and then the minute after which a node takes up the lookups of others.
SETTLE_WITHIN_S = 100


async def run_campaign(directory, location, kills, seed, *, seconds=None, protected=True):
    began = time.monotonic()
    with TicketDesk(directory / "desk") as desk:
        desk.serve()
        campaign = Campaign(desk, location, seed, protected=protected)
        try:
            await campaign.run(kills, seconds)
            histories = await _settled_histories(location)
        finally:
            await campaign.close()
        tickets, arrivals = desk.tickets(), desk.arrivals()
    verify = [*COUNTERFOIL, "ledger", "verify", "--ledger", location]
    verified = subprocess.run(verify, capture_output=True, text=True)
    faults = find_faults(campaign.wishes, histories, tickets, arrivals)
    faults["ledger verify"] = [verified.stdout + verified.stderr] if verified.returncode else []
    replies = [reply for wish in campaign.wishes for reply in wish.replies]
    return {
        "seed": seed,
        "seconds": round(time.monotonic() - began),
        "kills": len(campaign.kills),
        "kills that caught a call": sum(bool(kill.caught) for kill in campaign.kills),
        "calls caught": stages(campaign.kills, histories, tickets),
        "tickets wanted": len(campaign.wishes),
        "calls": sum(wish.calls for wish in campaign.wishes),
        "stops": campaign.stops,
        "tickets made": len(tickets),
        "answers": Counter(told(reply).get("outcome", "error") for reply in replies),
        "operations": Counter(f"{h.operation.tool} {h.operation.outcome}" for h in histories),
        "faults": faults,
    }


async def _settled_histories(location):
    """Only the gateways settle anything: this reads the ledger, and starts no engine."""
    ledger = await open_ledger(location, create=False)
    try:
        deadline = time.monotonic() + SETTLE_WITHIN_S
        while time.monotonic() < deadline:
            doubtful = Query(needs_attention=True, limit=10**6)
            if not await ledger.pending() and not any(
                map(is_unfinished, await ledger.select(doubtful))
            ):
                break
            await asyncio.sleep(0.25)
        return await ledger.histories("", 10**7)
    finally:
        await ledger.close()
