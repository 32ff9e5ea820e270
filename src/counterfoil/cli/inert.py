"""Makes text that others wrote harmless to a terminal or a spreadsheet."""

import re

# Controls, line and paragraph separators, bidirectional overrides, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def inert(text: str, *, keep_lines: bool = False) -> str:
    """Spell out, as JSON escapes, the characters that a terminal would act on."""

    def spell(match: re.Match[str]) -> str:
        if match[0] == "\n":
            return "\n" if keep_lines else "\\n"
        return f"\\u{ord(match[0]):04x}"

    return _ACTIVE.sub(spell, text)


def inert_cell(text: str) -> str:
    """A CSV cell on one line that no spreadsheet reads as a formula."""
    return f"'{inert(text)}" if _FORMULA.match(text) else inert(text)
