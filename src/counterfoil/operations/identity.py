"""When two calls are the same call.

These digests are stored and compared across releases, so the way they are made never changes.
"""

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


def scope_of(principal: str, server: str, account: str) -> str:
    return _digest(rawjson.dumps([principal, server, account]))


def identify(
    scope: str, tool: str, arguments: bytes | None, key: str | None, policy: Policy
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
    fingerprint = content = _digest(prefix + whole)
    if narrowed:
        fingerprint = _digest(prefix + rawjson.canonical(rawjson.dumps(narrowed)))
    own = _key_digest(scope, key) if key and _read_key(key) else None
    if given_key is None:
        return Identity(fingerprint, content, own)
    # An order number may rightly be the key of two tools, so this key is the tool's own.
    given = _digest(prefix + rawjson.dumps(given_key))
    if own is None:
        return Identity(fingerprint, content, given, given_key)
    # Either key may be the one that is made anew for each try, so each names the operation.
    return Identity(given, content, own, given_key, has_two_keys=True)


def key_digests(operation: Operation, key: str) -> set[str]:
    """What would be stored for this key, if that operation's caller gave it to the same server."""
    return {_key_digest(operation.scope, key)}


def _key_digest(scope: str, key: str) -> str:
    return _digest(f"{scope}\0\0{key}".encode())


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


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]
