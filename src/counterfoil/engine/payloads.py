"""What is stored of arguments and replies: capped in size, with chosen fields redacted."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from counterfoil import rawjson

# Larger payloads are relayed whole and not stored, so they cannot be replayed.
MAX_STORED_BYTES = 1024 * 1024
REDACTED = "[redacted]"

# Blanking every "1" or "yes" in a reply would make it unreadable and hide nothing.
_MIN_ECHO_CHARACTERS = 4


def to_store(body: bytes | None, redact: Sequence[str], arguments: bytes | None) -> bytes | None:
    """The JSON to keep, if any. Values redacted from `arguments` go wherever they are echoed."""
    if body is None or len(body) > MAX_STORED_BYTES:
        return None
    if not redact:
        return body
    names = [name.lower() for name in redact]
    try:
        value = rawjson.loads(body)
        secrets = {*_secrets(value, names), *_secrets(rawjson.loads(arguments or b"{}"), names)}
        return rawjson.dumps(_redact(value, names, sorted(secrets, key=len, reverse=True)))
    except (ValueError, RecursionError):
        return None


def _is_private(name: str, names: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), glob) for glob in names)


def _secrets(value: Any, names: Sequence[str], *, private: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _secrets(member, names, private=private or _is_private(name, names))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, names, private=private)
    elif private and type(value) in (str, int) and len(text := str(value)) >= _MIN_ECHO_CHARACTERS:
        yield text
        yield rawjson.dumps(text)[1:-1].decode()


def _redact(value: Any, names: Sequence[str], secrets: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {
            name: REDACTED if _is_private(name, names) else _redact(member, names, secrets)
            for name, member in value.items()
        }
    if isinstance(value, list):
        return [_redact(item, names, secrets) for item in value]
    if isinstance(value, str):
        return _redact_text(value, names, secrets)
    return REDACTED if type(value) is int and str(value) in secrets else value


def _redact_text(text: str, names: Sequence[str], secrets: Sequence[str]) -> str:
    # Most servers repeat their structured result as JSON inside a text block.
    if text.lstrip()[:1] in ("{", "["):
        try:
            inner = rawjson.loads(text.encode())
        except ValueError:
            pass
        else:
            redacted = _redact(inner, names, secrets)
            return text if redacted == inner else rawjson.dumps(redacted).decode()
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    return text
