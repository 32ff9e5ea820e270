"""The questions that a call puts to the person behind its caller, if there is a way to ask."""

from counterfoil.engine.payloads import to_store
from counterfoil.engine.waiter import Waiter
from counterfoil.operations.evidence import Evidence, Fact
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import Choice

_MAX_ARGUMENT_CHARACTERS_SHOWN = 4000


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
        if by is None and may_ask and channel is not None:
            self._asked_about_hold = True
            choice = await channel.ask(
                f"An identical call to '{held.tool}' on '{held.server}' may already have"
                f" taken effect (operation {held.id}). Run it again, and risk a duplicate?",
                offer_always=True,
            )
            by = waiter.call.caller.principal if choice in ("once", "always") else None
            if choice == "always":
                await core.ledger.set_note(standing_release(held), by)
        if by is None:
            return False
        release = Evidence(Fact.RELEASED, core.now(), by=by)
        # The person judged the outcome that they were shown, and no other.
        await core.journal.amend(
            held.id, lambda latest: [release] if latest.outcome is held.outcome else []
        )
        return True

    async def approves(self) -> Choice | None:
        """None if nobody can be asked."""
        waiter, call = self._waiter, self._waiter.call
        if call.channel is None:
            return None
        redact = waiter.treatment.policy.redact
        shown = (to_store(call.arguments or b"{}", redact) or b"(too large)").decode(
            errors="replace"
        )
        if len(shown) > _MAX_ARGUMENT_CHARACTERS_SHOWN:
            shown = f"{shown[:_MAX_ARGUMENT_CHARACTERS_SHOWN]}... ({len(shown)} characters in all)"
        question = f"Allow '{call.tool}' on '{waiter.server.name}' to run with {shown}?"
        return await call.channel.ask(question, offer_always=False)
