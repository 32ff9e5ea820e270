"""Output for people. Text reaches it through `plain`, so none is markup or a control code."""

import sys
from collections.abc import Iterable, Sequence
from functools import cache

from rich.console import Console
from rich.text import Text

from counterfoil.cli.inert import inert

_MAX_COLUMN_WIDTH = 40


@cache
def _console() -> Console:
    return Console(soft_wrap=True, highlight=False)


def plain(value: object, style: str = "") -> Text:
    return Text(inert(str(value)), style=style)


def show(*parts: Text | str, indent: int = 0) -> None:
    """Print one line. It is never cut or folded, so ids and paths can be copied and searched."""
    line = Text(" " * indent) + Text.assemble(*parts)
    line.rstrip()
    with _console().capture() as capture:
        _console().print(line)
    encoding = sys.stdout.encoding or "utf-8"
    print(capture.get().encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def show_table(rows: Iterable[Sequence[Text]], *, indent: int = 0) -> None:
    table = list(rows)
    widths = [
        min(max(cell.cell_len for cell in column), _MAX_COLUMN_WIDTH)
        for column in zip(*table, strict=True)
    ]
    for row in table:
        pads = (" " * (max(w - cell.cell_len, 0) + 2) for cell, w in zip(row, widths, strict=True))
        show(*(part for pair in zip(row, pads, strict=True) for part in pair), indent=indent)


def headings(*names: str) -> list[Text]:
    return [Text(name, style="dim") for name in names]
