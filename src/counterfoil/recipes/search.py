"""The reads that can settle one call, and what their answers show.

A record is ours only if it was not there before the write, matches the call, and cannot be the work
of another operation. Nothing is absent while a new record is unexplained, since a server may alter
what it stores. Whatever is left over is open.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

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


class Search:
    """Raises `ReadError`, here and in each method, if the recipe or an answer gives no way on."""

    def __init__(self, rule: Rule, look: Look, arguments: Mapping[str, Any], key: str = "") -> None:
        self.look = look
        self._definitions = rule.define
        self._values = {"arguments": arguments, "key": key}
        self.changes = look.stamp(arguments, key) if look.argument else {}
        """The arguments that are sent in a new form, for a stamp or a fence."""
        scope = Scope(rule.define, **self._values)
        self._items = [None] if look.each is None else scope.value(look.each)
        if not isinstance(self._items, list) or not 0 < len(self._items) <= MAX_ITEMS:
            raise ReadError(f"the call has no items to look for, or more than {MAX_ITEMS}")
        self._read_of = [_read(look, scope.having(item=item)) for item in self._items]
        self.reads = list({digest(read): read for read in self._read_of}.values())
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
        findings: list[Conclusion] = []
        for read, answer in zip(self.reads, answers, strict=True):
            items = zip(self._read_of, sights, before.items, strict=True)
            ours = [(sight, seen) for each, sight, seen in items if each == read]
            theirs = [each for rival in rivals for each in _claims(rival, read, answer)]
            judge = _judge_states if self.look.way == "read_back" else _judge_records
            findings += judge(ours, theirs)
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
        for position, item in enumerate(self._items):
            if self._read_of[position] == read:
                seen = before.items[position] if before and known else Seen()
                yield Sight(self.look, scope.having(item=item)), seen

    def _sights(self, answers: Sequence[ServerReply]) -> list[Sight]:
        scope = Scope(self._definitions, **self._values)
        return [
            Sight(self.look, scope.having(item=item, answer=answers[self.reads.index(read)]))
            for item, read in zip(self._items, self._read_of, strict=True)
        ]

    def _digest(self) -> str:
        look = self.look
        sources = [each and each.source for each in (look.records, look.id, look.state)]
        return digest([self._read_of, sources, look.rising])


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
    if not findings:
        return Conclusion("open", "the wanted state held before the call, so it shows nothing")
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
