"""An operation: one intended effect, and a summary of its evidence so far."""

from typing import Literal

import msgspec

from counterfoil.operations.evidence import Outcome
from counterfoil.operations.policy import Effect

ReplyKind = Literal["result", "tool_error", "rpc_error", "input_required", "task", "lookup"]
PENDING, EXECUTED, FAILED, NOT_EXECUTED, UNCONFIRMED = Outcome


class Operation(msgspec.Struct, omit_defaults=True, gc=False):
    """The first block of fields is fixed at creation. `transitions.apply` alone changes the rest.

    Ledgers store this as JSON by field name, so fields may be added with a default, never renamed.
    """

    id: str
    server: str
    tool: str
    principal: str
    scope: str
    """Digest of principal, server and account."""
    effect: Effect
    created_at: float
    outcome: Outcome
    fingerprint: str = ""
    """Digest of scope, tool and identifying arguments. Empty for a read."""
    content: str | None = None
    """Digest of all the arguments, where `identity` makes the fingerprint cover fewer."""
    key_digest: str | None = None
    """Digest of the caller's explicit key."""
    destination_key: str | int | None = None
    """The value at the tool's `key_argument`."""
    follows: str | None = None
    """The earlier operation that this one repeats."""
    caller_trace_id: str | None = None
    traceparent: str | None = None
    """The span of the call that made it, if that was traced."""
    caller_span_id: str | None = None
    """That span's parent."""
    has_lookup: bool = False
    has_repeat_window: bool = False
    has_two_keys: bool = False
    """The fingerprint is the digest of a second explicit key, and is guarded as long as a key."""
    destination: str | None = None
    """The id of its `Destination`. None for a read, and from an earlier release."""

    sequence: int = 0
    """How many entries of evidence this summary covers."""
    outcome_at: float = 0.0
    owner: str | None = None
    exclusive: bool = False
    """No other exclusive operation with this fingerprint may stand beside it."""
    attempts: int = 0
    exposed: int = 0
    """Attempts that may have been received."""
    in_flight: bool = False
    """The latest attempt is still wanted and has not ended."""
    doubted: bool = False
    """An attempt was lost or cancelled, so a later error says nothing about it."""
    awaiting: Literal["approval", "input", "task"] | None = None
    awaiting_since: float = 0.0
    rounds: int = 0
    """How many times the tool has asked for input."""
    task_id: str | None = None
    waiting: int = 0
    stopped: bool = False
    """Every caller has stopped waiting."""
    halted: bool = False
    """An operator stopped it for every caller."""
    reply: ReplyKind | None = None
    reply_sequence: int = 0
    """The evidence whose payload is the reply to give."""
    handed_over: bool = False
    """A caller has received that reply."""
    told: bool = False
    """A caller has been given the present outcome."""
    holds: int = 0
    """Repeats that were held since the present outcome."""
    lookups: int = 0
    looked_up_at: float = 0.0
    fenced: bool = False
    released: bool = False
    """A person lets the next repeat run: a hold is lifted, or the call is approved."""
    superseded: bool = False
    key_passed_on: bool = False
    """The explicit key now names the operation that follows this one."""
    refused_for: str | None = None
    """The other destination to which a repeat was last refused."""
    sameness: Literal["same", "new"] | None = None
    """What a person has said of that destination."""
    contradicted: int = 0
    """The evidence that contradicts the settled outcome, or 0."""
    way: str | None = None
    """How its server's recipe can look for it. See `Evidence.basis`."""
    finds_only: bool = False
    """That way cannot rule it out."""
    doubtful_error: bool = False
    """Its reply was an error that left the effect open."""
    twice: bool = False
    """What contradicts the outcome is a second effect."""
    warned: bool = False
    """A similar call has been warned of it."""
    inconclusive: bool = False
    """See `Evidence.inconclusive`. Its repeat is stopped only until its caller has been told."""
    not_approved_by: str | None = None
    """See `Evidence.not_approved_by`. Commands that approve read no policy, so it is stored."""
    newer_fields: dict[str, msgspec.Raw] | None = None
    """Those that a newer release added. The ledger writes them back as they are."""

    @property
    def trace_id(self) -> str:
        """The caller's W3C trace id, or one made from the operation id."""
        return self.caller_trace_id or self.id.replace("-", "")

    @property
    def settled(self) -> bool:
        return self.outcome is not PENDING and self.outcome is not UNCONFIRMED

    @property
    def answered(self) -> bool:
        """The tool's own reply decided the outcome."""
        if self.outcome is EXECUTED:
            return self.reply == "result"
        return self.outcome is FAILED

    @property
    def needs_attention(self) -> bool:
        """Only a person can move it on. Such an operation is never pruned."""
        if self.outcome is UNCONFIRMED:
            # The caller of a command such as `curl … | jq` has read how it ended, and we cannot.
            return self.effect != "read" and not (self.inconclusive and self.handed_over)
        return self.contradicted > 0 or self.awaiting == "approval"

    @property
    def guarding(self) -> bool:
        """The next call with this fingerprint must be judged against this operation."""
        if self.superseded or not self.fingerprint:
            return False
        if self.has_two_keys or self.outcome is PENDING:
            return True
        if self.outcome is NOT_EXECUTED:
            return self.contradicted > 0 or self.awaiting == "approval" or self.released
        if self.contradicted or not self.answered:
            return True
        if not self.handed_over or self.has_repeat_window:
            return True
        return self.outcome is FAILED and self.has_lookup
