"""What the engine needs from a source of tools, and what a source may ask of a caller."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

import msgspec

from counterfoil.errors import CounterfoilError
from counterfoil.operations.destinations import Whereabouts
from counterfoil.operations.evidence import Evidence, Fact, storable
from counterfoil.operations.operation import ReplyKind
from counterfoil.rawjson import Raw

_FACTS: dict[ReplyKind, Fact] = {
    "result": Fact.REPLIED,
    "tool_error": Fact.ERRORED,
    "rpc_error": Fact.ERRORED,
    "input_required": Fact.INPUT_REQUIRED,
    "task": Fact.TASK_STARTED,
    "lookup": Fact.FOUND,
}


class SourceError(CounterfoilError):
    """A source failed. The message goes into evidence, so it holds no secret and no payload.

    `hint` is for the caller and the log only, such as the tail of a server's stderr.
    """

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class InconclusiveError(SourceError):
    """An attempt has no result, yet its caller may know more: that it never began, or how it went.

    So its repeat is stopped only until the caller has been told.
    """


class Caller(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    """Who calls, as far as it decides which connection a source uses. Reuse it between calls."""

    principal: str = "local"
    protocol_version: str | None = None
    """The MCP revision that the caller speaks. None leaves the choice to the source."""
    capabilities: bytes = b"{}"
    """The caller's MCP client capabilities, as JSON."""
    session: str = ""
    """Names the caller's own stateful connection, if the door has several."""
    among_others: bool = False
    """Its door tells several principals apart, so it has only a share of what they all use."""
    groups: frozenset[str] = frozenset()
    """Those that its token names."""

    @property
    def is_local_user(self) -> bool:
        """The name is not enough: a token may have it."""
        return self.principal == "local" and not self.among_others


Choice = Literal["once", "always", "no", "happened", "did not happen"]
"""Only `once` and `no` answer a question that is not about a hold."""


class Channel(Protocol):
    """The way back to whoever waits for one call."""

    def notify(self, method: str, params: bytes) -> None:
        """Pass on a notification that belongs to the call, such as progress or a log line."""

    async def request(self, method: str, params: bytes) -> bytes:
        """Pass on a server's own request (elicitation, sampling, roots) and return the result."""

    async def ask(self, question: str, *, offer_always: bool) -> Choice | None:
        """Put a question of ours to the person. None if this caller has no way to ask."""


class ListedTool(msgspec.Struct, frozen=True):
    """A tool as its source describes it."""

    name: str
    definition: bytes
    """The MCP tool object as JSON, unknown fields included."""
    read_only_hint: bool = False
    idempotent_hint: bool = False
    has_output_schema: bool = False
    advertised_policy: Any = None
    """The value at `policy.ADVERTISED_POLICY` in its `_meta`, unchecked."""


class ServerSigns(msgspec.Struct, frozen=True):
    """What tells which program an MCP server is."""

    name: str = ""
    """Its own `serverInfo.name`."""
    command: tuple[str, ...] = ()
    url: str = ""


class ToolRequest(msgspec.Struct, gc=False):
    """One attempt's content."""

    name: str
    arguments: bytes | None
    """A JSON object, or None if the caller sent none."""
    extra: Mapping[str, Raw]
    """The rest of the MCP `params`: `_meta`, `task`, `inputResponses` and unknown members."""
    caller: Caller
    operation_id: str
    destination_key: str | int | None = None
    key_digest: str | None = None
    """Stands for the caller's key. It is empty if the caller gave none, and None for a lookup."""


