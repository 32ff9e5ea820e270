"""Whether the record of an earlier call is about the place that a new call would go to.

A key or a hold is found by principal and server name. If the server's settings have changed since,
the record may be about another database, so the repeat is neither replayed nor run. A person says
whether it is the same destination or a new one.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Literal

import msgspec

from counterfoil import rawjson
from counterfoil.operations.identity import digest, scope_of
from counterfoil.operations.operation import Operation

Sameness = Literal["same", "new"]

FUNCTION_FILE, DIRECTORY = "the file of its function", "its directory"

# A new call is compared under each of these, in one query. Older ones are no longer looked for.
MAX_FORMER_DESTINATIONS = 64


class Whereabouts(msgspec.Struct, frozen=True):
    """What a source knows of where a tool's effects go. It holds no secret."""

    settings: Mapping[str, str] = {}
    """Values by the words for them, such as "its directory". Only their digests are stored."""
    project: str = ""
    """The file that has the server's entry, or the function."""
    likeness: str = ""
    """Equal for the same thing in another place, such as a program that was deployed anew."""
    program: str = ""
    """The name given to `counterfoil.open`."""


class Destination(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One server with one set of settings. The ledger keeps each in a note."""

    id: str
    server: str
    basis: str
    """What stands for the server in the scope of its calls."""
    account: str = ""
    settings: Mapping[str, str] = {}
    project: str = ""
    likeness: str = ""
    program: str = ""


class _Origin(msgspec.Struct):
    """What matters here of the note that says where a scope's server was configured."""

    version: int = 0
    paths: tuple[str, ...] = ()


def destination_of(
    server: str, identity: str, account: str, scope: str | None, where: Whereabouts
) -> Destination:
    """`identity` is the source's own. The policy's `scope` replaces it, and all the settings."""
    basis = scope or f"{server}\0{identity}"
    given = {"its scope": scope} if scope else where.settings
    settings = {name: _short(value) for name, value in sorted(given.items())}
    return Destination(
        id=_short([server, basis, account, settings]),
        server=server,
        basis=basis,
        account=account and _short(account),
        settings=settings,
        project=where.project,
        likeness=identity if scope else where.likeness,
        program=where.program,
    )


def destination_id(operation: Operation) -> str:
    """An earlier release recorded no destination, so its scope and server stand in for one."""
    return operation.destination or _short([operation.scope, operation.server])


def is_evidently_same(one: Destination, other: Destination, *, side_by_side: bool) -> bool:
    """It needs no person: a program was moved or given a name, or a scoped server was renamed.

    `side_by_side` says that both are configured here now, as `eu` and `us` may be with one scope.
    """
    if one.account != other.account or side_by_side:
        return False
    if one.basis == other.basis:
        return bool(one.likeness) and one.likeness == other.likeness
    one_is_named = bool(one.program) != bool(other.program)
    return one_is_named and (one.server, one.project) == (other.server, other.project)


def changes(before: Destination | None, now: Destination) -> list[str]:
    """The words for what differs. Never the values."""
    if before is None:
        return ["its program's name" if now.program else "its settings"]
    if before.server != now.server:
        return [f"its name, which was '{before.server}'"]
    if "its scope" in before.settings or "its scope" in now.settings:
        return ["its scope"]
    names = sorted({*before.settings, *now.settings})
    return [n for n in names if before.settings.get(n) != now.settings.get(n)] or ["its settings"]


def released_scopes(
    here: Destination,
    origin: str | None,
    principal: str,
    origins: Mapping[str, str],
    known: Iterable[Destination],
) -> list[str]:
    """Scopes that an earlier release made from the same file, and that no note accounts for.

    If a user upgrades and edits the entry before its next call, its former scope is among them.
    """
    if principal != "local" or not here.project or here.account:
        return []
    explained = {scope_of(principal, each.basis, "") for each in known}
    # An origin has its files as they were named, which may be through a link or with `..`.
    named, found = _read_origin(origin).paths, []
    for scope, text in origins.items():
        other = _read_origin(text)
        same_file = here.project in other.paths or (named and other.paths == named)
        if other.version == 1 and same_file and scope not in explained:
            found.append(scope)
    return found[-MAX_FORMER_DESTINATIONS:]


def scope_without_name(here: Destination, principal: str) -> str:
    """Where an earlier release, whose programs had no names, kept this program's calls."""
    return scope_of(principal, here.basis.removesuffix(f"\0{here.program}"), "")


def is_in_another_window(before: Destination | None, now: Destination, earlier: Operation) -> bool:
    """Its caller still waits for it, in another directory. So a call made here is not its retry.

    One user-wide entry serves every project that is open, and two may run the same command.
    """
    awaited = earlier.waiting > 0 and not (earlier.stopped or earlier.needs_attention)
    return awaited and DIRECTORY in changes(before, now)


class KnownDestinations:
    """The destinations that a ledger has seen, and which of them are one."""

    def __init__(
        self,
        destinations: Iterable[Destination] = (),
        verdicts: Mapping[frozenset[str], Sameness] = {},
        ever_new: Collection[frozenset[str]] = (),
    ) -> None:
        """`ever_new` has each pair that a person has called new, even if they took it back."""
        self.destinations = list(destinations)
        """Oldest first."""
        self.by_id = {each.id: each for each in self.destinations}
        self._verdicts, self._ever_new = verdicts, ever_new

    def sameness(self, here: Destination, scope: str, earlier: Operation) -> Sameness | None:
        """Whether `earlier` went to `here`, whose calls have this scope. None if unknown."""
        before = None if earlier.destination else self.of(earlier, here, scope)
        if before is not None and (by_place := self._sameness(here, before.id)):
            return by_place
        return self._sameness(here, destination_id(earlier))

    def of(self, earlier: Operation, here: Destination, scope: str) -> Destination | None:
        """Where it went, as far as the ledger knows.

        An earlier release knew only the scope. That is taken to mean what it meant at the first
        write after the upgrade. Functions of many programs have one scope, so there it says less.
        """
        if earlier.destination or (earlier.scope, earlier.server) != (scope, here.server):
            return self.by_id.get(destination_id(earlier))
        if FUNCTION_FILE in here.settings or earlier.effect == "read":
            return here
        alike = (each for each in self.destinations if _has_scope_of(each, here))
        return next((each for each in alike if each.server == here.server), here)

    def former(self, here: Destination) -> list[Destination]:
        """The others under which a call to `here` may have been made before.

        An entry of the same name in another project's file is not among them.
        """
        same = self._same_as(here.id)
        found = {
            other.id: other
            for other in self.destinations
            if other.id in same or _may_be_former(other, here)
            if other.id != here.id and self._sameness(here, other.id) != "new"
        }
        return list(found.values())[-MAX_FORMER_DESTINATIONS:]

    def undecided_with(self, here: Destination) -> list[Destination]:
        return [other for other in self.former(here) if self._sameness(here, other.id) is None]

    def scopes(self, destination: Destination, scope: str) -> list[str]:
        """What its digests are made from, the one for new calls first.

        Two destinations have one scope if only an inherited variable differs. Once a person has
        called one of them new, a key must be able to name a call at each, so they get their own.
        """
        return [scope + destination.id, scope] if self._is_apart(destination) else [scope]

    def may_be_set_apart(self, here: Destination, *, had_other_scopes: bool) -> bool:
        """A verdict of `same` does not end this, since a person can correct it."""
        return (had_other_scopes or self._shares_scope(here)) and not self._is_apart(here)

    def _is_apart(self, here: Destination) -> bool:
        same = self._same_as(here.id)
        judged = {each for pair in self._ever_new if pair & same for each in pair}
        return bool(judged) and (not judged <= self.by_id.keys() or self._shares_scope(here))

    def _shares_scope(self, here: Destination) -> bool:
        return any(_has_scope_of(each, here) for each in self.destinations if each.id != here.id)

    def _sameness(self, here: Destination, other_id: str) -> Sameness | None:
        if other_id == here.id:
            return "same"
        other = self.by_id.get(other_id)
        if other and other.program and here.program and other.program != here.program:
            return "new"
        ours, theirs = self._same_as(here.id), self._same_as(other_id)
        if any(
            verdict == "new" and pair & ours and pair & theirs and pair <= ours | theirs
            for pair, verdict in self._verdicts.items()
        ):
            return "new"
        return "same" if other_id in ours else None

    def _same_as(self, first_id: str) -> set[str]:
        """If version 1 is the same destination as 2, and 2 as 3, then 1 is the same as 3."""
        same = {first_id}
        pairs = [pair for pair, verdict in self._verdicts.items() if verdict == "same"]
        while further := [pair for pair in pairs if pair & same and not pair <= same]:
            same.update(*further)
        return same


def _may_be_former(other: Destination, here: Destination) -> bool:
    same_entry = (other.server, other.project) == (here.server, here.project)
    return other.account == here.account and (same_entry or other.basis == here.basis)


def _has_scope_of(one: Destination, other: Destination) -> bool:
    return (one.basis, one.account) == (other.basis, other.account)


def _read_origin(text: str | None) -> _Origin:
    with suppress(ValueError, msgspec.MsgspecError):
        return msgspec.json.decode(text or "", type=_Origin)
    return _Origin()


def _short(value: object) -> str:
    return digest(rawjson.dumps(value))[:10]
