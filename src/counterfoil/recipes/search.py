"""The reads that can settle one call. `conclusions.py` says what their answers show."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.conclusions import (
    Claim,
    Conclusion,
    judge_fence,
    judge_held,
    judge_records,
    judge_stamp,
    judge_states,
    together,
)
from counterfoil.recipes.errors import ReadError
from counterfoil.recipes.expressions import Expression, Scope
from counterfoil.recipes.rules import Look, Rule
from counterfoil.recipes.sights import Seen, Sight, digest

MAX_READS = 20
MAX_ITEMS = 200


class Read(msgspec.Struct, frozen=True):
    tool: str
    arguments: dict[str, Any]


class Before(msgspec.Struct, frozen=True, array_like=True):
    """What was seen of each item before the write. It is stored with the intent."""

    search: str
    """A digest of how it was seen. After a change of recipe, it cannot be compared."""
    items: tuple[Seen, ...]


class Rival(msgspec.Struct, frozen=True):
    """Another operation that may have changed what we read, since our read before."""

    search: "Search"
    before: Before | None = None
    replied: bool = False
    """It began after we were sent, and its reply says that it made its record."""
    older: bool = False
    proofs: tuple[str, ...] = ()
    """The records that a lookup has credited to it."""


class _Part(NamedTuple):
    """One thing to look for: the call's effect, or that of one item of its batch."""

    look: Look
    item: Any
    read: Read
    place: list[Any] | None

    def meets(self, other: "_Part") -> bool:
        """Whether both are about one place, or one about a place inside the other's."""
        if self.place is None or other.place is None:
            return self.read == other.read
        return all(ours == theirs for ours, theirs in zip(self.place, other.place, strict=False))


class Search:
    """Raises `ReadError`, here and in each method, if the recipe or an answer gives no way on."""

    def __init__(self, rule: Rule, look: Look, arguments: Mapping[str, Any], key: str = "") -> None:
        self.look = look
        self._definitions = rule.define
        self._values = {"arguments": arguments, "key": key}
        self.changes = look.stamp(arguments, key) if look.argument else {}
        """The arguments that are sent in a new form, for a stamp or a fence."""
        scope = Scope(rule.define, **self._values)
        self._looks = [look, rule.also] if rule.also and look is rule.lookup else [look]
        self._parts = [part for each in self._looks for part in _parts(each, scope)]
        self.reads = list({digest(part.read): part.read for part in self._parts}.values())
        if len(self.reads) > MAX_READS:
            raise ReadError(f"the call would need more than {MAX_READS} reads")

    @property
    def reads_before(self) -> bool:
        """Without a key in the record, only a read before tells ours from an older twin."""
        return self.look.way in ("before_after", "read_back")

    def note(self, answers: Sequence[ServerReply]) -> Before:
        """What to keep of the answers to `reads`, before the write."""
        return Before(self._digest(), tuple(sight.seen() for sight in self._sights(answers)))

    def judge(
        self,
        answers: Sequence[ServerReply],
        before: Before | None = None,
        rivals: Sequence[Rival] = (),
    ) -> Conclusion:
        """What the answers to `reads` show, after the write."""
        sights = self._sights(answers)
        if self.look.way == "fence":
            return judge_fence(sights[0])
        if self.look.way == "stamp":
            return judge_stamp(sights[0])
        if before is None or not self.can_use(before):
            raise ReadError("there is no read from before the call to compare with")
        parts = list(zip(self._parts, sights, before.items, strict=True))
        findings: list[Conclusion] = []
        for look in self._looks:
            own = [(part, sight, seen) for part, sight, seen in parts if part.look is look]
            places: dict[str, tuple[_Part, list[tuple[Sight, Seen]]]] = {}
            for part, sight, seen in own:
                _, ours = places.setdefault(digest([part.read, part.place]), (part, []))
                ours.append((sight, seen))
            judged: list[Conclusion] = []
            for part, ours in places.values():
                judged += _judge_place(part, ours, answers[self.reads.index(part.read)], rivals)
            if not judged and look is self.look:
                return judge_held([(sight, seen) for _, sight, seen in own])
            # A second lookup that held before the call confirms nothing.
            findings += judged or [Conclusion("absent", "the state is as before")]
        conclusion = together(findings)
        if conclusion.verdict == "absent" and any(
            seen.held and sight.seen() != seen for _, sight, seen in parts
        ):
            return Conclusion("open", "a part that held before has changed, perhaps by this call")
        return conclusion

    def meets(self, other: "Search") -> bool:
        """Whether the other call may change what this one looks at."""
        return any(ours.meets(theirs) for ours in self._parts for theirs in other._parts)

    def can_use(self, before: Before | None) -> bool:
        return before is not None and before.search == self._digest()

    def shows(self, answers: Sequence[ServerReply]) -> bool:
        """Whether the call's effect is there at all, whoever made it. This settles nothing."""
        sights = self._sights(answers)
        for sight in sights if self.reads_before else ():
            if sight.seen().full and not sight.look.newest_first:
                raise ReadError(
                    f"the page of '{sight.look.tool}' is full, so no record on it can be known"
                    " to be new; add newest_first or rising, if either is true"
                )
        return all(each.holds() or each.matching(range(len(each.records))) for each in sights)

    def sights_of(
        self, other: _Part, answer: ServerReply, before: Before | None
    ) -> Iterator[tuple[Read, Sight | None, Seen]]:
        """How the items in another call's place see its answer, if it is from their own tool.

        With no read before, all of it is new.
        """
        scope = Scope(self._definitions, **self._values, answer=answer)
        known = self.can_use(before)
        for position, part in enumerate(self._parts):
            if part.meets(other):
                seen = before.items[position] if before and known else Seen()
                can_see = part.read.tool == other.read.tool
                sight = Sight(part.look, scope.having(item=part.item)) if can_see else None
                yield part.read, sight, seen

    def _sights(self, answers: Sequence[ServerReply]) -> list[Sight]:
        scope = Scope(self._definitions, **self._values)
        return [
            Sight(look, scope.having(item=item, answer=answers[self.reads.index(read)]))
            for look, item, read, _ in self._parts
        ]

    def _digest(self) -> str:
        ways = [
            [look.rising, *(each and each.source for each in (look.records, look.id, look.state))]
            for look in self._looks
        ]
        return digest([[part.read for part in self._parts], ways])