class Reply(msgspec.Struct, gc=False):
    """A server's answer to an attempt."""

    kind: ReplyKind
    body: bytes
    """As JSON: the error object for `rpc_error`, and otherwise the MCP result."""
    task_id: str | None = None
    secrets: Sequence[str] = ()
    """The server's own credentials. If the body echoes one, the stored copy does not."""
    awaited: bool = False
    """For a task: the attempt stays open, and the task's result will be its reply."""
    task_created: str | None = None

    def __repr__(self) -> str:
        return f"Reply({self.kind!r}, {len(self.body)} bytes)"

    @property
    def is_error(self) -> bool:
        return self.kind == "tool_error" or self.kind == "rpc_error"

    def as_evidence(self, now: float) -> Evidence:
        evidence = Evidence(_FACTS[self.kind], now, rpc_error=self.kind == "rpc_error")
        if self.task_id is not None:
            evidence.task_id, evidence.task_created = storable(self.task_id), self.task_created
        return evidence


class StartedTask(msgspec.Struct, frozen=True):
    """One operation's task. A server that is restarted may give its id to another."""

    id: str
    operation_id: str
    created: str | None = None


class Listener(Protocol):
    """How a source reports on one attempt: on the event loop, and possibly from within `send`.

    One of `replied`, `refused`, `lost` and `ended` finishes the attempt, also after a cancellation.
    A source that keeps listening after that may report further replies. They become evidence only.
    """

    @property
    def channel(self) -> Channel | None:
        """The way to a caller who is still waiting. Read it anew each time."""

    def replied(self, reply: Reply) -> None: ...

    def refused(self, cause: SourceError, *, retry: bool, reply: Reply | None = None) -> None:
        """It is certain that the tool did not run: no byte left, or the server turned it away.

        With `retry`, the engine connects and prepares one more attempt (after a 404 for the
        session, a 401, or a connection found closed). `reply` is the server's own refusal.
        """

    def lost(self, cause: SourceError) -> None:
        """It may have been received, and no reply will come."""

    def ended(self) -> None:
        """The worker was seen to end after a cancellation, with no reply."""


class Attempt(Protocol):
    """One sending of a call. Nothing leaves before `send`, which may never be called."""

    @property
    def request_id(self) -> str | int: ...

    @property
    def protocol_version(self) -> str | None: ...

    def send(self) -> None:
        """Send it once, without blocking. Failures go to the listener and are never raised."""

    def cancel(self, reason: str) -> None:
        """Ask the worker to stop, and keep listening where the transport allows it."""

    def abandon(self) -> None:
        """Stop listening and free what the attempt holds. The listener hears nothing more."""


class Source(Protocol):
    """A server, or anything else that runs tools."""

    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> str:
        """Tells it from others of its name, across restarts. No secret goes into it."""

    @property
    def account(self) -> str:
        """The account that it acts for, or an empty text."""

    def whereabouts(self, tool: str) -> Whereabouts:
        """What is known of where this tool's effects go. It does not change."""

    def is_ready(self, caller: Caller) -> bool:
        """Whether an attempt can be sent now, without `connect`."""

    async def connect(self, caller: Caller) -> None:
        """Start or restart what this caller needs, with backoff, or raise `SourceError`.

        A new connection discovers its tools. That discovery may fail without failing the connect.
        """

    def signs(self, caller: Caller) -> ServerSigns | None:
        """None if its tools are a program's own, whose errors are then failures by its word."""

    def snapshot(self, caller: Caller) -> Mapping[str, ListedTool] | None:
        """The last whole discovery. The same object is returned until another replaces it."""

    async def discover(self, caller: Caller) -> Mapping[str, ListedTool]:
        """Connect if need be and list the tools afresh. A failure leaves the snapshot alone."""

    def prepare(self, request: ToolRequest, listener: Listener) -> Attempt:
        """Make an attempt ready. It has no effect and holds nothing until it is sent."""

    async def poll_task(self, task: StartedTask, caller: Caller) -> Reply | float:
        """A task's final reply, or the seconds to wait before asking again.

        Raises `SourceError` if the task is cancelled or gone, or the server cannot be asked.
        """

    def take_restart_notice(self, caller: Caller) -> bool:
        """True once after the server was restarted, or lost its session, for this caller."""

    async def close(self) -> None:
        """End every connection and child process. Open attempts are reported lost."""
