"""What the answers to a recipe's reads show.

A record is ours only if it was not there before the write, matches the call, and cannot be the work
of another operation. Nothing is absent while a new record is unexplained, since a server may alter
what it stores. Whatever is left over is open.
"""

from collections.abc import Iterator
from typing import Literal

import msgspec

from counterfoil.recipes.errors import ReadError
from counterfoil.recipes.sights import Seen, Sight, digest


class Conclusion(msgspec.Struct, frozen=True):
    verdict: Literal["found", "absent", "fenced", "open"]
    why: str
    """For the evidence, so it quotes no data."""
    told: str = ""
    """What was found, such as an id and a link."""
    proofs: tuple[str, ...] = ()
    """The ids of the records that prove it, as digests."""
    twice: bool = False


class Claim(msgspec.Struct, frozen=True):
    """What another operation wanted, as it sees the answer that we have."""

    sight: Sight
    seen: Seen
    made_one: bool
    """It began after we were sent, and is known to have made its record."""
    older: bool
    proofs: tuple[str, ...]

    def candidates(self) -> set[str]:
        """The records that may be its work."""
        if self.proofs:
            return set(self.proofs)
        return {_proof(self.sight, at) for at in self.sight.matching(self.sight.unseen(self.seen))}


def _proof(sight: Sight, position: int) -> str:
    """Names a record in any page that shows it. Equal values are told apart by their count."""
    return digest([sight.ids[position], sight.ids[position:].count(sight.ids[position])])


def judge_fence(sight: Sight) -> Conclusion:
    if sight.holds():
        return Conclusion("found", "the key is there", sight.told())
    if sight.is_fenced():
        return Conclusion("fenced", "the key was not there, and is now refused")
    raise ReadError("the fence answered neither that the key is there nor that it is refused")


def judge_stamp(sight: Sight) -> Conclusion:
    everything = range(len(sight.records))
    if stamped := sight.matching(everything):
        told = ", ".join(filter(None, map(sight.told, stamped)))
        return Conclusion("found", "a record has our stamp", told, twice=len(stamped) > 1)
    return Conclusion(
        "absent" if sight.is_complete(everything) else "open", "no record has our stamp"
    )


def judge_states(ours: list[tuple[Sight, Seen]], theirs: list[Claim]) -> Iterator[Conclusion]:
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


def judge_held(ours: list[tuple[Sight, Seen]]) -> Conclusion:
    """Deleting what is already gone has no effect, whether the call arrived or not."""
    if all(
        sight.look.no_op_if_held and sight.seen() == seen and sight.is_complete()
        for sight, seen in ours
    ):
        return Conclusion("absent", "the wanted state held before, so the call had nothing to do")
    return Conclusion("open", "the wanted state held before the call, so it shows nothing")


def judge_records(ours: list[tuple[Sight, Seen]], theirs: list[Claim]) -> Iterator[Conclusion]:
    claims = [(claim, claim.candidates()) for claim in theirs]
    contested = {proof for _, candidates in claims for proof in candidates}
    explained = {
        proof
        for rival, candidates in claims
        if rival.proofs or (rival.made_one and len(candidates) == 1)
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


def together(findings: list[Conclusion]) -> Conclusion:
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
