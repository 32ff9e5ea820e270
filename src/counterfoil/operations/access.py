"""Who may call what, which calls need approval, and who may not give it.

Nothing is allowed unless a grant allows it. Of the grants that apply to a caller, any one can
allow a tool, any one can demand approval, and any one can forbid self-approval.
"""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

import msgspec

ALL = "*"
JWT_PREFIX = "jwt:"
UNNAMED_HOST = "a session's host"
"""Who decided, if a host did not say."""
_NOBODY_IN_PARTICULAR = frozenset({"", "unknown", UNNAMED_HOST})

ToolGlobs = Mapping[str, tuple[str, ...]]
"""By the name or glob of a server, the names or globs of its tools."""


class Grant(msgspec.Struct, frozen=True, kw_only=True):
    allow: ToolGlobs = {}
    approve: ToolGlobs = {}
    self_approval: bool = True


class Rights(msgspec.Struct, frozen=True):
    """What one caller may do on one server."""

    allow: tuple[str, ...]
    approve: tuple[str, ...]
    self_approval: bool

    @property
    def reaches(self) -> bool:
        """It has something there, so the server may be started and described for it."""
        return bool(self.allow)

    @property
    def is_whole(self) -> bool:
        """Prompts and resources need the whole server, as they may show what any tool does."""
        return ALL in self.allow

    def may_call(self, tool: str) -> bool:
        return any(matches(tool, glob) for glob in self.allow)

    def needs_approval(self, tool: str) -> bool:
        """A lenient server takes `Refund ` for `refund`, so the spelling must not matter."""
        spellings = (tool, tool.strip().lower())
        globs = (*self.approve, *map(str.lower, self.approve))
        return any(matches(name, glob) for glob in globs for name in spellings)


UNRESTRICTED = Rights((ALL,), (), True)


class Access(msgspec.Struct, frozen=True, kw_only=True):
    principals: Mapping[str, Grant] = {}
    """By name or glob."""
    groups: Mapping[str, Grant] = {}
    """By exact name."""

    def rights(self, principal: str, groups: Iterable[str], server: str) -> Rights:
        grants = [grant for glob, grant in self.principals.items() if matches(principal, glob)]
        grants += [self.groups[group] for group in groups if group in self.groups]
        return Rights(
            tuple(glob for grant in grants for glob in globs_for(server, grant.allow)),
            tuple(glob for grant in grants for glob in globs_for(server, grant.approve)),
            all(grant.self_approval for grant in grants),
        )


def matches(name: str, glob: str) -> bool:
    return glob == name or fnmatchcase(name, glob)


def globs_for(server: str, tools: ToolGlobs) -> list[str]:
    return [glob for servers, globs in tools.items() if matches(server, servers) for glob in globs]


def may_be_same_person(approver: str, asker: str) -> bool:
    """`ann` at a terminal may be `jwt:Ann@example.com`. An approver with no name may be anyone."""
    one, other = (name.strip().casefold().removeprefix(JWT_PREFIX) for name in (approver, asker))
    if one in _NOBODY_IN_PARTICULAR:
        return True
    return one in (other, other.partition("@")[0]) or other == one.partition("@")[0]
