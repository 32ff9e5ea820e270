"""Finds, in the ledger, the earlier operations that a call may be a repeat of."""

from counterfoil.engine.waiter import Waiter
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.identity import Identity
from counterfoil.operations.operation import Operation
from counterfoil.operations.repeats import is_compared, is_recorded_under, is_same_call


async def find_by_own_digests(waiter: Waiter) -> Operation | None:
    ledger, identity = waiter.core.ledger, waiter.identity
    if identity.key_digest is None:
        earlier = await ledger.by_guard(identity.fingerprint)
        return earlier if earlier is not None and _counts(waiter, identity, earlier) else None
    earlier = await ledger.by_key(identity.key_digest)
    if earlier is None and identity.has_two_keys:
        second = identity.fingerprint
        return await ledger.by_guard(second) or await ledger.by_key(second)
    return earlier


async def find_by_other_digests(waiter: Waiter) -> list[tuple[Operation, Identity]]:
    """The newest under each of the digests that the call would have had before a change."""
    if not waiter.other_identities:
        return []
    digests = {each.fingerprint for each in waiter.identities}
    digests.update(each.key_digest for each in waiter.identities if each.key_digest)
    claiming = [
        each for each in await waiter.core.ledger.claiming([*digests]) if _is_ours(waiter, each)
    ]
    destinations, found = waiter.core.destinations, []
    for identity in waiter.identities:
        earlier = next((each for each in claiming if is_recorded_under(each, identity)), None)
        if earlier is None or not _counts(waiter, identity, earlier):
            continue
        if identity.is_narrowed_as_before and not _outlasts_its_policy(waiter, earlier):
            continue
        if identity.key_digest or not await destinations.runs_in_another_window(
            waiter.server, earlier
        ):
            found.append((earlier, identity))
    return found


def _is_ours(waiter: Waiter, earlier: Operation) -> bool:
    """A scope that an earlier release made from this server's file may be another principal's."""
    same_principal = earlier.principal == waiter.call.caller.principal
    return same_principal and waiter.core.destinations.may_be_former(waiter.server, earlier)


def _outlasts_its_policy(waiter: Waiter, earlier: Operation) -> bool:
    """A hold made under a former `identity` does. An answer is only for the very same call."""
    is_hold = earlier.outcome is Outcome.UNCONFIRMED and earlier.content is not None
    return is_hold or is_same_call(earlier, waiter.identities)


def _counts(waiter: Waiter, identity: Identity, earlier: Operation) -> bool:
    """A call that is never held still looks for the approval of its like."""
    if identity.key_digest is not None or earlier.outcome is Outcome.NOT_EXECUTED:
        return True
    return is_compared(identity, waiter.effect, waiter.treatment)
