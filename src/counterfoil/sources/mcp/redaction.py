"""Recognises the secrets in a server's settings, by their names and by well-known shapes."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

MASK = "***"
SHORTEST_SECRET = 6
"""A shorter value, such as `1` or `true`, would mask ordinary text wherever it occurs."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r".*(token|secret|password|passwd|passphrase|apikey)|auth|authorization|bearer|cookie"
    r"|credentials?|jwt|key|pass|pat|pwd|sig|signature"
)
_ABOUT_A_SECRET = re.compile(
    r"address|dir|domain|endpoint|file|host|id|method|mode|name|path|type|uri|url|user|username"
)
_FILE = re.compile(r"([/~.]|[A-Za-z]:\\).*\.\w{2,5}")
_PLAIN_KEYS = frozenset({"org", "partition", "project", "space", "team", "tenant", "workspace"})
_TENANTS = _PLAIN_KEYS | {"account", "database", "env", "environment", "organization", "region"}

_SHAPES = re.compile(
    r"://[^/\s:@]*:(?P<password>[^/\s]+)@"
    r"|https?://(?P<user>[^/\s:@]+)@"
    r"|\b(?:Bearer|Basic|(?i:authorization): *\w+) +(?P<credential>[\w.~+/=-]+)"
    r"|\b(?P<token>(?:gh[opsu]_|github_pat_|glpat-|[sr]k[-_]|xox[a-z]-|eyJ)"
    r"[\w.-]{0,64}?[^\W_]{16}[\w.-]*)"
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w/-])(?=(?P<name>[\w-]+)"?(?:=|: *)"""
    r"""(?:"(?P<double>[^"]*)|'(?P<single>[^']*)|(?P<bare>[^\s&;"']+)))"""
)


def is_secret_name(name: str) -> bool:
    """Whether a variable, option or header of this name holds a secret, not the place of one."""
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or _ABOUT_A_SECRET.fullmatch(words[-1]):
        return words[-2:] == ["key", "id"]
    if words[-1] == "key" and words[-2:-1] and words[-2] in _PLAIN_KEYS:
        return False
    return any(_SECRET_WORD.fullmatch(word) for word in words)


def names_tenant(header: str) -> bool:
    """Whether a header of this name says whose data is meant. Others may change at any start."""
    words = {word.lower() for word in _WORD.findall(header)}
    return bool(words & _TENANTS) and not is_secret_name(header)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for match in _SHAPES.finditer(text):
        yield match.span(match.lastgroup or 0)
    for match in _ASSIGNMENT.finditer(text):
        if is_secret_name(match["name"]) and match["bare"] not in ("Bearer", "Basic"):
            yield match.span(match.lastgroup or 0)


def scrub(text: str) -> str:
    """`text` without the secrets that it shows: in URLs, `name=value` pairs and known tokens."""
    pieces, position = [], 0
    for start, end in sorted(_spans(text)):
        if start >= position:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return "".join(pieces) + text[position:]


def named_arguments(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    for before, argument in zip(("", *arguments), arguments, strict=False):
        is_value = before.startswith("-") and "=" not in before and not argument.startswith("-")
        yield before if is_value and not before.startswith("--no-") else "", argument


def scrub_value(name: str, value: str) -> str:
    return MASK if is_secret_name(name) and not _FILE.fullmatch(value) else scrub(value)


def scrub_arguments(arguments: Sequence[str]) -> list[str]:
    return [scrub_value(option, argument) for option, argument in named_arguments(arguments)]


def _secrets_in(settings: Iterable[tuple[str, str]]) -> list[str]:
    found = set()
    for name, value in settings:
        found |= {value[start:end] for start, end in _spans(value)}
        if scrub_value(name, value) == MASK:
            found.add(value)
    return sorted((each for each in found if len(each) >= SHORTEST_SECRET), key=len, reverse=True)


def _is_path(value: str) -> bool:
    """A base64 key may start with a slash too, but not with a directory that exists."""
    return value.startswith("/") and os.path.isdir("/" + value.split("/")[1])  # noqa: PTH112


class Redactor:
    """Masks one server's secrets in text that it wrote, such as its stderr."""

    def __init__(
        self, settings: Iterable[tuple[str, str]] = (), arguments: Sequence[str] = ()
    ) -> None:
        """Our environment's secrets count too: a server inherits them, or gets them by `${…}`."""
        # PWD and SSH_AUTH_SOCK have a secret's name, and a path as their value.
        ours = [(name, value) for name, value in os.environ.items() if not _is_path(value)]
        self.secrets = _secrets_in([*settings, *named_arguments(arguments), *ours])

    def __call__(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, MASK)
        return scrub(text)
