"""What `access` refuses is recorded, as an operation that was never sent."""

import logging
from contextlib import suppress

from counterfoil.engine.core import Core
from counterfoil.engine.journal import Record
from counterfoil.engine.server import Server
from counterfoil.engine.waiter import Waiter
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.access import ALL
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.ids import operation_id_at
from counterfoil.operations.operation import Operation
from counterfoil.presentation import answers
from counterfoil.sources.interface import Caller

log = logging.getLogger(__name__)

DENIED = "denied by the access policy"


class DeniedError(CounterfoilError):
    """The access policy does not let this caller make this request."""


def deny_call(waiter: Waiter) -> None:
    """The operation gets no digests, so it is nobody's repeat and uses up no key."""
    try:
        waiter.plan()
    except ValueError as error:
        waiter.answer(answers.refused(f"The call cannot be used: {error}", error))
        return
    waiter.approved_by = None
    record = waiter.new_record()
    record.add(Evidence(Fact.UNSENT, waiter.core.now(), detail=DENIED))

    def answer(failure: Exception | None) -> None:
        denial = answers.denied(record.operation)
        if failure is None:
            waiter.answer(denial, record)
        else:
            log.warning("A denial is not recorded. %s", denial.text)
            denial.recorded = False
            waiter.answer(denial)

    waiter.on_stop = lambda _, reason: waiter.leave(record, reason)
    waiter.core.journal.save(record, answer)


async def deny_request(
    core: Core, server: Server | None, caller: Caller, method: str
) -> DeniedError:
    """For a prompt, a resource or a task. The method stands where the tool's name would.

    Without a `server`, it was kept from all that are not the caller's, and is recorded under `*`.
    """
    now, principal = core.now(), caller.principal
    name = method[:200].encode("unicode_escape").decode()
    where, scope = (server.name, server.scope(principal)) if server else (ALL, ALL)
    operation = Operation(
        operation_id_at(now), where, name, principal, scope, "read", now, Outcome.PENDING
    )
    record = Record(operation)
    record.add(Evidence(Fact.REQUESTED, now, protocol_version=caller.protocol_version))
    record.add(Evidence(Fact.UNSENT, now, detail=DENIED))
    record.add(Evidence(Fact.TOLD, now, outcome=Outcome.NOT_EXECUTED, ends_wait=True))
    with suppress(LedgerError):
        await core.journal.saved(record)
    return DeniedError(answers.denied(operation).text)
