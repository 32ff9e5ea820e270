"""Policy: what the operator says about a tool, and how the parts that match it combine."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal

import msgspec

Effect = Literal["write", "read", "idempotent", "keyed"]

PolicyFields = Mapping[str, Any]
"""The fields of `Policy` that one entry sets, already checked by `policy_reader.read_policy`."""

ADVERTISED_POLICY = "counterfoil/policy"
"""Where in a tool's `_meta` its server may state the tool's key and lookup."""


class Lookup(msgspec.Struct, frozen=True, kw_only=True):
    """A tool on the same server that says whether a key's effect exists.

    `found` and `final` are JMESPath over its result. A lookup with `final` is taken to fence.
    """

    tool: str
    found: str
    final: str | None = None
    key_argument: str | None = None
    """Defaults to the `key_argument` of the tool that is looked up."""
    arguments: Mapping[str, Any] = {}
    """Fixed arguments to send beside the key."""


class EffectWhen(msgspec.Struct, frozen=True, kw_only=True):
    """Gives a call another effect class when the whole of one argument matches an expression."""

    argument: str
    matches: str
    effect: Effect

    def applies_to(self, arguments: Mapping[str, Any]) -> bool:
        value = arguments.get(self.argument)
        flags = re.IGNORECASE | re.DOTALL
        return isinstance(value, str) and re.fullmatch(self.matches, value, flags) is not None


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """How calls to one tool are treated. Times are in seconds; `math.inf` is forever."""

    effect: Effect | None = None
    """None leaves it to a trusted server's hints, and otherwise means `write`."""
    effect_when: tuple[EffectWhen, ...] = ()
    key_argument: str | None = None
    key_lifetime: float = 24 * 3600.0
    lookup: Lookup | None = None
    settle_after: float | None = None
    on_stop: Literal["cancel", "detach"] = "cancel"
    on_repeat: Literal["hold", "warn", "run"] = "hold"
    identity: tuple[str, ...] | None = None
    repeat_window: float | None = None
    hold: float = 15 * 60.0
    timeout: float | None = None
    hide: bool = False
    approve: bool = False
    redact: tuple[str, ...] = ()
    stamp: bool = False
    fence: bool = False
    """With either, the recipe may write the operation's key into an argument."""

    def fields_set(self) -> PolicyFields:
        """The fields that differ from their defaults."""
        fields, defaults = msgspec.structs.asdict(self), msgspec.structs.asdict(Policy())
        return {name: value for name, value in fields.items() if value != defaults[name]}


class Treatment(msgspec.Struct, frozen=True, gc=False):
    """What policy and the server's own description come to for one tool."""

    policy: Policy
    effect: Effect
    on_servers_word: bool
    """The class rests on what the server said, so a resend needs it said again."""
    read_only_hint: bool
    has_output_schema: bool
    has_recipe: bool = False
    """The server's recipe has rules for it."""


def classify(policy: Policy, *, trusted: bool, read_only: bool, idempotent: bool) -> Effect:
    """The operator's word decides the class. A server's hints count only when it is trusted."""
    if policy.effect is not None:
        return policy.effect
    if trusted and read_only:
        return "read"
    return "idempotent" if trusted and idempotent else "write"


class SamplingPolicy(msgspec.Struct, frozen=True, kw_only=True):
    """Whether a server may ask the caller's model for a completion, and how much."""

    mode: Literal["deny", "ask", "allow"] = "deny"
    max_per_minute: int = 10
    max_tokens: int = 4096


class RecipeFile(msgspec.Struct, frozen=True):
    """A user's own recipe, as it was when the config was read."""

    path: str
    text: str


class ServerPolicy(msgspec.Struct, frozen=True, kw_only=True):
    """How one server and its tools are treated."""

    tools: Mapping[str, PolicyFields] = {}
    """By tool name or glob. Every entry that matches applies; the more specific one wins."""
    allow: tuple[str, ...] | None = None
    """Globs of the only tools that are offered. None offers all."""
    deny: tuple[str, ...] = ()
    """Globs of tools that the client's own config turned off. No policy turns them on."""
    trust_server_idempotency_hints: bool = False
    sampling: SamplingPolicy = SamplingPolicy()
    scope: str | None = None
    """Replaces the digest of the server's command or URL in the scope of its calls."""
    recipe: bool | str | RecipeFile = True
    """True takes the shipped recipe that matches the server, and a text the one of that name."""

    def sets(self, name: str, key: str) -> bool:
        """Whether the operator has given this key of a tool a value, be it the default."""
        return any(
            key in entry and _matches_any(name, (glob,)) for glob, entry in self.tools.items()
        )

    def for_tool(self, name: str, advertised: PolicyFields | None = None) -> Policy:
        """Combine what a server advertises, if it is trusted, with the operator's entries."""
        fields = dict(advertised or {}) if self.trust_server_idempotency_hints else {}
        redact: list[str] = []
        matching = [glob for glob in self.tools if glob == name or fnmatchcase(name, glob)]
        for glob in sorted(matching, key=lambda glob: (glob == name, _literal_length(glob))):
            fields.update(self.tools[glob])
            redact += self.tools[glob].get("redact", ())
        fields["redact"] = tuple(dict.fromkeys(redact))
        allowed = self.allow is None or _matches_any(name, self.allow)
        if not allowed or _matches_any(name, self.deny):
            fields["hide"] = True
        return Policy(**fields)


def _matches_any(name: str, globs: tuple[str, ...]) -> bool:
    return any(glob == name or fnmatchcase(name, glob) for glob in globs)


def _literal_length(glob: str) -> int:
    return len(glob) - glob.count("*") - glob.count("?")
