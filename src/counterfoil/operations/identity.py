"""When two calls are the same call.

These digests are stored and compared across releases, so the way they are made never changes.
"""

import hmac
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256

import msgspec

from counterfoil import rawjson
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy import Policy

# Keys are UUIDs, order numbers and the like. The limit keeps a stray document out of the ledger.
MAX_KEY_CHARACTERS = 1024


class Identity(msgspec.Struct, gc=False):
    fingerprint: str
    content: str
    """Covers every argument but the key. It equals the fingerprint unless `identity` is set."""
    key_digest: str | None = None
    given_key: str | int | None = None
    """What the caller put at the tool's `key_argument`."""
    has_two_keys: bool = False
    """It has its own key and a `given_key`, whose digest then stands in for the fingerprint."""
    is_narrowed_as_before: bool = False
    """Its fingerprint is by an `identity` that the policy no longer has."""


class Veil(msgspec.Struct, frozen=True):
    """Keeps redacted values out of digests, against which a short one could be guessed."""

    secret: bytes
    """It is kept outside the ledger. Empty where it is not at hand."""
    redacted: Callable[[bytes], bytes | None]


class Digests(msgspec.Struct, frozen=True):
    """One way to make a call's digests."""

    scope: str
    policy: Policy
    veil: Veil | None = None


class Comparison(msgspec.Struct, frozen=True):
    """How the calls of one principal to one tool are compared with earlier ones."""

    destination: str
    own: Digests
    former: tuple[Digests, ...]
    """From before a change of the server's settings or the tool's policy."""
    may_change: bool = False
    """A person's verdict on a destination, given in any process, could change `own`."""


def scope_of(principal: str, server: str, account: str) -> str:
    return digest(rawjson.dumps([principal, server, account]))


def identify(
    scope: str,
    tool: str,
    arguments: bytes | None,
    key: str | None,
    policy: Policy,
    veil: Veil | None = None,
) -> Identity:
    """Raises ValueError if the arguments are no JSON object, or the key is unusable."""
    prefix = f"{scope}\0{tool}\0".encode()
    arguments = arguments or b"{}"
    given_key = narrowed = None
    if policy.key_argument is not None or policy.identity is not None:
        members = rawjson.members(arguments)
        if policy.key_argument in members:
            given_key = _read_key(rawjson.loads(members.pop(policy.key_argument or "")))
            arguments = rawjson.dumps(members)
        # Calls that lack every identifying field must not all count as one call.
        narrowed = {name: members[name] for name in policy.identity or () if name in members}
    whole = rawjson.canonical(arguments)
    if whole[:1] != b"{":
        raise ValueError("the arguments must be a JSON object")
    fingerprint = content = digest(prefix + whole) if veil is None else _veiled(prefix, whole, veil)
    if narrowed:
        fingerprint = _veiled(prefix, rawjson.canonical(rawjson.dumps(narrowed)), veil)
    own = _key_digest(scope, key) if key and _read_key(key) else None
    if given_key is None:
        return Identity(fingerprint, content, own)
    # An order number may rightly be the key of two tools, so this key is the tool's own.
    given = digest(prefix + rawjson.dumps(given_key))
    if own is None:
        return Identity(fingerprint, content, given, given_key)
    # Either key may be the one that is made anew for each try, so each names the operation.
    return Identity(given, content, own, given_key, has_two_keys=True)


def key_digests(operation: Operation, key: str) -> set[str]:
    """What would be stored for this key, if that operation's caller gave it to the same server."""
    scopes = operation.scope, operation.scope + (operation.destination or "")
    return {_key_digest(scope, key) for scope in scopes}


def _key_digest(scope: str, key: str) -> str:
    return digest(f"{scope}\0\0{key}".encode())


def other_identities(
    own: Identity, comparison: Comparison, tool: str, arguments: bytes | None, key: str | None
) -> list[Identity]:
    """The other digests under which an earlier operation for this call may be recorded."""
    found = [own]
    for way in comparison.former:
        with suppress(ValueError):  # What was once the key argument now holds something else.
            other = identify(way.scope, tool, arguments, key, way.policy, way.veil)
            if other.key_digest is None and other.fingerprint != other.content:
                other.is_narrowed_as_before = way.policy.identity != comparison.own.policy.identity
            found.append(other)
    # A call that had a key of its own as well is known by its key argument only as a guard.
    found += [
        Identity(each.key_digest, each.content, each.key_digest, each.given_key, has_two_keys=True)
        for each in found
        if each.given_key is not None and each.key_digest and not each.has_two_keys
    ]
    return [each for at, each in enumerate(found) if each not in found[:at]][1:]


def matches(stored: str, ours: str) -> bool:
    """Without the secret that veiled a digest, only what is not redacted can be compared."""
    if stored == ours or "." not in ours:
        return stored == ours
    (outline, secret_id, _), theirs = ours.split("."), stored.split(".")
    return theirs[0] == outline and theirs[1:2] != [secret_id]


def _veiled(prefix: bytes, arguments: bytes, veil: Veil | None) -> str:
    outline = arguments if veil is None else veil.redacted(arguments) or b""
    if veil is None or (outline and rawjson.canonical(outline) == arguments):
        return digest(prefix + arguments)
    signed = hmac.new(veil.secret, prefix + arguments, sha256).hexdigest()[:32]
    return f"{digest(prefix + outline)}.{digest(veil.secret)[:8]}.{signed}"


def with_key(arguments: bytes | None, key_argument: str, key: str | int) -> bytes:
    """The arguments with the key in its place, and every other byte of theirs unchanged."""
    return rawjson.dumps({**rawjson.members(arguments or b"{}"), key_argument: key})


def _read_key(value: object) -> str | int | None:
    # Models fill optional arguments with null or an empty text. Neither is a key.
    if value is None or value == "":
        return None
    if isinstance(value, int) and not isinstance(value, bool) and value.bit_length() <= 128:
        return value
    if isinstance(value, str) and len(value) <= MAX_KEY_CHARACTERS and value.isprintable():
        return value
    raise ValueError(
        f"a key must be an integer or up to {MAX_KEY_CHARACTERS} printable characters of text"
    )


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]
