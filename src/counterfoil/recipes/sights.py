"""What one read shows about one thing that a call should have made or changed."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from counterfoil import rawjson
from counterfoil.recipes.errors import ReadError
from counterfoil.recipes.expressions import Expression, Scope
from counterfoil.recipes.rules import Look

# Their ids are committed with the intent, at 19 bytes each.
MAX_RECORDS = 1000
MAX_TOLD_CHARACTERS = 300


class Seen(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is kept of the read before a write. It is stored, and holds no data but digests."""

    ids: tuple[str, ...] = ()
    highest: float | int | None = None
    """In place of `ids`, where they rise."""
    full: bool = False
    """The page was full, so there may have been records that it did not show."""
    state: str = ""
    held: bool = False
    """The wanted state was there already."""


def digest(value: object) -> str:
    try:
        return hashlib.sha256(rawjson.canonical(rawjson.dumps(value))).hexdigest()[:16]
    except (ValueError, TypeError, RecursionError):
        raise ReadError("a value has no JSON form, or nests too deeply") from None


class Sight:
    """`scope` has the read's answer, and the call's arguments and item. Raises `ReadError`."""

    def __init__(self, look: Look, scope: Scope) -> None:
        self.look = look
        missing = scope.holds(look.missing)
        if not missing and (scope.get("error") or scope.holds(look.error)):
            raise ReadError(f"'{look.tool}' answered with an error")
        self.records: list[Any] = []
        state = None
        if look.records is not None and not missing:
            self.records = scope.value(look.records)
            if not isinstance(self.records, list):
                raise ReadError(f"{look.records.key} finds no list in the result of '{look.tool}'")
        if look.state is not None and not missing and (state := scope.value(look.state)) is None:
            raise ReadError(f"{look.state.key} finds nothing in the result of '{look.tool}'")
        self._scope = scope.having(missing=missing, state=state, records=self.records)
        self.full = look.page is not None and len(self.records) >= look.page

    def seen(self) -> Seen:
        if self.look.way == "read_back":
            return Seen(state=digest(self._scope.get("state")), held=self.holds())
        if self.look.rising:
            return Seen(highest=max(self.ids, default=None))
        return Seen(ids=tuple(self.ids), full=self.full)

    def holds(self) -> bool:
        return self._scope.holds(self.look.holds)

    def is_fenced(self) -> bool:
        return self._scope.holds(self.look.fenced)

    @cached_property
    def ids(self) -> list[Any]:
        """For each record its number where ids rise, and otherwise a digest."""
        look = self.look
        if look.id is None:
            return [digest(record) for record in self.records]
        if len(self.records) > MAX_RECORDS and not look.rising:
            raise ReadError(f"'{look.tool}' gave more than {MAX_RECORDS:,} records")
        ids = [self._of(position, look.id) for position in range(len(self.records))]
        if None in ids or (look.rising and not all(type(each) in (int, float) for each in ids)):
            kind = "number" if look.rising else "id"
            raise ReadError(f"{look.id.key} finds no {kind} in a record of '{look.tool}'")
        return ids if look.rising else list(map(digest, ids))

    def unseen(self, before: Seen) -> list[int]:
        """The positions of the records that the read before did not show, counting repeats."""
        if self.look.rising:
            highest = before.highest
            return [at for at, each in enumerate(self.ids) if highest is None or each > highest]
        left, unseen = Counter(before.ids), []
        for position in reversed(range(len(self.ids))):
            left[self.ids[position]] -= 1
            if left[self.ids[position]] < 0:
                unseen.append(position)
        return unseen[::-1]

    def new(self, before: Seen) -> list[int]:
        """Those of `unseen` that were surely not there before.

        When a record of a full page is deleted, an older one moves up onto the page. So beside a
        full page, a record is new only if it stands above one that was seen. If the one that moved
        up equals a newer one, the newer one looks unseen, so a repeat is new only if nothing left.
        """
        unseen = self.unseen(before)
        if not before.full:
            return unseen
        seen = set(range(len(self.records))).difference(unseen)
        oldest_seen = max(seen, default=0) if self.look.newest_first else 0
        only_grew = tuple(self.ids[at] for at in sorted(seen)) == before.ids[: len(seen)]
        return [
            at
            for at in unseen
            if at < oldest_seen and (only_grew or self.ids[at] not in before.ids)
        ]

    def matching(self, positions: Sequence[int]) -> list[int]:
        return [at for at in positions if self._having(at).holds(self.look.match)]

    def is_complete(self, unseen: Sequence[int] = ()) -> bool:
        """Whether an effect of ours would have shown. Newer records can push it off a full page."""
        reaches_back = self.look.newest_first and len(unseen) < len(self.records)
        scope = self._scope.having(new=[self.records[position] for position in unseen])
        return (not self.full or reaches_back) and scope.holds(self.look.complete)

    def told(self, position: int | None = None) -> str:
        """What was found, in the recipe's words for the agent."""
        scope = self._scope if position is None else self._having(position)
        try:
            value = self.look.tell and scope.value(self.look.tell)
        except ReadError:
            return ""
        words = value if isinstance(value, list) else [value]
        text = " ".join(str(word) for word in words if word is not None)
        return " ".join(text.split())[:MAX_TOLD_CHARACTERS]

    def _having(self, position: int) -> Scope:
        return self._scope.having(record=self.records[position])

    def _of(self, position: int, expression: Expression) -> Any:
        return self._having(position).value(expression)
