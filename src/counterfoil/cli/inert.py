"""Makes text that others wrote harmless to a terminal or a spreadsheet."""

import json
import re

# Controls, separators of lines, lone surrogates, and characters that hide or reorder text.
_ACTIVE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff"
    "\U000e0000-\U000e007f]"
)
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def inert(text: str, *, keep_lines: bool = False) -> str:
    """Spell out, as JSON escapes, the characters that a terminal would act on."""

    def spell(match: re.Match[str]) -> str:
        if match[0] == "\n":
            return "\n" if keep_lines else "\\n"
        code = ord(match[0])
        return f"\\u{code:04x}" if code <= 0xFFFF else json.dumps(match[0])[1:-1]

    return _ACTIVE.sub(spell, text)


def inert_cell(text: str) -> str:
    """A CSV cell on one line that no spreadsheet reads as a formula."""
    return f"'{inert(text)}" if _FORMULA.match(text) else inert(text)
