"""The command line for a batch file on Windows, such as `npx.cmd`.

Windows runs one through cmd.exe, whose quoting is not that of `subprocess`. Left to that, a URL
with `&` in it would be cut short, and its rest run as a command.
"""

import ntpath
import os
import re
from collections.abc import Sequence

_PLAIN = re.compile(r"[\w@./:+-]+")
_BACKSLASHES_BEFORE_A_QUOTE = re.compile(r'(\\*)("|\Z)')
# cmd.exe expands %NAME% inside quotes too. An empty slice of a variable between them stops that.
_PERCENT = "%%cd:~,%"


def through_cmd(argv: Sequence[str]) -> str | None:
    """None if the program is no batch file. Raises `ValueError` for what cmd.exe cannot take."""
    if not argv[0].lower().endswith((".cmd", ".bat")):
        return None
    if any("\n" in word or "\r" in word for word in argv):
        raise ValueError("a batch file cannot be given a line break. Move it to a variable")
    shell = ntpath.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "cmd.exe")
    # No AutoRun, slices on, !NAME! off, and exactly the outer quotes are taken away.
    return f'"{shell}" /d /e:on /v:off /s /c "{" ".join(map(_quoted, argv))}"'


def _quoted(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    doubled = _BACKSLASHES_BEFORE_A_QUOTE.sub(r"\1\1\2\2", word)
    return f'"{doubled.replace("%", _PERCENT)}"'
