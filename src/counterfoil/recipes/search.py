"""The reads that can settle one call, and what their answers show.

A record is ours only if it was not there before the write, matches the call, and cannot be the work
of another operation. Nothing is absent while a new record is unexplained, since a server may alter
what it stores. Whatever is left over is open.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.errors import ReadError
from counterfoil.recipes.expressions import Expression, Scope
from counterfoil.recipes.rules import Look, Rule
from counterfoil.recipes.sights import Seen, Sight, digest

MAX_READS = 20
MAX_ITEMS = 200

Shown = Literal["found", "absent", "fenced", "open"]


class Read(msgspec.Struct, frozen=True):
    tool: str
    arguments: dict[str, Any]


class Before(msgspec.Struct, frozen=True, array_like=True):
    """What was seen of each item before the write. It is stored with the intent."""

    search: str
    """A digest of how it was seen. After a change of recipe, it cannot be compared."""
    items: tuple[Seen, ...]


class Conclusion(msgspec.Struct, frozen=True):
    verdict: Shown
    why: str
    """For the evidence, so it quotes no data."""
    told: str = ""
    """What was found, such as an id and a link."""
    proofs: tuple[str, ...] = ()
    """The ids of the records that prove it, as digests."""
    twice: bool = False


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
            return _judge_fence(sights[0])
        if self.look.way == "stamp":
            return _judge_stamp(sights[0])
        if before is None or not self.can_use(before):
            raise ReadError("there is no read from before the call to compare with")
        theirs = [
            [claim for rival in rivals for claim in _claims(rival, read, answer)]
            for read, answer in zip(self.reads, answers, strict=True)
        ]
        parts = list(zip(self._parts, sights, before.items, strict=True))
        findings: list[Conclusion] = []
        for look in self._looks:
            own = [(part.read, sight, seen) for part, sight, seen in parts if part.look is look]
            judge = _judge_states if look.way == "read_back" else _judge_records
            judged: list[Conclusion] = []
            for read, claims in zip(self.reads, theirs, strict=True):
                judged += judge(
                    [(sight, seen) for each, sight, seen in own if each == read], claims
                )
            if not judged and look is self.look:
                return _judge_held([(sight, seen) for _, sight, seen in own])
            # A second lookup that held before the call confirms nothing.
            findings += judged or [Conclusion("absent", "the state is as before")]
        return _together(findings)

    def can_use(self, before: Before | None) -> bool:
        return before is not None and before.search == self._digest()

    def shows(self, answers: Sequence[ServerReply]) -> bool:
        """Whether the call's effect is there at all, whoever made it. This settles nothing."""
        return all(
            sight.holds() or sight.matching(range(len(sight.records)))
            for sight in self._sights(answers)
        )

    def sights_of(
        self, read: Read, answer: ServerReply, before: Before | None
    ) -> Iterator[tuple[Sight, Seen]]:
        """How the items that use this read see an answer. With no read before, all of it is new."""
        scope = Scope(self._definitions, **self._values, answer=answer)
        known = self.can_use(before)
        for position, part in enumerate(self._parts):
            if part.read == read:
                seen = before.items[position] if before and known else Seen()
                yield Sight(part.look, scope.having(item=part.item)), seen

    def _sights(self, answers: Sequence[ServerReply]) -> list[Sight]:
        scope = Scope(self._definitions, **self._values)
        return [
            Sight(look, scope.having(item=item, answer=answers[self.reads.index(read)]))
            for look, item, read in self._parts
        ]

    def _digest(self) -> str:
        ways = [
            [look.rising, *(each and each.source for each in (look.records, look.id, look.state))]
            for look in self._looks
        ]
        return digest([[part.read for part in self._parts], ways])


class _Claim(msgspec.Struct, frozen=True):
    """One item of a rival, as it sees the answer that we have."""

    rival: Rival
    sight: Sight
    seen: Seen

    def candidates(self) -> set[str]:
        """The records that may be its work."""
        if self.rival.proofs:
            return set(self.rival.proofs)
        return {_proof(self.sight, at) for at in self.sight.matching(self.sight.unseen(self.seen))}


def _parts(look: Look, scope: Scope) -> list[_Part]:
    items = [None] if look.each is None else scope.value(look.each)
    if not isinstance(items, list) or not 0 < len(items) <= MAX_ITEMS:
        raise ReadError(f"the call has no items to look for, or more than {MAX_ITEMS}")
    return [_Part(look, item, _read(look, scope.having(item=item))) for item in items]


def _read(look: Look, scope: Scope) -> Read:
    values = {
        name: scope.value(value) if isinstance(value, Expression) else value
        for name, value in look.arguments.items()
    }
    return Read(look.tool, {name: value for name, value in values.items() if value is not None})


def _claims(rival: Rival, read: Read, answer: ServerReply) -> list[_Claim]:
    sights = rival.search.sights_of(read, answer, rival.before)
    return [_Claim(rival, sight, seen) for sight, seen in sights]


