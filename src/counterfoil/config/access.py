"""Reads `access`. A slip in it could let a call run unapproved, so a likely one is refused."""

from collections.abc import Collection, Iterator

from counterfoil.config.documents import Place
from counterfoil.config.model import HttpOptions
from counterfoil.operations.access import JWT_PREFIX, Access, Grant, ToolGlobs, matches
from counterfoil.operations.policy_reader import (
    PolicyError,
    read_flag,
    read_names,
    read_object,
    suggest,
    unread,
)
from counterfoil.sources.interface import Caller


def read_access(section: Place) -> Access:
    section.read(lambda value: read_object(value, dict.fromkeys(("principals", "groups"), unread)))
    grants = {
        kind: {name: _read_grant(place) for name, place in section[kind].members()}
        for kind in ("principals", "groups")
    }
    return Access(**grants)


def check_callers(section: Place, access: Access, http: HttpOptions) -> Iterator[str]:
    """Refuses a restriction that can apply to nobody. A grant to nobody only earns a note."""
    if access.groups and not (http.jwt and http.jwt.groups_claim):
        raise section["groups"].error(
            'groups come from a JWT. Name their claim in http.jwt.groups_claim, such as "groups"'
        )
    if not (http.tokens or http.jwt):  # A program names its own users.
        return
    known = [*http.tokens, Caller().principal]
    for glob, grant in access.principals.items():
        may_be_jwt = http.jwt and glob.startswith((JWT_PREFIX, "*"))
        if may_be_jwt or any(matches(name, glob) for name in known):
            continue
        fix = f"a JWT's is written '{JWT_PREFIX}{glob}'" if http.jwt else suggest(glob, known)
        problem = f"no token has this principal. Remove the entry, or correct it; {fix}"
        if grant.approve or not grant.self_approval:
            raise section["principals"][glob].error(problem)
        yield f"{section['principals'][glob].describe()}: {problem}"


def check_servers(section: Place, servers: Collection[str]) -> None:
    """A program's functions and a host's tools are in no config, yet need grants too."""
    from counterfoil.sources.function_context import FUNCTIONS_SERVER
    from counterfoil.sources.host import HOST

    for _, grants in section.members():
        for _, grant in grants.members():
            for glob, place in (*grant["allow"].members(), *grant["approve"].members()):
                if not any(matches(name, glob) for name in (*servers, FUNCTIONS_SERVER, HOST)):
                    raise place.error(f"no server has this name; {suggest(glob, servers)}")


def _read_grant(place: Place) -> Grant:
    readers = {"allow": _read_tools, "approve": _read_tools, "self_approval": read_flag}
    return Grant(**place.read(lambda value: read_object(value, readers)))


def _read_tools(value: object) -> ToolGlobs:
    if not isinstance(value, dict):
        raise PolicyError('expected tools by server, such as {"desk": ["*"], "mail": ["read_*"]}')
    tools = read_object(value, dict.fromkeys(value, read_names))
    for server, globs in tools.items():
        for glob in globs:
            if (own := glob.removeprefix(f"{server}__")) != glob:
                raise PolicyError(f"name a tool as its own server does: '{own}'", server)
    return tools
