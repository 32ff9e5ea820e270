"""What is stored of arguments and replies: capped in size, with chosen fields redacted."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from counterfoil import rawjson
from counterfoil.operations.policy import Policy
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer
from counterfoil.sources.interface import Reply

# Larger payloads are relayed whole and not stored, so they cannot be replayed.
MAX_STORED_BYTES = 1024 * 1024
REDACTED = "[redacted]"

# Blanking every "1" or "yes" in a reply would make it unreadable and hide nothing.
_MIN_ECHO_CHARACTERS = 4


def reply_to_store(reply: Reply, policy: Policy, arguments: bytes | None) -> bytes | None:
    """`arguments` is None where they are no longer at hand, as for a lookup or after a restart."""
    if len(reply.body) > MAX_STORED_BYTES or (policy.redact and arguments is None):
        return None  # There is no telling where a redacted argument is echoed.
    if not reply.secrets and not policy.redact:
        return reply.body
    leaked = [secret for secret in reply.secrets if rawjson.dumps(secret)[1:-1] in reply.body]
    return to_store(reply.body, policy.redact, arguments, leaked)


def found_to_store(told: str, policy: Policy, replies: Sequence[Reply]) -> bytes | None:
    """What a recipe says that it found, as a result, without the secrets of the replies it read."""
    secrets = [secret for reply in replies for secret in reply.secrets]
    for reply in replies if policy.redact else ():
        if to_store(reply.body, policy.redact) != rawjson.dumps(rawjson.loads(reply.body)):
            return None  # The words may have been made from a redacted field.
    body = rawjson.dumps({"content": [{"type": "text", "text": told}]})
    return to_store(body, (), known=secrets) if told else None


def say_if_redacted(answer: Answer) -> Answer:
    """For an answer from the record: "[redacted]" must not pass for the tool's own word."""
    if answer.reply is not None and REDACTED.encode() in answer.reply.body:
        answer.add_note(answers.REDACTED)
    return answer


def to_store(
    body: bytes, redact: Sequence[str], arguments: bytes | None = None, known: Sequence[str] = ()
) -> bytes | None:
    """The JSON to keep, if any. Secrets, `known` or redacted, go wherever they are echoed."""
    if len(body) > MAX_STORED_BYTES:
        return None
    if not redact and not known:
        return body
    names = [name.lower() for name in redact]
    try:
        value = rawjson.loads(body)
        secrets = {
            *known,
            *_secrets(value, names),
            *_secrets(rawjson.loads(arguments or b"{}"), names),
        }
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