def _proof(sight: Sight, position: int) -> str:
    """Names a record in any page that shows it. Equal values are told apart by their count."""
    return digest([sight.ids[position], sight.ids[position:].count(sight.ids[position])])


def _judge_fence(sight: Sight) -> Conclusion:
    if sight.holds():
        return Conclusion("found", "the key is there", sight.told())
    if sight.is_fenced():
        return Conclusion("fenced", "the key was not there, and is now refused")
    raise ReadError("the fence answered neither that the key is there nor that it is refused")


def _judge_stamp(sight: Sight) -> Conclusion:
    everything = range(len(sight.records))
    if stamped := sight.matching(everything):
        told = ", ".join(filter(None, map(sight.told, stamped)))
        return Conclusion("found", "a record has our stamp", told, twice=len(stamped) > 1)
    return Conclusion(
        "absent" if sight.is_complete(everything) else "open", "no record has our stamp"
    )


def _judge_states(ours: list[tuple[Sight, Seen]], theirs: list[_Claim]) -> Iterator[Conclusion]:
    for sight, seen in ours:
        if seen.held:
            continue
        if sight.holds():
            if any(claim.sight.holds() and not claim.seen.held for claim in theirs):
                yield Conclusion("open", "the wanted state holds, but another call wanted it too")
            else:
                yield Conclusion(
                    "found", "the wanted state holds, and did not before", sight.told()
                )
        elif sight.seen().state != seen.state:
            yield Conclusion("open", "the state has changed, but not to the wanted one")
        elif theirs:
            yield Conclusion(
                "open", "the state is as before, but another call may have put it back"
            )
        else:
            yield Conclusion("absent" if sight.is_complete() else "open", "the state is as before")


def _judge_held(ours: list[tuple[Sight, Seen]]) -> Conclusion:
    """Deleting what is already gone has no effect, whether the call arrived or not."""
    if all(
        sight.look.no_op_if_held and sight.seen() == seen and sight.is_complete()
        for sight, seen in ours
    ):
        return Conclusion("absent", "the wanted state held before, so the call had nothing to do")
    return Conclusion("open", "the wanted state held before the call, so it shows nothing")


def _judge_records(ours: list[tuple[Sight, Seen]], theirs: list[_Claim]) -> Iterator[Conclusion]:
    claims = [(claim.rival, claim.candidates()) for claim in theirs]
    contested = {proof for _, candidates in claims for proof in candidates}
    explained = {
        proof
        for rival, candidates in claims
        if rival.proofs
        or (rival.replied and rival.search.can_use(rival.before) and len(candidates) == 1)
        for proof in candidates
    }
    matches = [
        {_proof(sight, at): at for at in reversed(sight.matching(sight.new(seen)))}
        for sight, seen in ours
    ]
    taken: set[str] = set()
    for index, (sight, seen) in enumerate(ours):
        free = [proof for proof in matches[index] if proof not in taken | explained]
        contenders = [rival for rival, each in claims if each.intersection(free)]
        if sure := [proof for proof in free if proof not in contested]:
            proof = sure[0]
        elif len(free) > len(contenders):
            # There is a record for each of us, so we take them in the order in which we began.
            proof = free[sum(rival.older for rival in contenders)]
        elif free:
            yield Conclusion("open", "a new record matches, but may be another call's")
            continue
        else:
            yield _judge_absence(sight, seen, taken | explained)
            continue
        taken.add(proof)
        wanting = 1 + len(contenders) + sum(proof in each for each in matches[index + 1 :])
        twice = len(free) > wanting
        told = ", ".join(sight.told(matches[index][each]) for each in (free if twice else [proof]))
        yield Conclusion(
            "found", "a new record matches the call", told.strip(", "), (proof,), twice
        )


def _judge_absence(sight: Sight, seen: Seen, explained: set[str]) -> Conclusion:
    unseen = sight.unseen(seen)
    if any(_proof(sight, position) not in explained for position in unseen):
        return Conclusion("open", "no new record matches, but one may be ours in an altered form")
    return Conclusion("absent" if sight.is_complete(unseen) else "open", "no new record matches")


def _together(findings: list[Conclusion]) -> Conclusion:
    """The finding for a whole call, from those of its items."""
    found = [finding for finding in findings if finding.verdict == "found"]
    if not found:
        return next((each for each in findings if each.verdict == "open"), findings[0])
    told = "; ".join(dict.fromkeys(filter(None, (finding.told for finding in found))))
    if len(found) < len(findings):
        return Conclusion(
            "open", f"only {len(found)} of its {len(findings)} parts were found", told
        )
    proofs = tuple(proof for finding in found for proof in finding.proofs)
    return Conclusion("found", found[0].why, told, proofs, any(finding.twice for finding in found))
