"""What every ledger offers. One contract suite holds the implementations to it."""

from collections.abc import Sequence
from typing import Protocol

import msgspec

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.sessions import SessionStore
from counterfoil.operations.evidence import Evidence, Outcome
from counterfoil.operations.operation import Operation


class LedgerError(CounterfoilError):
    """The ledger cannot be opened, read or written. A commit that raises it may have landed."""


class DamagedError(LedgerError):
    """A part of the store that a statement needed is damaged. Other parts may be whole."""


class UnreadableError(LedgerError):
    """One operation's record cannot be read. The rest of the ledger can."""

    def __init__(self, operation_id: str, cause: object) -> None:
        super().__init__(
            f"Operation {operation_id} cannot be read ({cause}). If a newer counterfoil wrote it,"
            " upgrade this one. Otherwise its record is damaged: restore a backup."
        )


def newer_format(location: object, found: int, newest: int) -> LedgerError:
    return LedgerError(
        f"The ledger {location} has format {found}, which is newer than this counterfoil reads"
        f" (up to {newest}). It was left as it is. Upgrade counterfoil."
    )


class Change(msgspec.Struct, gc=False):
    """New evidence for one operation, with the summary that results from it.

    Build it with `rows.change_for`, which takes every value at once: the operation that it
    describes goes on changing while the commit is under way.
    """

    id: str
    expected_sequence: int
    """The stored sequence that this change extends. 0 creates the operation."""
    sequence: int
    outcome: str
    outcome_at: float
    owner: str | None
    attention: bool
    interrupted: bool
    """Its caller stopped waiting, or an attempt was lost."""
    guard: str | None
    """The fingerprint, while the operation is `guarding`."""
    guard_slot: str | None
    """Empty for an exclusive guard, else the id. `(guard, guard_slot)` is unique."""
    key: str | None
    """The digest of the explicit key, until it is passed on. Unique."""
    state: bytes
    """The `Operation` as JSON."""
    evidence: bytes
    """To append: JSON objects, each followed by a comma."""
    payloads: bytes
    """To append: `"sequence":JSON` members, each followed by a comma."""
    operation: Operation
    """For the fields that are fixed at creation, and no others."""


class History(msgspec.Struct):
    """An operation with all that is stored about it."""

    operation: Operation
    evidence: list[Evidence]
    payloads: dict[int, bytes]
    """JSON by the sequence of its evidence. The arguments are at 1. Empty once they expire."""
    stored_evidence: bytes = b""
    """As in a `Change`, so with any fields that a newer release added."""

    @property
    def arguments(self) -> bytes | None:
        return self.payloads.get(1)

    @property
    def reply(self) -> bytes | None:
        return self.payloads.get(self.operation.reply_sequence)


class Query(msgspec.Struct, frozen=True, kw_only=True):
    """Which operations to list. They come newest first, which is by descending id."""

    outcome: Outcome | None = None
    needs_attention: bool = False
    interrupted: bool = False
    server: str | None = None
    tool: str | None = None
    principal: str | None = None
    scope: str | None = None
    ids: tuple[str, ...] | None = None
    id_prefix: str | None = None
    before_id: str | None = None
    """Continues a listing after the last id of the page before."""
    after_id: str | None = None
    follows: str | None = None
    """No index has this, or `text`, so bound the ids as well."""
    text: str | None = None
    """Words that are each part of its names or stored payloads, or a whole key or trace id.

    ASCII case is ignored. Words in double quotes must stand together.
    """
    key_digests: tuple[str, ...] = ()
    """An operation with one of these keys counts as matching `text`."""
    skip: int = 0
    limit: int = 100


class Ledger(Protocol):
    """Every method raises `LedgerError` when the store fails, and none blocks the event loop.

    A read of one operation raises `UnreadableError` if its record is damaged or too new. A listing
    leaves that operation out, and goes on.
    """

    unreadable: dict[str, str]
    """By id, what is wrong with each such operation that has been met."""

    location: str
    """Where it is, for messages. It holds no password."""

    @property
    def sessions(self) -> SessionStore: ...

    @property
    def owner(self) -> str:
        """This process as an owner of operations. It changes if a lease has run out."""

    def holds(self, owner: str) -> bool:
        """Whether this process is certain to be that live owner right now. Makes no I/O."""

    async def is_alive(self, owner: str) -> bool:
        """Once False for an owner, always False."""

    async def commit(self, changes: Sequence[Change]) -> list[bool]:
        """Apply the changes in order, durably, and say for each whether it was applied.

        A change is skipped, and the others still apply, when the stored sequence is not the one
        that it expects, or a unique value is taken. The creation of an exclusive guard is also
        skipped while any other operation has the same guard. One batch has one change per id.
        """

    async def get(self, operation_id: str) -> Operation | None: ...

    async def history(self, operation_id: str) -> History | None: ...

    async def since(
        self, operation_id: str, sequence: int
    ) -> tuple[Operation, list[Evidence | None]] | None:
        """The operation, and its evidence after `sequence`. An entry of a newer kind is None."""

    async def histories(self, after_id: str, limit: int) -> list[History]:
        """The next operations by ascending id, for going through them all."""

    async def count(self) -> int: ...

    async def by_key(self, key_digest: str) -> Operation | None: ...

    async def by_guard(self, fingerprint: str) -> Operation | None:
        """The newest operation that guards this fingerprint."""

    async def claiming(self, digests: Sequence[str]) -> list[Operation]:
        """Those with one of these as their key or guard, newest first. See `identity.matches`."""

    async def secret(self, *, create: bool) -> bytes | None:
        """What all who share the ledger know, and its records do not hold. None if it has none."""

    async def select(self, query: Query) -> list[Operation]: ...

    async def select_histories(self, query: Query, *, payloads: bool = True) -> list[History]:
        """Payloads may have megabytes, so ask for few at a time, or leave them out."""

    async def keyed_samples(self, query: Query) -> list[Operation]:
        """One operation with a key for each scope and destination that matches. No limit."""

    async def pending(self) -> list[tuple[str, str, int]]:
        """The id, owner and sequence of every pending operation."""

    async def note(self, name: str) -> str | None:
        """Read a small named text that outlives operations, such as a standing release."""

    async def notes(self) -> dict[str, str]: ...

    async def set_note(self, name: str, text: str | None) -> None: ...

    async def set_notes(self, notes: dict[str, str]) -> None:
        """One or more, of which all are stored or none."""

    async def delete_notes(self, prefix: str, *, below: str) -> None:
        """Those whose names begin so, and whose texts sort lower."""

    async def expire_payloads(self, settled_before: float, limit: int) -> int:
        """Drop the payloads of up to `limit` resolved operations, and say how many."""

    async def prune(self, settled_before: float, limit: int) -> int:
        """Delete up to `limit` resolved operations: those neither pending nor needing attention.

        One that still guards its fingerprint is kept a day longer, for the caller who calls again.
        """

    async def erase_deleted(self) -> str | None:
        """Rewrite the store's files without what was pruned, or say how a person can."""

    async def check_storage(self) -> list[str]:
        """What the store's own checks find wrong with its files."""

    async def close(self) -> None:
        """End this owner's life and release the store."""
