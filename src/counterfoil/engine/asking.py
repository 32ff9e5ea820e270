"""The questions that a call puts to the person behind its caller, if there is a way to ask."""

from counterfoil.engine.payloads import to_store
from counterfoil.engine.waiter import Waiter
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.payloads import legible
from counterfoil.presentation.questions import about_hold
from counterfoil.sources.interface import Choice

_MAX_ARGUMENT_CHARACTERS_SHOWN = 4000
_FINDINGS: dict[Choice | None, Outcome] = {
    "happened": Outcome.EXECUTED,
    "did not happen": Outcome.NOT_EXECUTED,
}


def standing_release(operation: Operation) -> str:
    """The name of the note that lets every repeat of this tool run."""
    return f"always:{operation.scope}:{operation.tool}"


class Asking:
    def __init__(self, waiter: Waiter) -> None:
        self._waiter = waiter
        self._asked_about_hold = False

    async def releases(self, held: Operation) -> bool:
        """True if a person has decided on the hold, now or for always."""
        waiter, core, channel = self._waiter, self._waiter.core, self._waiter.call.channel
        by = await core.ledger.note(standing_release(held))
        may_ask = waiter.treatment.policy.on_repeat == "hold" and not self._asked_about_hold
        choice = None
        if by is None and may_ask and channel is not None:
            self._asked_about_hold = True
            history = await core.ledger.history(held.id)
            question = about_hold(
                held, history.evidence if history else [], self._arguments(), core.now()
            )
            choice = await channel.ask(question, offer_always=True)
            by = None if choice in (None, "no") else waiter.call.caller.principal
            if choice == "always":
                await core.ledger.set_note(standing_release(held), by)
        if by is None:
            return False
        decision = Evidence(Fact.RELEASED, core.now(), by=by)
        if outcome := _FINDINGS.get(choice):
            why = "said so in the client's dialog"
            decision = Evidence(Fact.RESOLVED, core.now(), outcome=outcome, detail=why, by=by)
        # The person judged the outcome that they were shown, and no other.
        await core.journal.amend(
            held.id, lambda latest: [decision] if latest.outcome is held.outcome else []
        )
        return True

    async def approves(self) -> Choice | None:
        """None if nobody can be asked."""
        waiter, call = self._waiter, self._waiter.call
        if call.channel is None:
            return None
        question = f"Allow '{call.tool}' on '{waiter.server.name}' to run with {self._arguments()}?"
        return await call.channel.ask(question, offer_always=False)

    def _arguments(self) -> str:
        call, redact = self._waiter.call, self._waiter.treatment.policy.redact
        shown = legible(to_store(call.arguments or b"{}", redact) or b"(too large)")
        if len(shown) > _MAX_ARGUMENT_CHARACTERS_SHOWN:
            return f"{shown[:_MAX_ARGUMENT_CHARACTERS_SHOWN]}... ({len(shown)} characters in all)"
        return shown
