"""Keeps, in the ledger's notes, each destination and each way of telling calls apart that was used.

A call's digests depend on its server's settings and its tool's policy. After either has changed,
these notes say under which other digests the same call may be recorded.
"""

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import msgspec

from counterfoil import rawjson
from counterfoil.engine.clock import Clock
from counterfoil.engine.journal import Record
from counterfoil.engine.payloads import to_store
from counterfoil.engine.server import Server
from counterfoil.ledger.interface import Ledger, Query
from counterfoil.ledger.reading import each_operation
from counterfoil.operations.destinations import (
    FUNCTION_FILE,
    Destination,
    KnownDestinations,
    Sameness,
    changes,
    is_evidently_same,
    is_in_another_window,
    released_scopes,
    scope_without_name,
)
from counterfoil.operations.evidence import Evidence, Fact, storable
from counterfoil.operations.identity import Comparison, Digests, Veil, digest, scope_of
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy import Policy
from counterfoil.operations.repeats import REPLAY_WITHIN_S
from counterfoil.presentation.answers import destination_question
from counterfoil.sources.interface import Caller

_DESTINATION, _VERDICT, _RULE, _ORIGIN = "destination:", "destinations:", "identity:", "origin:"
# A named program's destination has it if an earlier release recorded calls of its server.
_ONCE_UNNAMED = "once unnamed:"
_TAKEN_BACK = "same, once called new"
# It changes in one commit with any of the others but an origin, so a process watches only this.
_EDITION = "destinations"
# Callers choose tool names and a team has many principals.
_MAX_CACHED = 4096

Rule = tuple[str | None, tuple[str, ...] | None, tuple[str, ...]]
"""The keys of a policy that bear on digests: `key_argument`, `identity` and `redact`."""
_NO_RULE: Rule = (None, None, ())


def origin_note(scope: str) -> str:
    """The name of the note that says where a scope's server was configured."""
    return f"{_ORIGIN}{scope}"