def _parts(look: Look, scope: Scope) -> list[_Part]:
    items = [None] if look.each is None else scope.value(look.each)
    if not isinstance(items, list) or not 0 < len(items) <= MAX_ITEMS:
        raise ReadError(f"the call has no items to look for, or more than {MAX_ITEMS}")
    scopes = ((item, scope.having(item=item)) for item in items)
    return [_Part(look, item, _read(look, each), _place(look, each)) for item, each in scopes]


def _place(look: Look, scope: Scope) -> list[Any] | None:
    place = look.place and scope.value(look.place)
    return place if place is None or isinstance(place, list) else [place]


def _read(look: Look, scope: Scope) -> Read:
    values = {
        name: scope.value(value) if isinstance(value, Expression) else value
        for name, value in look.arguments.items()
    }
    return Read(look.tool, {name: value for name, value in values.items() if value is not None})


def _judge_place(
    part: _Part, ours: list[tuple[Sight, Seen]], answer: ServerReply, rivals: Sequence[Rival]
) -> list[Conclusion]:
    claims, is_disturbed = [], False
    for rival in rivals:
        # Without its read before, a reply may be that of a call which found its record there.
        made_one = rival.replied and rival.search.can_use(rival.before)
        for read, sight, seen in rival.search.sights_of(part, answer, rival.before):
            if sight is None:
                is_disturbed = True
            elif read == part.read:
                claims.append(Claim(sight, seen, made_one, rival.older, rival.proofs))
            else:
                # Our read may not show its record, so it can contest a record but explain none.
                claims.append(Claim(sight, seen, False, rival.older, ()))
    judge = judge_states if part.look.way == "read_back" else judge_records
    judged = list(judge(ours, claims))
    if is_disturbed:
        return [Conclusion("open", "another call has written to the same place") for _ in judged]
    return judged
