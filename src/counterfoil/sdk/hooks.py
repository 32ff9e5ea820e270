"""How a program hears from a running call, and answers the questions that it raises."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True, slots=True)
class Progress:
    tool: str
    done: float
    total: float | None = None
    message: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Approval:
    """counterfoil asks whether a call may run."""

    tool: str
    arguments: Mapping[str, Any]
    message: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Elicitation:
    """A tool asks the person for values, or to visit `url`."""

    tool: str
    message: str
    schema: Mapping[str, Any] | None = None
    url: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Hooks:
    """The first three may be sync or async. A sync one runs in a thread and may block."""

    approve: Callable[[Approval], bool | Awaitable[bool]] | None = None
    """For a tool whose policy has `approve`. Only True lets the call run."""
    release: Callable[[Approval], bool | Awaitable[bool]] | None = None
    """For a repeat of an unconfirmed call. True runs it, which may do it twice."""
    elicit: (
        Callable[[Elicitation], Mapping[str, Any] | Awaitable[Mapping[str, Any] | None] | None]
        | None
    ) = None
    """Returns the values, or None to decline."""
    progress: Callable[[Progress], None] | None = None
    """Called on the event loop, so it must not block."""