class Destinations:
    def __init__(self, ledger: Ledger, clock: Clock, servers: Iterable[Server]) -> None:
        self.known = KnownDestinations()
        self._ledger, self._clock, self._servers = ledger, clock, servers
        self._notes: dict[str, str] | None = None
        self._comparisons: dict[tuple[str, str, str], tuple[Policy, Comparison]] = {}
        self._first_noted_at: float | None = None
        self._secret: bytes | None = None
        self._veils: bool | None = None
        """Whether new digests hide redacted values. None until a call has needed to know."""
        self._origins_written: set[str] = set()
        self._turn = asyncio.Lock()

    def sameness(self, server: Server, earlier: Operation) -> Sameness | None:
        here, scope = server.destination(earlier.tool), server.scope(earlier.principal)
        return self.known.sameness(here, scope, earlier)

    def may_be_former(self, server: Server, earlier: Operation) -> bool:
        """One of a call's former scopes may also have held another server's or program's calls."""
        here = server.destination(earlier.tool)
        if earlier.destination is None:
            related = earlier.server == server.name
        else:
            related = earlier.destination in (each.id for each in (here, *self.known.former(here)))
        return related and self.sameness(server, earlier) != "new"

    async def runs_in_another_window(self, server: Server, earlier: Operation) -> bool:
        here, owner = server.destination(earlier.tool), earlier.owner or ""
        return (
            is_in_another_window(self._where(server, earlier), here, earlier)
            and self.sameness(server, earlier) is None
            and owner != self._ledger.owner
            and await self._ledger.is_alive(owner)
        )

    def ask_about(self, server: Server, record: Record) -> str:
        """Note on the record that this server may lead elsewhere, and word the question."""
        earlier, here = record.operation, server.destination(record.operation.tool)
        changed = changes(self._where(server, earlier), here)
        detail = storable(", ".join(changed))
        record.add(Evidence(Fact.TOLD, self._clock.now(), detail=detail, destination=here.id))
        return destination_question(earlier, changed, is_function=FUNCTION_FILE in here.settings)

    def ready(self, server: Server, tool: str, caller: Caller, policy: Policy) -> Comparison | None:
        """How to compare a call, or None if `register` must come first. Makes no I/O."""
        key = server.scope(caller.principal), server.destination(tool).id, tool
        cached = self._comparisons.get(key)
        if cached is not None and cached[0] is policy:
            return cached[1]
        if self._notes is None or self._news(server, tool, caller, policy):
            return None
        if policy.redact and self._veils is None:
            return None
        if server.destination(tool).project and not self._clock.is_shared:
            return None
        if len(self._comparisons) >= _MAX_CACHED:
            self._comparisons.clear()
        self._comparisons[key] = policy, self._compare(server, tool, caller, policy)
        return self._comparisons[key][1]

    def comparison(self, server: Server, tool: str, caller: Caller, policy: Policy) -> Comparison:
        """By what is known now, even if the ledger has yet to note some of it."""
        ready = self.ready(server, tool, caller, policy)
        return ready or self._compare(server, tool, caller, policy)

    def _compare(self, server: Server, tool: str, caller: Caller, policy: Policy) -> Comparison:
        here, own_rule, principal = server.destination(tool), _rule_of(policy), caller.principal
        scopes = [
            scope
            for each in (here, *self.known.former(here))
            for scope in self.known.scopes(each, scope_of(principal, each.basis, server.account))
        ]
        origins = {name[len(_ORIGIN) :]: text for name, text in self._under(_ORIGIN).items()}
        scopes += released_scopes(here, server.origin, principal, origins, self.known.destinations)
        if _ONCE_UNNAMED + here.id in (self._notes or {}):
            scopes.append(scope_without_name(here, principal))
        stored = self._under(_rule_prefix(server.name, tool)).values()
        rules = [own_rule, *(msgspec.json.decode(text, type=Rule) for text in stored)]
        ways = [
            Digests(scope, Policy(key_argument=rule[0], identity=rule[1]), veil)
            for scope in dict.fromkeys(scopes)
            for rule in dict.fromkeys(rules)
            for veil in self._veils_for(rule[2])
        ]
        may_change = self.known.may_be_set_apart(here, had_other_scopes=len(set(scopes)) > 1)
        return Comparison(here.id, ways[0], tuple(ways[1:]), may_change)

    async def register(self, server: Server, tool: str, caller: Caller, policy: Policy) -> None:
        """Note the destination and the policy, before a call is recorded under them."""
        async with self._turn:
            if self.ready(server, tool, caller, policy) is not None:
                return
            await self.load()
            await self._clock.share(self._ledger)
            if policy.redact and self._veils is None:
                self._secret = await self._ledger.secret(create=True)
                self._veils = self._secret is not None and not await self._release_is_in_use()
            news = self._news(server, tool, caller, policy)
            prefix = _rule_prefix(server.name, tool)
            if any(name.startswith(prefix) for name in news) and not self._under(prefix):
                # An earlier release noted no policy. Its holds may date from before this one.
                held = Query(needs_attention=True, server=server.name, tool=tool, limit=1)
                if await self._ledger.select(held):
                    news |= _rule_note(prefix, _NO_RULE)
            here = server.destination(tool)
            if here.program and here.id not in self.known.by_id and await self._predates(server):
                news = {_ONCE_UNNAMED + here.id: "yes"} | news
            await self._write(news)

    async def decide(self, one_id: str, other_id: str, sameness: Sameness) -> None:
        name = _verdict_note(one_id, other_id)
        # Calls made while it counted as new have digests of their own, which must still be found.
        taken_back = sameness == "same" and await self._ledger.note(name) in ("new", _TAKEN_BACK)
        await self._write({name: _TAKEN_BACK if taken_back else sameness})

    async def refresh(self) -> None:
        """Bring in what other processes have noted."""
        if self._notes is None or await self._ledger.note(_EDITION) != self._notes.get(_EDITION):
            await self.load()

    async def load(self) -> None:
        self._secret = self._secret or await self._ledger.secret(create=False)
        self._notes = await self._ledger.notes()
        self._clock.learn(self._notes)
        found: list[tuple[float, Destination]] = []
        for text in self._under(_DESTINATION).values():
            with suppress(msgspec.MsgspecError):  # A damaged note is written anew by its next call.
                found.append(msgspec.json.decode(text, type=tuple[float, Destination]))
        said = {frozenset(n.split(":")[1:]): text for n, text in self._under(_VERDICT).items()}
        verdicts: dict[frozenset[str], Sameness] = {
            pair: "same" if text in ("same", _TAKEN_BACK) else "new" for pair, text in said.items()
        }
        in_order = [each for _, each in sorted(found, key=lambda pair: pair[0])]
        ever_new = [pair for pair, text in said.items() if text != "same"]
        self.known = KnownDestinations(in_order, verdicts, ever_new)
        self._first_noted_at = min((at for at, _ in found), default=None)
        self._comparisons.clear()

    def _news(self, server: Server, tool: str, caller: Caller, policy: Policy) -> dict[str, str]:
        """The notes that the ledger lacks. A server of one session only leaves none."""
        here, notes = server.destination(tool), {}
        if server.origin is not None:
            notes[origin_note(server.scope(caller.principal))] = server.origin
        if here.project and here not in self.known.destinations:
            name = f"{_DESTINATION}{here.id}:{digest(rawjson.dumps(here.project))[:10]}"
            notes[name] = rawjson.dumps([self._clock.now(), here]).decode()
            attached = {*server.beside, *(each.name for each in self._servers)} - {server.name}
            for other in self.known.undecided_with(here):
                if is_evidently_same(here, other, side_by_side=other.server in attached):
                    notes[_verdict_note(here.id, other.id)] = "same"
        tools = server.source.snapshot(caller)
        if here.project and (not tools or tool in tools or _rule_of(policy) != _NO_RULE):
            notes |= _rule_note(_rule_prefix(server.name, tool), _rule_of(policy))
        stored = self._notes or {}
        # Two files may have one entry, and each would go on replacing the other as its origin.
        return {
            name: text
            for name, text in notes.items()
            if stored.get(name) != text and name not in self._origins_written
        }

    async def _write(self, notes: dict[str, str]) -> None:
        origins = {name for name in notes if name.startswith(_ORIGIN)}
        edition = {_EDITION: os.urandom(8).hex()} if notes.keys() - origins else {}
        if notes:
            await self._ledger.set_notes(notes | edition)
        self._origins_written |= origins
        if edition:
            await self.load()

    def _where(self, server: Server, earlier: Operation) -> Destination | None:
        here, scope = server.destination(earlier.tool), server.scope(earlier.principal)
        return self.known.of(earlier, here, scope)

    def _under(self, prefix: str) -> dict[str, str]:
        return {name: text for name, text in (self._notes or {}).items() if name.startswith(prefix)}

    def _veils_for(self, redact: tuple[str, ...]) -> list[Veil | None]:
        """The way for new operations first. Earlier ones may have been recorded in either."""
        if not redact:
            return [None]
        veil = Veil(self._secret or b"", partial(to_store, redact=redact))
        return [veil, None] if self._veils else [None, veil]

    async def _predates(self, server: Server) -> bool:
        """Whether the ledger has a write to it from before any destination was noted."""
        first = self._first_noted_at
        query = Query(server=server.name, before_id=None if first is None else first_id_at(first))
        async for each in each_operation(self._ledger, query):
            if each.fingerprint:
                return True
        return False

    async def _release_is_in_use(self) -> bool:
        """A gateway that records no destinations could not match a veiled digest."""
        return any(
            each.fingerprint
            and each.destination is None
            and self._clock.now() - each.created_at < REPLAY_WITHIN_S
            for each in await self._ledger.select(Query())
        )


def _rule_of(policy: Policy) -> Rule:
    return policy.key_argument, policy.identity, policy.redact


def _rule_prefix(server: str, tool: str) -> str:
    return f"{_RULE}{digest(rawjson.dumps([server, tool]))[:16]}:"


def _rule_note(prefix: str, rule: Rule) -> dict[str, str]:
    text = rawjson.dumps(rule)
    return {prefix + digest(text)[:10]: text.decode()}


def _verdict_note(*ids: str) -> str:
    return _VERDICT + ":".join(sorted(ids))
