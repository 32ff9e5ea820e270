"""Lets most shell commands pass unread. Importing `json`, `re` and `typing` would cost them half
as much again as Python's own start."""

from counterfoil.errors import CounterfoilError
from counterfoil.hooks.listed import candidates

# Of `clients.hooks`, which imports `typing`. A shell tool that is missing here is only slower.
_SHELL_CALLS = (
    '"tool_name":"Bash"',
    '"tool_name":"bash"',
    '"tool_name":"run_shell_command"',
    '"toolName":"bash"',
)
_NOT_OF_A_WORD = (("\\\\", ""), ("\\n", " "), ("\\t", " "), ('",', " "), ('"}', " "))


def is_unlisted(event: bytes) -> bool:
    """True if it is about a shell command, and no listed command is anywhere in its JSON."""
    text = event.decode(errors="replace").replace('": "', '":"')
    if not any(call in text for call in _SHELL_CALLS):
        return False
    for spelling, plain in _NOT_OF_A_WORD:
        text = text.replace(spelling, plain)
    try:
        return not candidates(text)
    except (CounterfoilError, OSError):
        return False  # The hook will say what is wrong.
